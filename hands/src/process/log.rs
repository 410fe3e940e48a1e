//! One output stream of a process. Its head and tail are retained, however much it prints.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

const MIB: u64 = 1 << 20;
const HEAD_BYTES: u64 = 64 * MIB;
/// The tail is a ring buffer that follows the head in the file.
const TAIL_BYTES: u64 = 4 * MIB;
/// Most commands print less than this, and never touch the disk.
const IN_MEMORY_BYTES: usize = 16 << 10;
/// How much of each end a command's result contains.
const EXCERPT_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub struct OutputLog {
    /// The first [`IN_MEMORY_BYTES`].
    memory: Vec<u8>,
    /// An unnamed file, which disappears with the worker.
    file: Option<File>,
    total_bytes: u64,
    /// A write failed, so only `memory` can be read.
    has_disk_failed: bool,
    is_closed: bool,
}

pub struct LogChunk {
    pub text: String,
    pub next_offset: u64,
    /// The requested bytes before `text` that are not retained.
    pub dropped_bytes: u64,
}

pub struct LogExcerpt {
    pub text: String,
    pub is_truncated: bool,
}

impl OutputLog {
    /// Appends `bytes`. If the log outgrows memory, its file is created in `directory`.
    pub fn append(&mut self, bytes: &[u8], directory: &Path) {
        let (in_memory, on_disk) =
            bytes.split_at(bytes.len().min(IN_MEMORY_BYTES - self.memory.len()));
        self.memory.extend(in_memory);
        if !on_disk.is_empty()
            && !self.has_disk_failed
            && let Err(error) = self.write_to_file(
                self.total_bytes + in_memory.len() as u64,
                on_disk,
                directory,
            )
        {
            tracing::warn!(%error, "cannot store a command's output in {}", directory.display());
            self.has_disk_failed = true;
        }
        self.total_bytes += bytes.len() as u64;
    }

    /// Marks the end of the stream, after which a partial character cannot be completed.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    pub fn get_disk_usage(&self) -> u64 {
        if self.file.is_none() {
            return 0;
        }
        self.total_bytes.min(HEAD_BYTES + TAIL_BYTES)
    }

    /// Reads up to `max_bytes` from `offset`. A partial character is left for the next read.
    pub fn read(&self, offset: u64, max_bytes: u64) -> LogChunk {
        let offset = offset.min(self.total_bytes);
        let gap = self.get_dropped_range();
        let start = if gap.contains(&offset) {
            gap.end
        } else {
            offset
        };
        let contiguous_end = if start < gap.start && !gap.is_empty() {
            gap.start
        } else {
            self.total_bytes
        };
        let mut bytes = vec![0; max_bytes.min(contiguous_end - start) as usize];
        let end = start + bytes.len() as u64;
        if let Err(error) = self.read_exact_at(start, &mut bytes) {
            tracing::warn!(%error, "cannot read a command's output");
            return LogChunk {
                text: String::new(),
                next_offset: end,
                dropped_bytes: end - offset,
            };
        }

        let may_continue = end < contiguous_end || (end == self.total_bytes && !self.is_closed);
        if may_continue {
            bytes.truncate(bytes.len() - count_partial_char_bytes(&bytes));
        }
        LogChunk {
            next_offset: start + bytes.len() as u64,
            text: String::from_utf8_lossy_owned(bytes),
            dropped_bytes: start - offset,
        }
    }

    /// Returns the whole log if it is short, or else its two ends.
    pub fn read_excerpt(&self) -> LogExcerpt {
        if self.total_bytes <= 2 * EXCERPT_BYTES {
            return LogExcerpt {
                text: self.read(0, 2 * EXCERPT_BYTES).text,
                is_truncated: self.has_disk_failed,
            };
        }
        let head = self.read(0, EXCERPT_BYTES);
        let tail_offset = self.total_bytes - EXCERPT_BYTES;
        let tail = self.read(tail_offset, EXCERPT_BYTES);
        let text = format!(
            "{}\n[… {} bytes left out; `process.read` has more …]\n{}",
            head.text,
            tail_offset - head.next_offset,
            // The tail may start within a character.
            tail.text.trim_start_matches(char::REPLACEMENT_CHARACTER),
        );
        LogExcerpt {
            text,
            is_truncated: true,
        }
    }

    fn get_dropped_range(&self) -> Range<u64> {
        if self.has_disk_failed {
            return self.memory.len() as u64..self.total_bytes;
        }
        HEAD_BYTES..self.total_bytes.saturating_sub(TAIL_BYTES).max(HEAD_BYTES)
    }

    fn write_to_file(
        &mut self,
        mut offset: u64,
        mut bytes: &[u8],
        directory: &Path,
    ) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            slot @ None => slot.insert(tempfile::tempfile_in(directory)?),
        };
        while !bytes.is_empty() {
            let (file_offset, capacity) = map_to_file(offset);
            let (part, rest) = bytes.split_at(bytes.len().min(capacity));
            file.write_all_at(part, file_offset)?;
            offset += part.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    fn read_exact_at(&self, mut offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let in_memory = self.memory.get(offset as usize..).unwrap_or_default();
        let (part, mut remaining) = buffer.split_at_mut(buffer.len().min(in_memory.len()));
        part.copy_from_slice(&in_memory[..part.len()]);
        offset += part.len() as u64;
        while !remaining.is_empty() {
            let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
            let (file_offset, capacity) = map_to_file(offset);
            let (part, rest) = remaining.split_at_mut(remaining.len().min(capacity));
            file.read_exact_at(part, file_offset)?;
            offset += part.len() as u64;
            remaining = rest;
        }
        Ok(())
    }
}

