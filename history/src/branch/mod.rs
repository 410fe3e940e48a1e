//! Opening, discarding and submitting branches. `branch_storage` describes how they are stored.

mod submit;

use ara_proto::method::work::Branch;
use ara_proto::{BranchId, SessionId};

use crate::actor::Actor;
use crate::branch_storage::{close_branch, resolve_and_validate_branch, resolve_tree};
use crate::error::{Error, Result};
use crate::history::History;
use crate::journal::{BranchBase, JournalEntry, TreeId};
use crate::operation::record_response;
use crate::prune::ensure_capacity;
use crate::working_copy::WorkingCopy;

const MAX_BRANCHES_PER_SESSION: usize = 32;

impl History {
    pub fn open_branch(&self, actor: &Actor, why: Option<String>) -> Result<Branch> {
        ensure_capacity(self)?;
        self.index_live_scenes()?;

        let mut new_tree = None;
        let mut state = self.lock_state();
        let result = state.transact(|transaction| {
            let journal = transaction.journal;
            if journal.list_branches(&actor.session)?.len() >= MAX_BRANCHES_PER_SESSION {
                return Err(Error::TooManyBranches {
                    limit: MAX_BRANCHES_PER_SESSION,
                });
            }
            let marker = journal.insert_entry(JournalEntry::new_marker(actor, why))?;
            let tree = TreeId(marker.id.0);
            new_tree = Some(tree);
            let base = BranchBase {
                last_change: journal.get_last_change_id()?,
                time: marker.time,
            };
            let branch = BranchId::random();
            journal.insert_branch(tree, &branch, base.last_change, marker.metadata.revision)?;
            transaction
                .working_copies
                .load(journal, tree, WorkingCopy::new(None), base)?;
            let response = Branch { branch };
            record_response(journal, actor, &response)?;
            Ok(response)
        });
        if result.is_err()
            && let Some(tree) = new_tree
        {
            state.working_copies.remove(tree);
        }
        result
    }

    /// Fails unless `branch` is an open branch of `session`.
    pub fn check_branch(&self, session: &SessionId, branch: &BranchId) -> Result<()> {
        resolve_and_validate_branch(self, session, branch)?;
        Ok(())
    }

    pub fn discard_branch(&self, actor: &Actor, branch: &BranchId) -> Result<Branch> {
        let tree = self.transact(|transaction| {
            resolve_tree(transaction.journal, &actor.session, Some(branch))
        })?;
        let response = Branch {
            branch: branch.clone(),
        };
        close_branch(self, tree, |transaction| {
            record_response(transaction.journal, actor, &response)
        })?;
        Ok(response)
    }

    /// Indexes the known scenes. People edit scenes by hand, and such an edit can be detected as a
    /// conflict only if the scene's earlier state was recorded.
    fn index_live_scenes(&self) -> Result<()> {
        let scenes = self.shared.live.scene_walker.lock().list_scenes();
        self.read_tree(TreeId::LIVE, |staging| {
            for scene in &scenes {
                staging.get_state(scene)?;
            }
            Ok(())
        })
    }
}
