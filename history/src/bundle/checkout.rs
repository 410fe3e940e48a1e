//! The check that a session's commits and checkouts apply to a device's repository. They do only if
//! the device still has the checkout that the session started from.

use super::ImportOptions;
use crate::error::{CheckoutMismatch, Error, Result};
use crate::file_state::FileState;
use crate::git::checkout::{Checkout, affects_checkout};
use crate::git::refs::is_ref_edit;
use crate::journal::{ChangeId, Journal, PathChange, TreeId};
use crate::path::RelPath;
use crate::staging::StagingArea;
use crate::state::Transaction;

/// Returns the file states in `bundle` whose content determines what was checked out.
pub(super) fn list_checkout_states(bundle: &Journal) -> Result<Vec<FileState>> {
    let states = bundle.list_git_file_states()?.into_iter();
    Ok(states
        .filter(|(path, _)| affects_checkout(path))
        .map(|(_, state)| state)
        .collect())
}

/// Fails if the `changes` to import depend on a checkout that the live tree does not have.
pub(super) fn check_checkout(
    transaction: &mut Transaction,
    bundle: &Journal,
    changes: &[PathChange],
    options: &ImportOptions,
) -> Result<()> {
    let Some(first) = changes.first() else {
        return Ok(());
    };
    let before_first = ChangeId(first.id.0 - 1);
    let git_directory = RelPath::new(".git");
    let mut staging = StagingArea::unrestricted(transaction, TreeId::LIVE);
    let at_start = Checkout::read(&mut staging, &git_directory, &|_, path| {
        Ok(bundle.get_file_state_at(TreeId::LIVE, path, before_first, 0)?)
    })?;
    let at_end = Checkout::read(&mut staging, &git_directory, &|_, path| {
        Ok(bundle.get_file_state(TreeId::LIVE, path)?)
    })?;
    let local = Checkout::read(&mut staging, &git_directory, &StagingArea::get_state)?;

    // A different project may lack the commits that the session's refs point to.
    let changes_foreign_refs =
        options.different_project && changes.iter().any(|change| is_ref_edit(&change.edit));
    let depends_on_start = at_start != at_end || changes_foreign_refs;
    if depends_on_start
        && local != at_start
        && local != at_end
        && let Some(commit) = &at_start.commit
    {
        let reference = match &at_start.branch {
            Some(branch) => branch.to_string(),
            None => "HEAD".to_owned(),
        };
        return Err(Error::CheckoutMismatch(Box::new(CheckoutMismatch {
            checkout: at_start.to_string(),
            reference,
            commit: commit.clone(),
            different_project: options.different_project,
        })));
    }
    Ok(())
}
