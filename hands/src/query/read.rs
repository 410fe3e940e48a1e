//! `file.read`.

use std::io::{Read as _, Seek, SeekFrom};
use std::path::Path;

use ara_merge::decode_utf16_text;
use ara_proto::command::file::{Read, ReadResult};
use ara_proto::secret::Mask;
use ara_proto::{BranchId, Code, Error, Result, ResultExt, limits};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::{memchr, memchr_iter};

use crate::caller::Caller;
use crate::io_context::IoContext;
use crate::open::open_without_symlinks;
use crate::permissions::check_not_internal;
use crate::project::Project;

const DEFAULT_READ_BYTES: u64 = 2 * limits::MIB as u64;
const MAX_READ_BYTES: u64 = 16 * limits::MIB as u64;
/// A larger UTF-16 file is read as bytes, because each call decodes the whole file.
const MAX_DECODED_BYTES: u64 = 64 * limits::MIB as u64;

pub struct FileReader<'a> {
    pub project: &'a Project,
    pub caller: &'a Caller,
    pub branch: Option<&'a BranchId>,
    pub args: &'a Read,
    /// `args.path`, or its stored equivalent.
    pub path: &'a str,
    /// If present, ranges refer to this and not to the file's bytes.
    pub decoded_text: Option<DecodedText>,
}

pub struct DecodedText {
    text: String,
    file_size: u64,
}

/// The requested part of a file, with its secrets masked.
pub struct FileRange {
    /// The result without `content` and `base64`.
    pub metadata: ReadResult,
    pub bytes: Vec<u8>,
}

struct FileChunk {
    bytes: Vec<u8>,
    file_size: u64,
}

/// The complete lines at the start of a range.
#[derive(Clone, Copy)]
struct WholeLines {
    line_count: u64,
    byte_count: usize,
}

impl FileReader<'_> {
    /// Sets `decoded_text` if the file is UTF-16 with a byte order mark.
    pub fn decode_utf16(&mut self) -> Result<()> {
        let FileChunk {
            bytes: first_bytes,
            file_size,
        } = self.read_chunk(0, 2)?;
        if file_size <= MAX_DECODED_BYTES && decode_utf16_text(&first_bytes).is_some() {
            let text = decode_utf16_text(&self.read_chunk(0, file_size)?.bytes);
            self.decoded_text = text.map(|text| DecodedText { text, file_size });
        }
        Ok(())
    }

    pub fn read_range(&self, mask: &Mask) -> Result<FileRange> {
        let first_line = get_first_line(self.args);
        let offset = match (first_line, self.args.offset) {
            (None, offset) => offset.unwrap_or(0),
            (Some(line), None) => self.find_line_offset(line)?,
            (Some(_), Some(_)) => {
                let message =
                    "`offset` counts bytes, so it must not be combined with `line` or `lines`";
                return Err(Error::new(Code::BadArguments, message)
                    .at_argument("offset")
                    .with_hint("Give the first line's number as `line`"));
            }
        };
        let limit = self
            .args
            .limit
            .unwrap_or(DEFAULT_READ_BYTES)
            .clamp(1, MAX_READ_BYTES);

        // A margin on each side reveals a secret that crosses the boundary of the range.
        let margin = mask.max_pattern_bytes() as u64;
        let leading_margin = offset.min(margin);
        let FileChunk {
            mut bytes,
            file_size,
        } = self.read_chunk(offset - leading_margin, leading_margin + limit + margin)?;
        let start = bytes.len().min(leading_margin as usize);
        let mut end = bytes.len().min((leading_margin + limit) as usize);

        // Lines are counted before masking, since a secret may span several.
        let mut next_line = None;
        let max_lines = self.args.lines.unwrap_or(u64::MAX).max(1);
        if let Some(first_line) = first_line
            && let Some(lines) = measure_whole_lines(&bytes[start..end], max_lines)
        {
            // At the end of the file, a last line without a line feed is complete too.
            let reaches_end_of_file = offset.saturating_add(limit) >= file_size;
            if lines.line_count == max_lines || !reaches_end_of_file {
                end = start + lines.byte_count;
                next_line = Some(first_line + lines.line_count);
            }
        }
        let masked = mask.mask_in_place(&mut bytes);
        bytes.truncate(end);
        bytes.drain(..start);

        let mut metadata = ReadResult {
            size: file_size,
            masked,
            ..ReadResult::default()
        };
        if let Some(decoded) = &self.decoded_text {
            metadata.size = decoded.file_size;
            metadata.utf16 = true;
        }
        let next_offset = offset.saturating_add(bytes.len() as u64);
        if next_offset < file_size {
            metadata.truncated = true;
            metadata.next = Some(next_offset);
            metadata.next_line = next_line;
        }
        Ok(FileRange { metadata, bytes })
    }

    /// Returns the offset at which `line` begins, or the file's size if it has fewer lines.
    fn find_line_offset(&self, line: u64) -> Result<u64> {
        let mut offset = 0;
        let mut lines_to_skip = line - 1;
        while lines_to_skip > 0 {
            let bytes = self.read_chunk(offset, MAX_READ_BYTES)?.bytes;
            if bytes.is_empty() {
                break;
            }
            if let Some(lines) = measure_whole_lines(&bytes, lines_to_skip) {
                lines_to_skip -= lines.line_count;
                if lines_to_skip == 0 {
                    return Ok(offset + lines.byte_count as u64);
                }
            }
            offset += bytes.len() as u64;
        }
        Ok(offset)
    }

    fn read_chunk(&self, offset: u64, length: u64) -> Result<FileChunk> {
        if let Some(DecodedText { text, .. }) = &self.decoded_text {
            let file_size = text.len() as u64;
            let start = offset.min(file_size) as usize;
            let end = offset.saturating_add(length).min(file_size) as usize;
            let bytes = text.as_bytes()[start..end].to_vec();
            return Ok(FileChunk { bytes, file_size });
        }
        self.read_chunk_if_allowed(offset, length)
            .map_err(|error| error.at_argument("path"))
    }

    fn read_chunk_if_allowed(&self, offset: u64, length: u64) -> Result<FileChunk> {
        let workspace = &self.project.workspace;
        let error = match self
            .project
            .history
            .read_file(self.branch, self.path, offset, length)
        {
            Ok(file) => {
                check_not_internal(workspace, &workspace.root.join(file.path.as_path()))?;
                return Ok(FileChunk {
                    bytes: file.bytes,
                    file_size: file.size,
                });
            }
            Err(error) => Error::from(error),
        };
        match error.code {
            Code::OutsideProject if self.caller.can_access_outside_project(workspace) => {
                let path = ara_sandbox::resolve_symlinks(&workspace.root.join(self.path));
                check_not_internal(workspace, &path)?;
                read_outside_project(&path, offset, length)
            }
            Code::WrongKindOfPath => Err(error
                .with_hint("To see what a directory contains, pass it to `file.list` as `path`")),
            _ => Err(error),
        }
    }
}

