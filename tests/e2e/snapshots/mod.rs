//! Snapshots of what users see: the JSON of every method, and the CLI's main stories.
//!
//! After an intended change, run the tests with `INSTA_UPDATE=always` and review the diff.

mod cli;
mod methods;

use std::path::Path;

/// Replacements for the values that differ between runs and machines.
const FILTERS: [(&str, &str); 13] = [
    (
        r"\b(apr|br|cp|dev|en|inv|mac|op|pr|prj|run|sc|ses|tok|tx|usr)_[0-9a-z]{12}\b",
        "${1}_ID",
    ),
    (r"\bara_?[a-z]*_[0-9a-z]{20,}\b", "TOKEN"),
    (r"\b[0-9a-f]{64}\b", "SHA256"),
    (r"\d{4}-\d\d-\d\dT[0-9:.]+Z", "TIME"),
    (r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", "TIME"),
    (r"\d+ (s|min) ago", "AGO"),
    (r"127\.0\.0\.1:\d+", "ADDRESS"),
    (r"(x86_64|aarch64)-(linux|macos)", "PLATFORM"),
    (r#""version": "[^"]+""#, r#""version": "VERSION""#),
    (r#""historyBytes": \d+"#, r#""historyBytes": BYTES"#),
    (r"process \d+", "process PID"),
    // The width of a table's column depends on the values that the filters above replace.
    (r"(\S) {2,}", "$1  "),
    (r"(?m) +$", ""),
];

/// Compares `text` with the snapshot `name`, after replacing `root_dir` and the [`FILTERS`].
fn assert_snapshot(name: &str, root_dir: &Path, text: &str) {
    let text = text.replace(root_dir.to_str().unwrap(), "ROOT");
    insta::with_settings!({
        filters => FILTERS.to_vec(),
        snapshot_path => "expected",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, text);
    });
}
