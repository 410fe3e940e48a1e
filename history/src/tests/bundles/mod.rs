//! Exporting a session from one project and importing it into another.

mod fuzz;

use std::cell::RefCell;

use ara_proto::bundle::{BundleOperation, Chunk};
use ara_proto::frame::Frame;
use ara_proto::method::work::TransactionResponse;
use ara_proto::{Checksum, Result};

use super::harness::*;
use crate::{Actor, ExportOptions, ImportOptions, UndoTarget, WriteCheck};

/// Exports the actor's session, which must fit in one chunk, and returns that chunk's body.
fn export_single_chunk(project: &Project, actor: &Actor) -> Vec<u8> {
    let bodies = RefCell::new(Vec::new());
    let store = |frame: Frame<BundleOperation>| -> Result<Vec<Frame<Chunk>>> {
        bodies.borrow_mut().push(frame.body);
        Ok(Vec::new())
    };
    let options = ExportOptions {
        session: &actor.session,
        include_files: true,
        allowed_patterns: &[],
        find_excludes_file: &|_| None,
        log_length: 0,
    };
    project.export_session(&store, &options).unwrap();
    let [body] = bodies.take().try_into().expect("exactly one chunk");
    body.into()
}

fn import_single_chunk(
    project: &Project,
    actor: &Actor,
    body: Vec<u8>,
    write_check: WriteCheck,
) -> Result<TransactionResponse> {
    let chunk = Frame {
        header: Chunk {
            id: Checksum::compute(&body),
            manifest: String::new(),
        },
        body: body.into(),
    };
    let store = |frame: Frame<BundleOperation>| -> Result<Vec<Frame<Chunk>>> {
        match frame.header {
            BundleOperation::Read { position: 0 } => Ok(vec![chunk.clone()]),
            _ => Ok(Vec::new()),
        }
    };
    let options = ImportOptions {
        actor,
        ended: false,
        different_project: false,
        write_check,
        exemption: NO_EXEMPTION,
    };
    Ok(project.import_session(&store, &options)?)
}

#[test]
fn turn_that_was_running_at_export_is_the_next_to_undo() {
    let source = Project::new("");
    let destination = Project::new("");
    let actor = create_agent("a");
    source.write_file(&actor, "earlier", "1");
    let mut turn = source.start_turn(&actor);
    turn.edit(ALLOW_ALL, |staging| stage_write(staging, "partial", "2"))
        .unwrap();
    let body = export_single_chunk(&source, &actor);
    import_single_chunk(&destination, &actor, body, ALLOW_ALL).unwrap();
    let response = destination.undo_target(&actor, UndoTarget::Undo).unwrap();
    assert_eq!(list_paths(&response.changes), ["partial"]);
}