/// Returns the file offset of a stream `offset`, and the bytes from there until the ring wraps.
fn map_to_file(offset: u64) -> (u64, usize) {
    let file_offset = match offset.checked_sub(HEAD_BYTES) {
        Some(past_head) => HEAD_BYTES + past_head % TAIL_BYTES,
        None => offset,
    };
    (
        file_offset,
        (HEAD_BYTES + TAIL_BYTES - file_offset) as usize,
    )
}

/// Counts the trailing bytes that begin a UTF-8 character without completing it.
fn count_partial_char_bytes(bytes: &[u8]) -> usize {
    for length in 1..=bytes.len().min(3) {
        if let Err(error) = str::from_utf8(&bytes[bytes.len() - length..])
            && error.valid_up_to() == 0
            && error.error_len().is_none()
        {
            return length;
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_block(index: u8) -> Vec<u8> {
        vec![b'!' + index; MIB as usize]
    }

    #[test]
    fn a_long_stream_retains_its_head_and_tail() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = OutputLog::default();
        for index in 0..75 {
            log.append(&build_block(index), directory.path());
        }
        log.close();
        let file_size = log.file.as_ref().unwrap().metadata().unwrap().len();
        assert_eq!(file_size, HEAD_BYTES + TAIL_BYTES);

        // `assert_eq!` would print megabytes.
        let head = log.read(63 * MIB, 8 * MIB);
        assert!(head.text.as_bytes() == build_block(63));
        assert_eq!(head.dropped_bytes, 0);
        let tail = log.read(head.next_offset, 8 * MIB);
        assert!(tail.text.as_bytes() == (71..75).flat_map(build_block).collect::<Vec<_>>());
        assert_eq!(tail.dropped_bytes, 7 * MIB);
        assert_eq!(tail.next_offset, log.total_bytes());
    }

    #[test]
    fn a_read_never_splits_a_character() {
        let mut log = OutputLog::default();
        log.append(&"a€".as_bytes()[..3], Path::new(""));
        let first = log.read(0, 100);
        log.append(&"a€".as_bytes()[3..], Path::new(""));
        assert_eq!(first.text + &log.read(first.next_offset, 100).text, "a€");
    }
}
