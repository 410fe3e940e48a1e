//! Diffs, transaction lists and overwrite notices.

use ara_proto::command::history::{List, Show};
use ara_proto::method::work::Diff;
use serde_json::json;

use super::harness::*;
use crate::Actor;

/// Returns a project in which a person appended to `f` between two edits by the actor.
fn set_up_interleaved_edits() -> (Project, Actor) {
    let project = Project::new("seq 200 > f");
    let actor = create_agent("a");
    project.replace_text(&actor, "f", "\n100\n", "\nmine\n");
    project.run_shell("echo person >> f");
    let response = project.replace_text(&actor, "f", "\n102\n", "\n");
    assert!(response.notices.is_empty());
    (project, actor)
}

/// Returns a project with one turn that added 600 empty files and the long file `z`.
fn set_up_large_turn() -> (Project, Actor) {
    let project = Project::new("");
    let actor = create_agent("a");
    let response = project.run_command(&actor, "seq 600 | xargs touch; seq 30000 > z");
    assert_eq!(response.more_changes, 101);
    (project, actor)
}

#[test]
fn overwriting_a_recent_edit_gives_a_notice() {
    let project = Project::new("seq 5 > f");
    let [first, second] = ["a", "b"].map(create_agent);
    project.replace_text(&first, "f", "2", "two");
    let response = project.replace_text(&second, "f", "two", "TWO");
    assert_eq!(response.notices[0].over, first.author);
    assert_eq!(response.notices[0].overwritten, "two\n");
}

#[test]
fn diff_shows_only_the_lines_that_the_session_changed() {
    let (project, actor) = set_up_interleaved_edits();
    let expected = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -97,9 +97,8 @@\n 97\n 98\n 99\n-100\n+mine\n 101\n-102\n 103\n 104\n 105\n";
    assert_eq!(
        project.list_changes(&actor)[0].diff.as_deref(),
        Some(expected)
    );
}

#[test]
fn diff_is_empty_after_a_rollback() {
    let (project, actor) = set_up_interleaved_edits();
    project.rollback(&actor).unwrap();
    assert_eq!(project.list_changes(&actor), []);
}

#[test]
fn external_edit_is_a_separate_transaction() {
    let (project, _) = set_up_interleaved_edits();
    let request = List {
        path: Some("f".into()),
        ..List::default()
    };
    let transactions = project.list_transactions(&request).unwrap().transactions;
    let authors: Vec<_> = transactions
        .iter()
        .map(|transaction| transaction.author.to_string())
        .collect();
    assert_eq!(authors, ["agent:a", "external", "agent:a"]);

    let request = Show {
        transaction: transactions[1].id.clone(),
        path: None,
        cursor: None,
        patch: false,
    };
    let mut changes = project
        .show_transaction(&request, NO_SECRETS)
        .unwrap()
        .changes
        .changes;
    let diff = changes.remove(0).diff.unwrap();
    assert!(diff.ends_with("+person\n"), "{diff}");
}

#[test]
fn overlap_on_one_line_does_not_add_other_external_edits_to_a_diff() {
    let project = Project::new("seq 20 > f");
    let actor = create_agent("a");
    project.replace_text(&actor, "f", "\n3\n", "\nagent\n");
    project.run_shell("sed 's/agent/both/; s/^15$/external/' f > ../g; mv ../g f");
    project.replace_text(&actor, "f", "both", "last");
    let diff = project.list_changes(&actor).remove(0).diff.unwrap();
    assert!(diff.contains("-3\n+last\n"), "{diff}");
    assert!(!diff.contains("external"), "{diff}");
}

#[test]
fn scene_diff_names_the_referenced_entities() {
    let project = Project::new("");
    let actor = create_agent("a");
    let [yard, shed] = ["Yard", "Shed"].map(|name| json!({"name": name}));
    let gate = json!({"name": "Gate", "parent": "y"});
    for (entities, expected_names) in [
        (
            json!({"y": yard, "s": shed, "f": {"name": "Fence"}}),
            json!({"y": "Yard", "s": "Shed", "f": "Fence"}),
        ),
        (
            json!({"y": yard, "s": shed, "f": {"name": "Fence", "x": 1}}),
            json!({"f": "Fence"}),
        ),
        (
            json!({"y": yard, "s": shed, "f": gate}),
            json!({"f": "Gate", "y": "Yard"}),
        ),
        (json!({"y": yard, "f": gate}), json!({"s": "Shed"})),
    ] {
        let response = project.write_file(
            &actor,
            "a.scene",
            &json!({"entities": entities}).to_string(),
        );
        assert_eq!(json!(response.changes[0].names), expected_names);
    }
}

#[test]
fn git_can_apply_a_diff() {
    let initial_files = "seq 50 > a; printf 'no end' > 'b c'; echo gone > d; echo moved > e; echo run > f; printf 'x\\r\\n' > g";
    let project = Project::new(initial_files);
    let copy = Project::new(initial_files);
    let actor = create_agent("a");
    project.run_command(&actor, "seq 0 60 | grep -v 25 > a; echo ' now' >> 'b c'; rm d; mv e é; chmod +x f; echo y >> g; touch h; ln -s a i");
    let patch: String = project
        .list_changes(&actor)
        .into_iter()
        .filter_map(|change| change.diff)
        .collect();
    std::fs::write(copy.home.join("patch"), patch).unwrap();
    copy.run_shell("git apply ../patch");
    assert_eq!(copy.take_snapshot(), project.take_snapshot());
}

#[test]
fn diff_is_paginated() {
    let (project, actor) = set_up_large_turn();
    let cursor = project.diff_session(&actor, &Diff::default()).cursor;
    let second_page = project.diff_session(
        &actor,
        &Diff {
            cursor,
            ..Diff::default()
        },
    );
    assert_eq!(second_page.changes.len(), 101);
    assert_eq!(second_page.cursor, None);
    assert!(second_page.changes[100].truncated);
}

#[test]
fn diff_of_a_requested_file_is_not_truncated() {
    let (project, actor) = set_up_large_turn();
    let request = Diff {
        path: Some("z".into()),
        ..Diff::default()
    };
    assert!(!project.diff_session(&actor, &request).changes[0].truncated);
}

#[test]
fn diff_accepts_an_absolute_path_filter() {
    let (project, actor) = set_up_large_turn();
    let request = Diff {
        path: Some(format!("{}/z", project.root.display())),
        ..Diff::default()
    };
    assert_eq!(
        list_paths(&project.diff_session(&actor, &request).changes),
        ["z"]
    );
}

#[test]
fn transaction_list_is_paginated() {
    let (project, actor) = set_up_large_turn();
    project.write_file(&actor, "a", "1");
    let mut request = List {
        limit: Some(1),
        session: Some(actor.session),
        ..List::default()
    };
    request.cursor = project.list_transactions(&request).unwrap().cursor;
    let last_page = project.list_transactions(&request).unwrap();
    assert_eq!(last_page.transactions[0].changed, 601);
    assert_eq!(last_page.cursor, None);
}
