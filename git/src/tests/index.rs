//! Parsing, serializing and merging the index.

use super::{Fixture, mutator};
use crate::{Index, IndexConflict};

fn read_index_bytes(fixture: &Fixture) -> Vec<u8> {
    std::fs::read(fixture.root.join(".git/index")).unwrap()
}

fn build_index(script: &str) -> Index {
    let fixture = Fixture::new(&format!("git init -q; {script}; git add ."));
    Index::parse(&read_index_bytes(&fixture)).unwrap()
}

#[test]
fn changes_to_different_entries_merge() {
    let base = build_index("echo 1 | tee a b c");
    let ours = build_index("echo 1 | tee b c; echo 2 > a");
    let theirs = build_index("echo 1 | tee a b d");
    let merged = Index::merge([&base, &ours, &theirs]).unwrap();
    assert!(merged.has_same_entries(&build_index("echo 1 | tee b d; echo 2 > a")));
}

#[test]
fn different_changes_to_one_entry_conflict() {
    let sides = [1, 2, 3].map(|content| build_index(&format!("echo {content} > a")));
    assert_eq!(
        Index::merge(sides.each_ref()).err(),
        Some(IndexConflict {
            path: b"a".to_vec()
        })
    );
}

#[test]
fn mutated_index_is_rejected_or_round_trips() {
    for (init_options, version) in [("", 2), ("", 4), ("--object-format=sha256", 3)] {
        // `--index-info` leaves the stat data zeroed, so the input is the same in every run.
        let fixture = Fixture::new(&format!(
            "git init -q {init_options}; empty=$(git hash-object -w /dev/null)
             printf '100644 %s %s\\t%s\\n' $empty 0 src/a $empty 0 src/ab $empty 1 z $empty 2 z | git update-index --index-info
             git update-index --index-version {version}; [ {version} = 2 ] || git update-index --skip-worktree src/a"
        ));
        let original_bytes = read_index_bytes(&fixture);
        let original = Index::parse(&original_bytes).unwrap();
        mutator::check(&original_bytes, |bytes| {
            let Some(index) = Index::parse(bytes) else {
                return false;
            };
            assert!(
                Index::parse(&index.to_bytes())
                    .unwrap()
                    .has_same_entries(&index)
            );
            for sides in [
                [&original, &index, &original],
                [&index, &original, &Index::default()],
            ] {
                if let Ok(merged) = Index::merge(sides) {
                    assert!(Index::parse(&merged.to_bytes()).is_some());
                }
            }
            true
        });
    }
}
