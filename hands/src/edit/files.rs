//! `file.write`, `file.edit`, `file.move` and `file.delete`.

use ara_history::{FileKind, RelPath, StagingArea};
use ara_proto::command::file;
use ara_proto::secret::{MASK, Mask};
use ara_proto::{Error, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memmem;

use super::diagnostics::{AmbiguousMatch, NoMatch};
use super::error::EditError;
use super::masked_lines::unmask_context;
use super::text::{Encoding, MatchMode, TextFile};

/// If `old` is absent but `new` is present and at least this long, the edit has probably been
/// applied already. A shorter text could occur by chance.
const MIN_DISTINCTIVE_BYTES: usize = 6;

pub fn write_file(
    staging: &mut StagingArea,
    args: &file::Write,
    mask: &Mask,
) -> Result<file::WriteResult> {
    let path = resolve_new_file(staging, &args.path).map_err(|error| error.at_argument("path"))?;
    let bytes = match (&args.content, &args.base64) {
        (Some(content), None) => encode_content(staging, &path, content, mask)?,
        (None, Some(encoded)) => {
            let encoded: String = encoded.split_ascii_whitespace().collect();
            BASE64_STANDARD
                .decode(encoded)
                .map_err(EditError::InvalidBase64)?
        }
        _ => return Err(EditError::AmbiguousContent.into()),
    };
    let size = bytes.len();
    staging.write_file(&path, bytes)?;
    Ok(file::WriteResult {
        path: path.to_string(),
        size,
    })
}

fn resolve_new_file(staging: &mut StagingArea, path: &str) -> Result<RelPath> {
    validate_destination(path, Some(FileKind::File))?;
    Ok(staging.resolve_path(path)?)
}

/// Encodes `content` with the byte order mark of the file that it replaces.
fn encode_content(
    staging: &mut StagingArea,
    path: &RelPath,
    content: &str,
    mask: &Mask,
) -> Result<Vec<u8>> {
    let mut old_file = None;
    if staging.get_kind(path)? == Some(FileKind::File) {
        // A file that is too large to read is not text that an editor gave a byte order mark.
        old_file = staging.read_file(path).ok();
    }
    let old_bytes = old_file.as_deref().map_or(&[][..], Vec::as_slice);
    if replaces_secret_with_mask(mask, old_bytes, content.as_bytes()) {
        return Err(EditError::OverwritesSecret(path.to_string()).into());
    }
    Ok(Encoding::detect(old_bytes).encode(content.as_bytes()))
}

/// Returns whether `new` looks like the masked form of `old`: it has fewer secrets and more masks.
fn replaces_secret_with_mask(mask: &Mask, old: &[u8], new: &[u8]) -> bool {
    let count_secrets = |bytes| mask.find_matches(bytes).count();
    let count_masks = |bytes| memmem::find_iter(bytes, MASK).count();
    count_secrets(new) < count_secrets(old) && count_masks(new) > count_masks(old)
}

/// Writes a file at a `path` that must not exist.
pub fn create_file(staging: &mut StagingArea, path: &RelPath, bytes: Vec<u8>) -> Result<()> {
    if staging.get_kind(path)?.is_some() {
        return Err(EditError::AlreadyExists(path.to_string()).into());
    }
    Ok(staging.write_file(path, bytes)?)
}

pub fn move_path(staging: &mut StagingArea, args: &file::Move) -> Result<file::MoveResult> {
    let source = staging
        .resolve_path_nofollow(&args.from)
        .map_err(|error| Error::from(error).at_argument("from"))?;
    validate_destination(&args.to, staging.get_kind(&source)?)
        .map_err(|error| Error::from(error).at_argument("to"))?;
    let destination = staging.rename(&source, &args.to)?;
    Ok(file::MoveResult {
        from: source.to_string(),
        to: destination.to_string(),
    })
}

pub fn delete_path(staging: &mut StagingArea, args: &file::Delete) -> Result<file::DeleteResult> {
    let path = staging
        .resolve_path_nofollow(&args.path)
        .map_err(|error| Error::from(error).at_argument("path"))?;
    staging.remove(&path)?;
    Ok(file::DeleteResult {
        path: path.to_string(),
    })
}

/// Rejects a new `path` that a shell would interpret differently.
fn validate_destination(path: &str, kind: Option<FileKind>) -> Result<(), EditError> {
    if path.starts_with("~/") {
        return Err(EditError::HomeRelativePath(path.to_owned()));
    }
    if kind == Some(FileKind::File) && path.ends_with('/') {
        return Err(EditError::TrailingSlash(path.to_owned()));
    }
    Ok(())
}

pub fn replace_text(
    staging: &mut StagingArea,
    path: &RelPath,
    args: &file::Edit,
    mask: &Mask,
) -> Result<file::EditResult> {
    let mode = MatchMode::for_change(&args.old, &args.new);
    let mut old = mode.normalize(&args.old);
    let mut new = mode.normalize(&args.new);
    if old.is_empty() {
        return Err(EditError::EmptyOldText.into());
    }
    let bytes = staging.read_file(path)?;
    let text = TextFile::decode(path, &bytes, mode)?;
    let view = text.view();
    unmask_context(mask, view, &mut old, &mut new);

    // A match within a secret would corrupt it, or confirm a guess at it.
    let secrets: Vec<_> = mask.find_matches(view).collect();
    let splits_secret = |offset: usize, length: usize| {
        [offset, offset + length].into_iter().any(|boundary| {
            let index = secrets.partition_point(|secret| secret.end <= boundary);
            secrets
                .get(index)
                .is_some_and(|secret| secret.start < boundary)
        })
    };
    let finder = memmem::Finder::new(old.as_bytes());
    let splits_crlf = |offset: usize| {
        mode == MatchMode::Exact && old.starts_with('\n') && view[..offset].ends_with(b"\r")
    };
    let offsets: Vec<_> = finder
        .find_iter(view)
        .filter(|offset| !splits_crlf(*offset) && !splits_secret(*offset, old.len()))
        .collect();
    let Some(first_offset) = offsets.first() else {
        let mut no_match = NoMatch::diagnose(path, &text, &old, mask);
        if new.trim().len() >= MIN_DISTINCTIVE_BYTES
            && let Some(offset) = memmem::find_iter(view, new.as_bytes())
                .find(|offset| !splits_secret(*offset, new.len()))
        {
            no_match.replacement_line = Some(text.get_line_number(offset));
        }
        return Err(EditError::from(no_match).into());
    };
    // `offsets` omits a second occurrence that overlaps the first.
    let has_later_match = || {
        let mut distances = finder.find_iter(&view[first_offset + 1..]);
        distances.any(|distance| !splits_secret(first_offset + 1 + distance, old.len()))
    };
    if !args.all && has_later_match() {
        return Err(EditError::from(AmbiguousMatch::new(path, &text, &offsets)).into());
    }

    let replacements = offsets
        .iter()
        .map(|offset| (*offset..offset + old.len(), new.as_str()));
    let edited = text.replace_ranges(replacements)?;
    staging.write_file(path, edited)?;
    Ok(file::EditResult {
        path: path.to_string(),
        replaced: offsets.len(),
    })
}
