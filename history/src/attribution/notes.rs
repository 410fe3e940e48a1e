//! What a turn's commands did besides their recorded changes.

use std::collections::{BTreeMap, BTreeSet};

use ara_proto::change::IrreversibleEffect;

use crate::exclusion::ExclusionReason;
use crate::git;
use crate::journal::EntryMetadata;
use crate::path::RelPath;

/// The maximum number of irreversible effects, and of unrecorded paths, that a command reports.
const MAX_REPORTED_PATHS: usize = 100;

#[derive(Default)]
pub(crate) struct CommandNotes {
    pub has_attributed_changes: bool,
    /// The excluded paths, other than caches, that a command may have changed.
    unrecorded_paths: BTreeSet<String>,
    /// The key starts with whether the path is a cache, so that caches sort last.
    untracked_changes: BTreeMap<(bool, RelPath), ExclusionReason>,
}

impl CommandNotes {
    pub fn add_untracked_change(&mut self, path: &RelPath, reason: ExclusionReason) {
        let is_cache = reason == ExclusionReason::Cache;
        if !is_cache {
            self.unrecorded_paths.insert(path.to_string());
        }
        self.untracked_changes
            .insert((is_cache, path.clone()), reason);
    }

    pub fn add_to(&self, metadata: &mut EntryMetadata) {
        let effects = self
            .untracked_changes
            .iter()
            .filter(|((_, path), _)| !git::is_hidden_from_diff(path))
            .map(|((_, path), reason)| IrreversibleEffect {
                what: path.to_string(),
                reason: format!("history does not track it: it is {reason}"),
            });
        for effect in truncate_effects(effects.collect(), MAX_REPORTED_PATHS) {
            if !metadata.irreversible_effects.contains(&effect) {
                metadata.irreversible_effects.push(effect);
            }
        }
        let unrecorded_paths = self.unrecorded_paths.iter().take(MAX_REPORTED_PATHS);
        metadata.unrecorded.extend(unrecorded_paths.cloned());
        metadata.has_attributed_changes |= self.has_attributed_changes;
    }
}

/// Keeps the first `limit` of `effects`, and appends one that counts the rest.
pub(crate) fn truncate_effects(
    mut effects: Vec<IrreversibleEffect>,
    limit: usize,
) -> Vec<IrreversibleEffect> {
    if effects.len() > limit {
        let omitted_count = effects.len() - limit;
        effects.truncate(limit);
        effects.push(IrreversibleEffect {
            what: format!("and {omitted_count} more"),
            reason: "there are too many to list".to_owned(),
        });
    }
    effects
}
