//! Recognizes an *inert* `.git/config`: one that contains only what `git init` and `git clone`
//! write, and so cannot make git run a program. An agent may create such a file.

use std::path::Path;

const CORE_KEYS: [&str; 7] = [
    "repositoryformatversion",
    "filemode",
    "bare",
    "logallrefupdates",
    "ignorecase",
    "precomposeunicode",
    "symlinks",
];

/// Returns the text of the file at `path`, if it is a repository's config and is inert.
pub fn read_inert_config(path: &Path) -> Option<String> {
    if !path.ends_with(".git/config") {
        return None;
    }
    ara_git::read_metadata_file(path).filter(|text| is_inert(text))
}

pub fn is_inert_config(path: &Path, content: &[u8]) -> bool {
    path.ends_with(".git/config") && str::from_utf8(content).is_ok_and(is_inert)
}

/// Accepts only git's own formatting, without quotes or escapes, so that git cannot parse the text
/// differently.
fn is_inert(config: &str) -> bool {
    let mut allowed_keys: &[&str] = &[];
    for line in config.split_terminator('\n') {
        let entry = line
            .strip_prefix('\t')
            .and_then(|line| line.split_once(" = "));
        if let Some((key, value)) = entry {
            if !allowed_keys.contains(&key) || !is_literal(value) || may_run_program(value) {
                return false;
            }
        } else if let Some(keys) = get_allowed_keys(line) {
            allowed_keys = keys;
        } else {
            return false;
        }
    }
    true
}

/// Returns the keys that may follow `section_header`, or `None` if the section is not allowed.
fn get_allowed_keys(section_header: &str) -> Option<&'static [&'static str]> {
    if section_header == "[core]" {
        return Some(&CORE_KEYS);
    }
    match section_header.strip_suffix("\"]")?.split_once(" \"")? {
        ("[remote", name) if is_literal(name) => Some(&["url", "fetch"]),
        ("[branch", name) if is_literal(name) => Some(&["remote", "merge"]),
        _ => None,
    }
}

fn is_literal(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || "\"\\[]".contains(c))
}

/// A URL of the form `helper::address` makes git run the helper.
fn may_run_program(value: &str) -> bool {
    value.contains("::") || value.starts_with("ext:") || value.starts_with(['-', ' '])
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLONED_CONFIG: &str =
        "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = git@a.test:b\n";

    #[test]
    fn the_config_of_a_clone_is_inert() {
        assert!(is_inert(CLONED_CONFIG));
    }

    #[test]
    fn a_config_with_any_other_key_or_syntax_is_not_inert() {
        for suffix in [
            "\tuploadpack = x\n",
            "\turl = ext::x\n",
            "\turl = \"ext:\":x\n",
            "[core] pager = x\n",
            "[core]\n\tfsmonitor = x\n",
            "[include]\n\tpath = x\n",
            "[remote \"a\"] [core] pager = \"]\n",
        ] {
            assert!(!is_inert(&format!("{CLONED_CONFIG}{suffix}")), "{suffix}");
        }
    }
}
