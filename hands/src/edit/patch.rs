//! `file.patch`: parses a unified diff, and stages the operation on each of its files.

use ara_history::{RelPath, StagingArea};
use ara_proto::Result;
use ara_proto::command::file::PatchResult;
use ara_proto::secret::Mask;
use diffy::patch_set::{FileMode, FileOperation, FilePatch, ParseOptions, PatchSet};

use super::error::PatchError;
use super::files::create_file;
use super::hunks::{Hunk, apply_hunks};
use super::recount::{RecountedDiff, recount_hunks};
use super::resolve_writable;
use super::text::{MatchMode, TextFile, normalize_text};
use crate::permissions::WritePermissions;

pub fn apply_patch(
    permissions: &WritePermissions,
    mask: &Mask,
    staging: &mut StagingArea,
    diff: &str,
) -> Result<PatchResult> {
    let diff = normalize_diff(diff)?;
    let patcher = Patcher {
        permissions,
        mask,
        prefixes: PathPrefixes::detect(&diff.text).unwrap_or(PathPrefixes::DEFAULT),
    };
    let mut declared_starts = diff.declared_starts.iter().copied();
    let mut paths = Vec::new();
    for patch in parse_diff(&diff)? {
        let hunks = extract_hunks(&patch, &mut declared_starts)?;
        paths.push(patcher.patch_file(staging, &patch, &hunks)?.to_string());
    }
    Ok(PatchResult { paths })
}

/// Repairs the common defects of a hand-written diff.
fn normalize_diff(diff: &str) -> Result<RecountedDiff, PatchError> {
    let mut diff = diff.trim_start_matches('\u{feff}').to_owned();
    if !diff.ends_with('\n') {
        diff.push('\n');
    }
    // A CR after a hunk header means that the whole diff was saved with CRLF.
    let is_crlf_header = |line: &str| line.starts_with("@@") && line.ends_with("@@\r\n");
    if diff.split_inclusive('\n').any(is_crlf_header) {
        diff = normalize_text(&diff);
    }
    if diff.contains("\nGIT binary patch") {
        return Err(PatchError::UnsupportedFileType);
    }
    recount_hunks(&diff)
}

fn parse_diff(diff: &RecountedDiff) -> Result<Vec<FilePatch<'_, str>>, PatchError> {
    let options = if diff
        .text
        .lines()
        .any(|line| line.starts_with("diff --git "))
    {
        ParseOptions::gitdiff()
    } else {
        ParseOptions::unidiff()
    };
    let mut patches = Vec::new();
    let mut hunk_count = 0;
    for patch in PatchSet::parse(&diff.text, options) {
        let patch = patch.map_err(PatchError::Syntax)?;
        if let Some(text_patch) = patch.patch().as_text() {
            hunk_count += text_patch.hunks().len();
        }
        patches.push(patch);
    }
    // In git's format, the parser skips a file that has no `diff --git` line.
    if hunk_count != diff.declared_starts.len() {
        return Err(PatchError::MixedFormats);
    }
    Ok(patches)
}

/// Returns the hunks of one file, consuming one of `declared_starts` for each.
fn extract_hunks(
    patch: &FilePatch<str>,
    declared_starts: impl Iterator<Item = Option<usize>>,
) -> Result<Vec<Hunk>, PatchError> {
    let is_link = |mode| matches!(mode, Some(&(FileMode::Symlink | FileMode::Gitlink)));
    if is_link(patch.old_mode()) || is_link(patch.new_mode()) {
        return Err(PatchError::UnsupportedFileType);
    }
    let text_patch = patch
        .patch()
        .as_text()
        .ok_or(PatchError::UnsupportedFileType)?;
    let hunks = text_patch.hunks().iter().zip(declared_starts);
    Ok(hunks.map(|(hunk, start)| Hunk::new(hunk, start)).collect())
}

/// The prefixes of old and new paths, which vary with git's `-R` and `diff.mnemonicPrefix`.
struct PathPrefixes {
    old: &'static str,
    new: &'static str,
}

impl PathPrefixes {
    const DEFAULT: Self = Self {
        old: "a/",
        new: "b/",
    };

    fn detect(diff: &str) -> Option<Self> {
        const KNOWN_PREFIXES: [&str; 6] = ["a/", "b/", "c/", "i/", "o/", "w/"];
        let paths = diff
            .lines()
            .find_map(|line| line.strip_prefix("diff --git "))?;
        let paths = paths.replace('"', "");
        let old = KNOWN_PREFIXES
            .into_iter()
            .find(|old| paths.starts_with(old))?;
        let new = KNOWN_PREFIXES
            .into_iter()
            .find(|new| *new != old && paths.contains(&format!(" {new}")))?;
        Some(Self { old, new })
    }
}

struct Patcher<'a> {
    permissions: &'a WritePermissions<'a>,
    mask: &'a Mask,
    prefixes: PathPrefixes,
}

