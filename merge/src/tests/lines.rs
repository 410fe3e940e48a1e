//! The merge by line.

use std::assert_matches;

use ara_proto::change::ConflictLocation;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{merge_text, merge_with_markers};

/// Formats one Python function for each name and return value.
fn format_functions(functions: &[(u8, u8)]) -> String {
    functions
        .iter()
        .map(|(name, value)| format!("def f{name}():\n    return {value}\n\n"))
        .collect()
}

#[test]
fn disjoint_line_edits_merge_in_either_order() {
    for seed in 0..1000 {
        let mut rng = StdRng::seed_from_u64(seed);
        let [mut base, mut ours, mut theirs, mut expected] = <[String; 4]>::default();
        for number in 0..12 {
            let old_line = format!("{number}\n");
            let is_our_edit = rng.random();
            let replacement = match rng.random_range(0..5) {
                0 => String::new(),
                1 => format!("{number}a\n"),
                2 => format!("{number}a\n{number}b\n"),
                _ => old_line.clone(),
            };
            base += &old_line;
            ours += if is_our_edit { &replacement } else { &old_line };
            theirs += if is_our_edit { &old_line } else { &replacement };
            expected += &replacement;
        }
        assert_eq!(
            merge_text("a", &base, &ours, &theirs).as_ref(),
            Ok(&expected),
            "seed {seed}"
        );
        assert_eq!(
            merge_text("a", &base, &theirs, &ours).as_ref(),
            Ok(&expected),
            "seed {seed}"
        );
    }
}

#[test]
fn missing_final_newline_is_preserved() {
    assert_eq!(
        merge_text("a", "1\n2", "1\n2\n3", "1\ntwo").unwrap(),
        "1\ntwo\n3"
    );
}

#[test]
fn byte_order_mark_merges_separately_from_the_first_line() {
    let merged = merge_text("a", "1\r\n2\r\n", "\u{feff}1\r\n2\r\n3\r\n", "one\r\n2");
    assert_eq!(merged.unwrap(), "\u{feff}one\r\n2\r\n3");
}

#[test]
fn different_appended_lines_conflict() {
    let locations = merge_text("a", "1\n", "1\nours\n", "1\ntheirs\n").unwrap_err();
    assert_eq!(
        locations,
        [Some(ConflictLocation::Lines { first: 2, last: 2 })]
    );
}

#[test]
fn conflicting_lines_get_git_markers() {
    assert_eq!(
        merge_with_markers("a", "1\n", "2\n", "3\n"),
        "<<<<<<< ours\n2\n=======\n3\n>>>>>>> theirs\n"
    );
}

#[test]
fn binary_content_conflicts_as_a_whole() {
    assert_eq!(
        merge_text("a", "\u{0}1\n2\n", "\u{0}x\n2\n", "\u{0}1\ny\n").unwrap_err(),
        [None]
    );
}

#[test]
fn adjacent_changes_that_would_duplicate_a_line_conflict() {
    let base = "a=1\nend\n";
    let insertion = "a=1\ncharge()\nend\n";
    for replacement in ["a=2\ncharge()\nend\n", "a=1\ncharge()\nfin\n"] {
        assert_matches!(merge_text("f", base, replacement, insertion), Err(_));
        assert_matches!(merge_text("f", base, insertion, replacement), Err(_));
    }
}

#[test]
fn insertion_next_to_a_changed_line_merges() {
    assert_eq!(
        merge_text("f", "a=1\nend\n", "a=2\nend\n", "a=1\nb\nend\n").unwrap(),
        "a=2\nb\nend\n"
    );
}

#[test]
fn insertions_at_one_index_conflict_when_one_adjoins_another_change() {
    let base = format_functions(&[(4, 4), (7, 7)]);
    let plain_insertion = format_functions(&[(4, 4), (5, 5), (7, 7)]);
    for functions in [[(4, 0), (6, 6), (7, 7)], [(4, 4), (6, 6), (8, 7)]] {
        let insertion_with_change = format_functions(&functions);
        assert_matches!(
            merge_text("f", &base, &insertion_with_change, &plain_insertion),
            Err(_)
        );
        assert_matches!(
            merge_text("f", &base, &plain_insertion, &insertion_with_change),
            Err(_)
        );
    }
}

#[test]
fn extended_function_merges_with_a_function_inserted_after_it() {
    let base = format_functions(&[(4, 4), (7, 7)]);
    let theirs = format_functions(&[(4, 4), (5, 5), (7, 7)]);
    let extend_function = |text: &str| text.replace("return 4", "log()\n    return 0");
    assert_eq!(
        merge_text("f", &base, &extend_function(&base), &theirs),
        Ok(extend_function(&theirs))
    );
}
