//! Precedence and scope of ignore rules.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Fixture;
use crate::PathKind::File;
use crate::{IgnoreCache, IgnoreStack, OuterIgnores};

fn build_cache(files: &[(&str, &str)]) -> IgnoreCache<HashMap<PathBuf, Vec<u8>>> {
    let contents = files
        .iter()
        .map(|&(path, text)| (path.into(), text.into()))
        .collect();
    IgnoreCache::new(contents, Path::new(""), IgnoreStack::default())
}

#[test]
fn nested_rules_override_outer_rules() {
    let cache = build_cache(&[(".gitignore", "*.log"), ("a/.gitignore", "!keep.log")]);
    assert!(!cache.is_ignored(Path::new("a/b/keep.log"), File));
    assert!(cache.is_ignored(Path::new("a/b/other.log"), File));
    assert!(cache.is_ignored(Path::new("ab/keep.log"), File));
}

#[test]
fn gitignore_overrides_info_exclude() {
    let cache = build_cache(&[(".git/info/exclude", "a\nb"), (".gitignore", "!a")]);
    assert!(!cache.is_ignored(Path::new("a"), File));
    assert!(cache.is_ignored(Path::new("b"), File));
}

#[test]
fn negation_cannot_include_a_file_in_an_ignored_directory() {
    let cache = build_cache(&[(".gitignore", "build/"), ("build/.gitignore", "!keep")]);
    assert!(cache.is_excluded(Path::new("build/a/keep"), File));
}

#[test]
fn outer_patterns_are_anchored_at_their_own_directory() {
    let fixture =
        Fixture::new("git init -q; mkdir project; printf '/project/a\\n/b\\n' > .gitignore");
    let stack = OuterIgnores::discover(&fixture.root.join("project")).get_stack();
    assert!(stack.is_ignored(Path::new("a"), File));
    assert!(!stack.is_ignored(Path::new("b"), File));
}

#[test]
fn added_file_applies_only_below_its_directory() {
    let fixture = Fixture::new("echo key > excludes; ln -s excludes link");
    let mut ignores = OuterIgnores::discover(&fixture.root);
    ignores.add_file(&fixture.root.join("nested"), fixture.root.join("link"));
    assert!(
        ignores
            .get_stack()
            .is_ignored(Path::new("nested/key"), File)
    );
    assert!(!ignores.get_stack().is_ignored(Path::new("key"), File));
}