impl Patcher<'_> {
    /// Stages one file's operation, and returns the path that it leaves or deletes.
    fn patch_file(
        &self,
        staging: &mut StagingArea,
        patch: &FilePatch<str>,
        hunks: &[Hunk],
    ) -> Result<RelPath> {
        let path = match patch.operation() {
            FileOperation::Create(path) => {
                let path = self.resolve_path(staging, path.trim_prefix(self.prefixes.new))?;
                let content: String = hunks.iter().map(|hunk| hunk.new_text.as_str()).collect();
                create_file(staging, &path, content.into_bytes())?;
                path
            }
            FileOperation::Delete(path) => {
                return self.delete_file(staging, path.trim_prefix(self.prefixes.old), hunks);
            }
            FileOperation::Modify { original, modified } => {
                let path = self.resolve_modified_path(staging, original, modified)?;
                let bytes = self.read_patched(staging, &path, hunks)?;
                staging.write_file(&path, bytes)?;
                path
            }
            FileOperation::Rename { from, to } => {
                let source = staging.resolve_path_nofollow(from)?;
                let path = staging.rename(&source, to)?;
                if !hunks.is_empty() {
                    let bytes = self.read_patched(staging, &path, hunks)?;
                    staging.write_file(&path, bytes)?;
                }
                path
            }
            FileOperation::Copy { from, to } => {
                let source = self.resolve_path(staging, from)?;
                let path = self.resolve_path(staging, to)?;
                let bytes = self.read_patched(staging, &source, hunks)?;
                create_file(staging, &path, bytes)?;
                path
            }
        };

        let was_executable = patch.old_mode() == Some(&FileMode::Executable);
        match patch.new_mode() {
            Some(FileMode::Executable) if !was_executable => staging.set_mode(&path, 0o755)?,
            Some(FileMode::Regular) if was_executable => staging.set_mode(&path, 0o644)?,
            _ => {}
        }
        Ok(path)
    }

    fn delete_file(
        &self,
        staging: &mut StagingArea,
        path: &str,
        hunks: &[Hunk],
    ) -> Result<RelPath> {
        let target = self.resolve_path(staging, path)?;
        let remainder = self.read_patched(staging, &target, hunks)?;
        if !TextFile::decode(&target, &remainder, MatchMode::Normalized)?
            .view()
            .is_empty()
        {
            return Err(PatchError::IncompleteDeletion(target.to_string()).into());
        }
        // If `path` is a symbolic link, the link is deleted and not its target.
        let entry = staging.resolve_path_nofollow(path)?;
        staging.remove(&entry)?;
        Ok(entry)
    }

    fn resolve_modified_path(
        &self,
        staging: &mut StagingArea,
        original: &str,
        modified: &str,
    ) -> Result<RelPath> {
        if original.starts_with(self.prefixes.old)
            && let Some(path) = modified.strip_prefix(self.prefixes.new)
        {
            return self.resolve_path(staging, path);
        }
        let path = self.resolve_path(staging, modified)?;
        if staging.get_kind(&path)?.is_some() {
            return Ok(path);
        }
        // `diff -u a.txt a.new` names the file to change first.
        self.resolve_path(staging, original)
    }

    fn resolve_path(&self, staging: &mut StagingArea, path: &str) -> Result<RelPath> {
        resolve_writable(self.permissions, staging, path, "file.patch")
    }

    fn read_patched(
        &self,
        staging: &mut StagingArea,
        path: &RelPath,
        hunks: &[Hunk],
    ) -> Result<Vec<u8>> {
        let bytes = staging.read_file(path)?;
        Ok(apply_hunks(path, &bytes, hunks, self.mask)?)
    }
}

#[cfg(test)]
mod tests {
    use diffy::Line;

    use super::*;

    const DIFF: &str = "diff --git a/f \"b/\\303\\251\"\nsimilarity index 70%\nrename from f\nrename to \"\\303\\251\"\n\
        --- a/f\n+++ \"b/\\303\\251\"\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n \n@@ -4,0 +5 @@\n+é\n\
        @@ -5,2 +6,2 @@ four\n five\n-six\n\\ No newline at end of file\n+6\n";
    const FILE: &[u8] = b"one\r\ntwo\r\n\r\nfour\nfive\nsix";

    /// Returns `None` if the diff is rejected.
    fn assert_insertions_are_applied(diff: &[u8]) -> Option<()> {
        let diff = normalize_diff(&String::from_utf8_lossy(diff)).ok()?;
        let patches = parse_diff(&diff).ok()?;
        let patch = patches.first()?;
        let hunks = extract_hunks(patch, diff.declared_starts.iter().copied()).ok()?;
        let patched = apply_hunks("f", FILE, &hunks, &Mask::default()).ok()?;
        let patched = String::from_utf8(patched).unwrap();
        for line in patch
            .patch()
            .as_text()?
            .hunks()
            .iter()
            .flat_map(diffy::Hunk::lines)
        {
            if let Line::Insert(line) = line {
                let expected = normalize_text(line);
                assert!(
                    patched.contains(expected.trim_end()),
                    "{line:?} is not in {patched:?}"
                );
            }
        }
        Some(())
    }

    #[test]
    fn a_mutated_diff_is_rejected_or_inserts_every_new_line() {
        crate::mutator::check(DIFF.as_bytes(), |diff| {
            assert_insertions_are_applied(diff).is_some()
        });
    }
}
