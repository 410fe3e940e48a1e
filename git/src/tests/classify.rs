//! The roles of paths in a git directory.

use std::path::Path;

use crate::{ContentHint, GitFileKind, is_executable_config, locate_git_file};

#[test]
fn submodule_name_can_contain_well_known_git_names() {
    for name in [
        "lib",
        "vendor/config",
        "tools/hooks",
        "a/info/b",
        "a/refs",
        "a/objects",
        "a/modules/b/index",
        "a/lfs",
    ] {
        let git_directory = format!(".git/modules/{name}");
        for (relative_path, kind) in [
            ("objects/ab/cdef", GitFileKind::Object),
            ("objects/pack/tmp_pack_a", GitFileKind::Transient),
            ("lfs/objects/ab/cd/abcdef", GitFileKind::Object),
            ("refs/heads/config", GitFileKind::Ref),
            ("logs/refs/heads/main", GitFileKind::Log),
            ("index", GitFileKind::Index),
            ("hooks/pre-commit", GitFileKind::Other),
        ] {
            let path = format!("{git_directory}/{relative_path}");
            let location = locate_git_file(path.as_bytes(), ContentHint::MayBeReflog);
            assert_eq!(
                location,
                Some((git_directory.clone().into_bytes(), kind)),
                "{path}"
            );
        }
    }
}

#[test]
fn hooks_and_configuration_are_executable_config() {
    for path in [
        ".git/hooks/pre-commit",
        "a/.GIT/Config",
        ".git/modules/a/b/config",
        ".git/worktrees/a/commondir",
        "a/.git",
    ] {
        assert!(is_executable_config(Path::new(path), || false), "{path}");
    }
}

#[test]
fn refs_named_like_configuration_are_not_executable_config() {
    for path in [
        "config",
        ".git/refs/heads/config",
        ".git/modules/a/refs/heads/hooks",
    ] {
        assert!(!is_executable_config(Path::new(path), || false), "{path}");
    }
}
