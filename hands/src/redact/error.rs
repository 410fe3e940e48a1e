//! Masking of errors.

use ara_proto::secret::Mask;
use ara_proto::{Error, ErrorDetails, ErrorLocation, Hint};

use super::Redact;

impl_redact! {
    Error { mask: [message, location, hint, details], keep: [code, execution] }
    ErrorDetails {
        mask: [conflicts, keep, unsure, scope, path, target, nearest, tasks, setup, ran, kept],
        keep: [
            revision, history_bytes, free_bytes, now, sent, status, line, column, lines, undo,
            transaction, ended_in, run, session, usage, operation, checksum, entry,
            more_conflicts, more_unsure, more_kept
        ]
    }
}

impl Redact for ErrorLocation {
    fn redact(&mut self, mask: &Mask) {
        match self {
            // A parameter's name is part of the API.
            Self::Parameter(_) => {}
            Self::Other(text) => text.redact(mask),
        }
    }
}

impl Redact for Hint {
    fn redact(&mut self, mask: &Mask) {
        for text in self.texts_mut() {
            text.redact(mask);
        }
    }
}
