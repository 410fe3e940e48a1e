//! Large files in the blob store.

use std::time::Duration;

use super::harness::*;
use crate::Settings;
use crate::store::COMPRESSION_LEVEL;

const MIB: u64 = 1 << 20;

fn get_store_bytes(project: &Project) -> u64 {
    project.shared.large_blobs.get_total_bytes().unwrap()
}

#[test]
fn a_new_version_stores_only_the_chunks_around_its_changes() {
    let mut project = Project::new("head -c 20000000 /dev/urandom > large");
    let original = project.run_shell("cksum large");
    let actor = create_agent("a");
    project.scan().unwrap();
    for script in [
        "echo appended >> large",
        "echo overwritten | dd of=large bs=1 seek=9000000 conv=notrunc status=none",
        "(echo inserted; cat large) > shifted; mv shifted large",
    ] {
        project.reopen();
        let previous_bytes = get_store_bytes(&project);
        project.run_command(&actor, script);
        let growth = get_store_bytes(&project) - previous_bytes;
        assert!((1..2 * MIB).contains(&growth), "{script}: {growth}");
    }
    project.rollback(&actor).unwrap();
    assert_eq!(project.run_shell("cksum large"), original);
}

#[test]
fn pruning_keeps_shared_chunks_and_frees_the_others() {
    let project = Project::new("head -c 30000000 /dev/urandom > large");
    project.run_command(&create_agent("ended"), "truncate -s 10000000 large");
    let truncated = project.run_shell("cksum large");
    project.write_file(&create_agent("ended"), "small", "1");
    let settings = Settings {
        retention: Duration::ZERO,
        ..Settings::default()
    };
    project.configure(settings).unwrap();

    let actor = create_agent("live");
    project.admit_session(&actor.session, 0).unwrap();
    project.run_command(&actor, "rm large");
    assert!(get_store_bytes(&project) < 12 * MIB);
    project.rollback(&actor).unwrap();
    assert_eq!(project.run_shell("cksum large"), truncated);
}

#[test]
fn a_whole_blob_of_an_earlier_release_is_restored() {
    let mut project = Project::new("head -c 9000000 /dev/zero > large");
    let actor = create_agent("a");
    project.run_command(&actor, "rm large");

    let content = vec![0; 9_000_000];
    let directory = project.shared.large_blobs.get_directory().to_owned();
    project.run_shell("rm ../state/large/*");
    let compressed = zstd::encode_all(content.as_slice(), COMPRESSION_LEVEL).unwrap();
    let name = blake3::hash(&content).to_string();
    std::fs::write(directory.join(name), compressed).unwrap();
    project.reopen();
    project.rollback(&actor).unwrap();
    project.run_shell("head -c 9000000 /dev/zero | cmp - large");
}
