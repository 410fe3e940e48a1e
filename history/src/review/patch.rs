//! Patches from which `git apply` reproduces the exact bytes. Unlike a diff for review, a patch is
//! never truncated.

use std::fmt::Write;

use ara_merge::diff::{Completeness, LineDiff};
use ara_proto::limits::MIB;
use bstr::ByteSlice;
use sha2::Digest;

use super::header::FilePair;
use super::net::NetChange;
use crate::error::{Error, Result};
use crate::file_state::{FileKind, FileState, SharedBytes};
use crate::git;
use crate::path::RelPath;
use crate::store::BlobStore;

/// The maximum size of one file's new content, with which either form fits in a response.
const MAX_FILE_BYTES: u64 = 32 * MIB as u64;
/// Larger text hunks use the binary form, because JSON escaping can take six bytes per byte.
const MAX_HUNK_BYTES: usize = 8 * MIB;

/// Returns whether some bytes contain a secret. A patch with a secret is rejected, because masking
/// would corrupt it and would not reach the binary form.
pub type SecretDetector<'a> = &'a dyn Fn(&[u8]) -> bool;

/// The hash function of a repository's object ids, which `git apply` verifies for binary patches.
#[derive(Clone, Copy)]
enum ObjectFormat {
    Sha1,
    Sha256,
}

pub(crate) struct PatchWriter<'a> {
    contains_secret: SecretDetector<'a>,
    object_format: ObjectFormat,
}

impl<'a> PatchWriter<'a> {
    /// `git_config` is the content of the project's `.git/config`, or empty if it has none.
    pub fn new(git_config: &[u8], contains_secret: SecretDetector<'a>) -> Self {
        let object_format = if git_config.contains_str("objectformat = sha256") {
            ObjectFormat::Sha256
        } else {
            ObjectFormat::Sha1
        };
        Self {
            contains_secret,
            object_format,
        }
    }

    /// Returns the patch for one file.
    pub(super) fn write_patch(&self, blobs: &mut BlobStore, pair: FilePair) -> Result<String> {
        if let (Some(old), Some(new)) = (pair.old, pair.new)
            && (old.kind == FileKind::Symlink || new.kind == FileKind::Symlink)
        {
            // A change to or from a symlink is written as a deletion and an addition.
            let deletion = FilePair {
                new_path: pair.old_path,
                new: None,
                ..pair
            };
            let addition = FilePair {
                old_path: pair.new_path,
                old: None,
                ..pair
            };
            return Ok(self.write_patch(blobs, deletion)? + &self.write_patch(blobs, addition)?);
        }
        let mut patch = pair.format_header();
        if !pair.has_same_content() {
            self.write_content_change(&mut patch, blobs, pair)?;
        }
        self.check_for_secret(patch.as_bytes(), pair.new_path)?;
        Ok(patch)
    }

    /// Appends the `index` line, and then text hunks if possible or else the binary form.
    fn write_content_change(
        &self,
        patch: &mut String,
        blobs: &mut BlobStore,
        pair: FilePair,
    ) -> Result<()> {
        let is_too_large = |state: &FileState| state.size > MAX_FILE_BYTES;
        if pair.new.is_some_and(is_too_large) {
            return Err(Error::PatchTooLarge {
                path: pair.new_path.clone(),
                limit_bytes: MAX_FILE_BYTES,
            });
        }
        let old_id = self.compute_object_id(blobs, pair.old)?;
        let new_id = self.compute_object_id(blobs, pair.new)?;
        let _ = writeln!(patch, "index {old_id}..{new_id}");

        let new_content = read_or_empty(blobs, pair.new)?;
        if !pair.old.is_some_and(is_too_large)
            && let Some(hunks) = format_text_hunks(&read_or_empty(blobs, pair.old)?, &new_content)
        {
            if !hunks.is_empty() {
                patch.push_str(&pair.format_labels());
                patch.push_str(&hunks);
            }
            return Ok(());
        }
        self.check_for_secret(&new_content, pair.new_path)?;
        write_binary_literal(patch, &new_content);
        Ok(())
    }

