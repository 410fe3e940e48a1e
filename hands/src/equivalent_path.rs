//! Finds the file that a caller means by a name that looks the same as the stored one. For example,
//! macOS names a screenshot with a narrow no-break space, which a model types as a space.

use std::fs;
use std::path::{Component, Path, PathBuf};

use ara_proto::BranchId;
use unicode_normalization::UnicodeNormalization;

use crate::permissions::check_not_internal;
use crate::project::Project;

/// Returns the relative path of the only file or directory whose name is equivalent to `input`.
pub fn find_equivalent_path(
    project: &Project,
    branch: Option<&BranchId>,
    input: &str,
) -> Option<String> {
    let root = project.history.get_directory(branch).ok()?;
    let input = Path::new(input);
    let mut found = PathBuf::new();
    for component in input
        .strip_prefix(&project.workspace.root)
        .unwrap_or(input)
        .components()
    {
        match component {
            Component::CurDir => {}
            Component::Normal(name) => {
                found.push(find_equivalent_entry(&root.join(&found), name.to_str()?)?)
            }
            _ => return None,
        }
    }
    check_not_internal(&project.workspace, &project.workspace.root.join(&found)).ok()?;
    found.into_os_string().into_string().ok()
}

fn find_equivalent_entry(directory: &Path, name: &str) -> Option<String> {
    // A symbolic link could lead out of the project.
    if !directory
        .components()
        .as_path()
        .symlink_metadata()
        .ok()?
        .is_dir()
    {
        return None;
    }
    if directory.join(name).symlink_metadata().is_ok() {
        return Some(name.to_owned());
    }
    let folded_name = fold_name(name);
    let mut equivalents = fs::read_dir(directory)
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .filter(|candidate| fold_name(candidate) == folded_name);
    let equivalent = equivalents.next()?;
    equivalents.next().is_none().then_some(equivalent)
}

/// Removes the differences that a reader cannot see: normalization form, kinds of space, quote and
/// hyphen, zero-width characters, and whitespace at either end.
fn fold_name(name: &str) -> String {
    let folded: String = name
        .nfc()
        .filter_map(|character| match character {
            '\u{ad}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{fe0e}'
            | '\u{fe0f}'
            | '\u{feff}' => None,
            '\u{2018}' | '\u{2019}' | '\u{2bc}' => Some('\''),
            '\u{201c}' | '\u{201d}' => Some('"'),
            '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
            _ if character.is_whitespace() => Some(' '),
            _ => Some(character),
        })
        .collect();
    folded.trim().to_owned()
}
