//! Resolving an undo's target to journal entries.

use super::filter::apply_path_filters;
use super::{UndoOptions, UndoTarget};
use crate::actor::Actor;
use crate::error::{Error, Result};
use crate::journal::{Journal, JournalEntry, TreeId, UndoStack};
use crate::selection::{Selection, select_entries, select_since};

/// Selects the changes of `options.target` that pass `options.paths` and `options.keep`.
pub(super) fn select_changes(
    journal: &Journal,
    actor: &Actor,
    options: &UndoOptions,
) -> Result<Selection> {
    let mut selection = select_target(journal, actor, &options.target)?;
    if options.paths.is_some() || options.keep.is_some() {
        apply_path_filters(&mut selection, options)?;
    }
    Ok(selection)
}

fn select_target(journal: &Journal, actor: &Actor, target: &UndoTarget) -> Result<Selection> {
    let entry = match target {
        UndoTarget::Rollback(checkpoint) => {
            return select_since(journal, &actor.session, checkpoint.as_ref(), None);
        }
        UndoTarget::RollbackSession(session, checkpoint) => {
            return select_since(journal, session, checkpoint.as_ref(), None);
        }
        UndoTarget::Revert(id) => journal
            .find_transaction(id)?
            .ok_or_else(|| Error::NoSuchTransaction(id.clone()))?,
        UndoTarget::Undo => get_entry_to_undo(journal, actor)?,
        UndoTarget::Redo => match find_top_of_stack(journal, actor, UndoStack::Redo)? {
            Some(entry) if entry.is_undo() => entry,
            _ => return Err(Error::NothingToRedo(actor.author.clone())),
        },
    };
    if entry.tree != TreeId::LIVE && !is_in_session(&entry, actor) {
        return Err(Error::TransactionInOtherBranch);
    }
    select_entries(journal, entry.tree, vec![entry])
}

fn get_entry_to_undo(journal: &Journal, actor: &Actor) -> Result<JournalEntry> {
    let running = journal.list_running_entries()?;
    if running.iter().any(|entry| is_in_session(entry, actor)) {
        return Err(Error::UndoDuringTurn);
    }
    if let Some(entry) = find_top_of_stack(journal, actor, UndoStack::Undo)? {
        return Ok(entry);
    }
    // An author with nothing to undo most likely means the latest transaction, by another author.
    let latest = match journal.find_latest_authored_transaction()? {
        Some(entry) if !entry.is_undo() => entry.get_transaction_id().map(|id| (id, entry.author)),
        _ => None,
    };
    Err(Error::NothingToUndo {
        author: actor.author.clone(),
        latest,
    })
}

/// Returns the author's latest transaction on `stack`, in the live tree or a branch of the session.
fn find_top_of_stack(
    journal: &Journal,
    actor: &Actor,
    stack: UndoStack,
) -> Result<Option<JournalEntry>> {
    let mut candidates = Vec::new();
    candidates.extend(journal.find_top_of_stack(actor, TreeId::LIVE, stack)?);
    for (tree, _) in journal.list_branches(&actor.session)? {
        candidates.extend(journal.find_top_of_stack(actor, tree, stack)?);
    }
    Ok(candidates.into_iter().max_by_key(|entry| entry.id))
}

fn is_in_session(entry: &JournalEntry, actor: &Actor) -> bool {
    entry.session.as_ref() == Some(&actor.session)
}
