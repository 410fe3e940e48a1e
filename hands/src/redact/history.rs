//! Masking of the responses that describe turns, changes and sessions.

use ara_proto::change::{
    Change, Changes, Conflict, ConflictLocation, FieldChange, Notice, SkippedChange, Transaction,
};
use ara_proto::hands::ShutdownStatus;
use ara_proto::method::work::{
    ApplyResponse, Branch, Checkpoint, Document, Overview, RunningTurn, Timeline,
    TransactionResponse, TurnSummary,
};
use ara_proto::secret::Mask;
use ara_proto::{Author, AuthorKind, SceneId, Target};

use super::Redact;
use crate::secrets::contains_secret;

impl_redact! {
    ApplyResponse {
        mask: [results, changes, unrecorded, notices, running],
        keep: [transaction, checkpoint, revision, more_changes]
    }
    RunningTurn { mask: [], keep: [session, process] }
    Checkpoint { mask: [label], keep: [id, revision, auto] }
    TransactionResponse {
        mask: [changes, not_undone, of],
        keep: [transaction, revision, more_changes]
    }
    Branch { mask: [], keep: [branch] }
    Overview { mask: [documents, main_scene], keep: [revision] }
    Document { mask: [path, id], keep: [kind] }
    Timeline {
        mask: [turns, checkpoints, unsaved, outside_history],
        keep: [revision, turn_count, cursor, branches, history_bytes]
    }
    TurnSummary {
        mask: [why, commands],
        keep: [checkpoint, transaction, state, at, processes, changed, undone]
    }

    Changes { mask: [changes, unrecorded], keep: [cursor, total, unsubmitted] }
    Change { mask: [path, from, diff, fields, names], keep: [kind, unsure, truncated] }
    FieldChange { mask: [entity, pointer, old, new], keep: [] }
    Transaction {
        mask: [author, why, paths],
        keep: [id, revision, kind, session, at, changed, undone]
    }
    Conflict { mask: [path, location, author, base, ours, theirs], keep: [transaction] }
    SkippedChange { mask: [what, reason], keep: [unsure] }
    Notice { mask: [message, target, by, over, overwritten, fix], keep: [code, transaction] }
    Target { mask: [path, entity, component], keep: [] }
}

/// A caller chooses an author's name. Masking only shortens it, so it stays valid.
impl Redact for Author {
    fn redact(&mut self, mask: &Mask) {
        if let Ok(masked) = Self::new(self.kind, &mask.mask_text(self.name()))
            && self.kind != AuthorKind::External
        {
            *self = masked;
        }
    }
}

/// A scene's id comes from the user's document. One that contains a secret is omitted, since the
/// masked form would not parse.
impl Redact for Option<SceneId> {
    fn redact(&mut self, mask: &Mask) {
        self.take_if(|id| contains_secret(mask, id.as_str().as_bytes()));
    }
}

impl Redact for ConflictLocation {
    fn redact(&mut self, mask: &Mask) {
        match self {
            Self::Pointer(text) | Self::KeyOrder(text) | Self::IndexEntry(text) => {
                text.redact(mask)
            }
            Self::Lines { first: _, last: _ } | Self::Mode => {}
        }
    }
}

impl Redact for ShutdownStatus {
    fn redact(&mut self, mask: &Mask) {
        match self {
            Self::Unconfirmed { reason } => reason.redact(mask),
            Self::Clean | Self::AlreadyFinished => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_in_an_author_name_is_masked() {
        let mut author: Author = "agent:bot-hunter2".parse().unwrap();
        author.redact(&Mask::new(["hunter2"]));
        assert_eq!(author.to_string(), "agent:bot-***");
    }
}
