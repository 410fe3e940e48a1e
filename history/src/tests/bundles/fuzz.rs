//! The import, given mutations of a valid bundle. A pool host is not trusted with a device's files,
//! so the write check must hold for any rows that it sends.

#[path = "../../../../tests/mutator.rs"]
mod mutator;

use std::fs;

use ara_proto::{Code, Error, Result};

use super::{export_single_chunk, import_single_chunk};
use crate::bundle::ChunkBody;
use crate::tests::harness::*;
use crate::{RelPath, UndoOptions, UndoTarget};

const INITIAL_FILES: &str = "echo one >a; echo two >b; echo mine >protected; touch ../outside";

fn reject_protected_path(path: &RelPath) -> Result<()> {
    if path.as_bytes() == b"protected" {
        return Err(Error::new(Code::ProtectedPath, "protected"));
    }
    Ok(())
}

#[test]
fn mutated_bundle_is_rejected_or_changes_only_allowed_paths() {
    let source = Project::new(INITIAL_FILES);
    let actor = create_agent("a");
    let checkpoint = source
        .run_command(&actor, "echo 1 >>a; mkdir d; mv b d; ln -s .. up")
        .checkpoint;
    source.write_file(&actor, "d/b", "new");
    source
        .undo_target(&actor, UndoTarget::Rollback(Some(checkpoint)))
        .unwrap();
    source.write_file(&actor, "d/c", "last");
    let valid_chunk = ChunkBody::decode(&export_single_chunk(&source, &actor)).unwrap();

    let mut destination = Project::new(INITIAL_FILES);
    let before = destination.take_snapshot();
    mutator::check(&serde_json::to_vec(&valid_chunk).unwrap(), |json| {
        let Ok(chunk) = serde_json::from_slice::<ChunkBody>(json) else {
            return false;
        };
        let body = chunk.encode().unwrap();
        if import_single_chunk(&destination, &actor, body, &reject_protected_path).is_err() {
            assert_eq!(destination.take_snapshot(), before);
            return false;
        }
        // A rollback of the imported rows may fail, but must respect the write check too.
        let options = UndoOptions {
            undo_unsure: Some(Vec::new()),
            ..UndoOptions::new(ROLLBACK_ALL)
        };
        let _ = destination.undo(&actor, &options, &reject_protected_path);
        assert_eq!(destination.read_text("protected"), "mine\n");
        let home_entries: Vec<_> = fs::read_dir(&destination.home).unwrap().collect();
        assert_eq!(home_entries.len(), 3, "{home_entries:?}");
        assert_eq!(fs::read(destination.home.join("outside")).unwrap(), b"");
        destination = Project::new(INITIAL_FILES);
        true
    });
}