    fn check_for_secret(&self, bytes: &[u8], path: &RelPath) -> Result<()> {
        if (self.contains_secret)(bytes) {
            return Err(Error::PatchContainsSecret { path: path.clone() });
        }
        Ok(())
    }

    fn compute_object_id(
        &self,
        blobs: &mut BlobStore,
        state: Option<&FileState>,
    ) -> Result<String> {
        match self.object_format {
            ObjectFormat::Sha1 => hash_git_blob::<sha1::Sha1>(blobs, state),
            ObjectFormat::Sha256 => hash_git_blob::<sha2::Sha256>(blobs, state),
        }
    }
}

/// Reduces `changes` to what git tracks: no directories, nothing in `.git`, and of a mode only the
/// owner's execute bit.
pub(super) fn normalize_for_git(mut changes: Vec<NetChange>) -> Vec<NetChange> {
    changes.retain_mut(|NetChange { edit, .. }| {
        for version in [&mut edit.before, &mut edit.after] {
            version.take_if(|state| state.is_directory());
            if let Some(state) = version {
                let is_executable = state.mode & 0o100 != 0;
                state.mode = if is_executable { 0o755 } else { 0o644 };
                state.attributes = None;
            }
        }
        edit.before != edit.after && git::find_git_directory(&edit.path).is_none()
    });
    changes
}

fn read_or_empty(blobs: &mut BlobStore, state: Option<&FileState>) -> Result<SharedBytes> {
    match state {
        Some(state) => Ok(blobs.read(state)?),
        None => Ok(SharedBytes::default()),
    }
}

/// Returns git's hexadecimal object id for the content of `state`, or zeros if there is no file.
fn hash_git_blob<Hasher: Digest>(
    blobs: &mut BlobStore,
    state: Option<&FileState>,
) -> Result<String> {
    let Some(state) = state else {
        return Ok("00".repeat(<Hasher as Digest>::output_size()));
    };
    let mut hasher = Hasher::new_with_prefix(format!("blob {}\0", state.size));
    blobs.stream(state, |chunk| -> Result<()> {
        hasher.update(chunk);
        Ok(())
    })?;
    Ok(hex::encode(hasher.finalize()))
}

/// Returns unified hunks, or `None` if they are too large or a JSON string cannot hold them exactly.
fn format_text_hunks(old: &[u8], new: &[u8]) -> Option<String> {
    if [old, new]
        .iter()
        .any(|content| content.contains(&0) || !content.is_utf8())
    {
        return None;
    }
    let mut hunks = String::new();
    match LineDiff::new(old, new).write_unified(&mut hunks, MAX_HUNK_BYTES) {
        Completeness::Complete => Some(hunks),
        Completeness::Truncated => None,
    }
}

/// Appends git's binary form: `content`, deflated, in base 85 lines that start with their length.
fn write_binary_literal(patch: &mut String, content: &[u8]) {
    const LENGTH_CHARACTERS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const BASE85_DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

    let _ = writeln!(patch, "GIT binary patch\nliteral {}", content.len());
    let deflated = miniz_oxide::deflate::compress_to_vec_zlib(content, 1);
    for line in deflated.chunks(LENGTH_CHARACTERS.len()) {
        patch.push(LENGTH_CHARACTERS[line.len() - 1].into());
        for group in line.chunks(4) {
            let mut padded_group = [0; 4];
            padded_group[..group.len()].copy_from_slice(group);
            let value = u32::from_be_bytes(padded_group);
            for exponent in (0..5).rev() {
                let digit = value / 85_u32.pow(exponent) % 85;
                patch.push(BASE85_DIGITS[digit as usize].into());
            }
        }
        patch.push('\n');
    }
    patch.push('\n');
}