impl FileRange {
    /// Puts the bytes in `content` if they are text, or else in `base64`.
    pub fn into_result(self, args: &Read) -> ReadResult {
        let Self {
            metadata: mut result,
            bytes,
        } = self;
        if memchr(0, &bytes).is_some() {
            result.base64 = Some(BASE64_STANDARD.encode(bytes));
            return result;
        }
        let error = match String::from_utf8(bytes) {
            Ok(text) => {
                result.content = Some(text);
                return result;
            }
            Err(error) => error,
        };

        let valid_length = error.utf8_error().valid_up_to();
        let ends_in_partial_char = error.utf8_error().error_len().is_none();
        let mut bytes = error.into_bytes();
        if result.truncated && ends_in_partial_char && valid_length > 0 {
            // The character that the limit splits is left for the next read.
            result.next = result
                .next
                .map(|next| next - (bytes.len() - valid_length) as u64);
            bytes.truncate(valid_length);
            result.content = Some(String::from_utf8_lossy_owned(bytes));
        } else if get_first_line(args).is_some() {
            // A caller that asks for lines intends to view them, and not to copy the file.
            result.content = Some(String::from_utf8_lossy_owned(bytes));
            result.lossy = true;
        } else {
            result.base64 = Some(BASE64_STANDARD.encode(bytes));
        }
        result
    }
}

/// Returns `None` if the requested range is in bytes.
fn get_first_line(args: &Read) -> Option<u64> {
    if args.line.is_none() && args.lines.is_none() {
        return None;
    }
    Some(args.line.unwrap_or(1).max(1))
}

/// Measures up to `max_lines` lines that end in a line feed. Returns `None` if there are none.
fn measure_whole_lines(bytes: &[u8], max_lines: u64) -> Option<WholeLines> {
    let (last_newline, line_count) = memchr_iter(b'\n', bytes).zip(1..=max_lines).last()?;
    Some(WholeLines {
        line_count,
        byte_count: last_newline + 1,
    })
}

fn read_outside_project(resolved_path: &Path, offset: u64, length: u64) -> Result<FileChunk> {
    let mut file = open_without_symlinks(resolved_path)
        .with_code(Code::NoSuchFile, resolved_path.display())?;
    let metadata = file.metadata().with_path("stat", resolved_path)?;
    // The worker is not confined, so `/proc` would expose its own memory and environment.
    if !metadata.is_file() || resolved_path.starts_with("/proc") {
        let message = format!("`{}` is not a regular file", resolved_path.display());
        return Err(Error::new(Code::WrongKindOfPath, message));
    }
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset.min(metadata.len())))
        .with_path("seek in", resolved_path)?;
    file.take(length)
        .read_to_end(&mut bytes)
        .with_path("read", resolved_path)?;
    Ok(FileChunk {
        bytes,
        file_size: metadata.len(),
    })
}
