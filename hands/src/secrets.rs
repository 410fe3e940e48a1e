//! The secrets that the worker has received, and masking them in streams.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use ara_proto::limits;
use ara_proto::secret::{MASK, Mask};
use parking_lot::RwLock;

/// Every secret that this worker has received. One session can read what another wrote, so all
/// secrets are masked for all sessions.
#[derive(Default)]
pub struct SecretStore(RwLock<KnownSecrets>);

#[derive(Default)]
struct KnownSecrets {
    values: BTreeSet<String>,
    mask: Arc<Mask>,
}

impl SecretStore {
    pub fn add_secrets<'a>(&self, values: impl IntoIterator<Item = &'a str>) {
        let mut known = self.0.write();
        let previous_count = known.values.len();
        known.values.extend(values.into_iter().map(str::to_owned));
        if known.values.len() != previous_count {
            known.mask = Arc::new(Mask::new(&known.values));
        }
    }

    pub fn get_mask(&self) -> Arc<Mask> {
        Arc::clone(&self.0.read().mask)
    }

    /// Returns a predicate that tells whether some bytes contain a secret.
    pub fn build_detector(&self) -> impl Fn(&[u8]) -> bool {
        let mask = self.get_mask();
        move |bytes| contains_secret(&mask, bytes)
    }
}

pub fn contains_secret(mask: &Mask, bytes: &[u8]) -> bool {
    mask.find_matches(bytes).next().is_some()
}

/// Masks a stream that arrives in chunks, which may split a secret.
#[derive(Default)]
pub struct StreamMasker {
    /// The end of the input so far, if it may be the start of a secret.
    pending: Vec<u8>,
}

impl StreamMasker {
    /// Passes to `emit` all masked output that no later chunk can change.
    pub fn push_chunk(&mut self, mask: &Mask, chunk: &[u8], mut emit: impl FnMut(&[u8])) {
        if mask.is_empty() {
            return emit(chunk);
        }
        self.pending.extend(chunk);
        let length = self.pending.len();
        let mut candidates = length.saturating_sub(mask.max_pattern_bytes())..length;
        let partial_match = candidates.find(|start| mask.is_proper_prefix(&self.pending[*start..]));
        self.flush_until(mask, partial_match.unwrap_or(length), emit);
    }

    /// Passes the remaining output to `emit`, at the end of the stream.
    pub fn finish(&mut self, mask: &Mask, emit: impl FnMut(&[u8])) {
        self.flush_until(mask, self.pending.len(), emit);
    }

    /// Emits the pending bytes before `end`, and the whole of any secret that starts before `end`.
    fn flush_until(&mut self, mask: &Mask, end: usize, mut emit: impl FnMut(&[u8])) {
        let mut emitted = 0;
        for secret in mask.find_matches(&self.pending) {
            if secret.start >= end {
                break;
            }
            emit(&self.pending[emitted..secret.start]);
            emit(MASK.as_bytes());
            emitted = secret.end;
        }
        let end = end.max(emitted);
        emit(&self.pending[emitted..end]);
        self.pending.drain(..end);
    }
}

/// Wraps `source` in a reader that overwrites secrets with asterisks, keeping offsets and lines.
pub fn mask_reader<'a>(mask: &'a Mask, source: impl Read + 'a) -> Box<dyn Read + 'a> {
    if mask.is_empty() {
        return Box::new(source);
    }
    Box::new(MaskingReader {
        mask,
        source: BufReader::new(source),
        masked_lines: Cursor::default(),
    })
}

struct MaskingReader<'a, R> {
    mask: &'a Mask,
    source: BufReader<R>,
    masked_lines: Cursor<Vec<u8>>,
}

impl<R: Read> Read for MaskingReader<'_, R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        if self.masked_lines.fill_buf()?.is_empty() {
            let mut lines = Vec::new();
            (&mut self.source)
                .take(output.len() as u64)
                .read_to_end(&mut lines)?;
            // The last line is completed, so that the chunk does not end within a secret.
            (&mut self.source)
                .take(limits::MIB as u64)
                .read_until(b'\n', &mut lines)?;
            if contains_secret(self.mask, &lines) {
                for line in lines.split_mut(|byte| *byte == b'\n') {
                    self.mask.mask_in_place(line);
                }
            }
            self.masked_lines = Cursor::new(lines);
        }
        self.masked_lines.read(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_masked_at_any_chunk_size() {
        let mask = Mask::new(["hunter2", "hunter2-long"]);
        let input = b"a hunter2 hunhunter2-long hunter";
        for chunk_size in 1..input.len() {
            let mut masker = StreamMasker::default();
            let mut output = Vec::<u8>::new();
            for chunk in input.chunks(chunk_size) {
                masker.push_chunk(&mask, chunk, |part| output.extend(part));
            }
            masker.finish(&mask, |part| output.extend(part));
            assert_eq!(output, b"a *** hun*** hunter", "in chunks of {chunk_size}");
        }
    }

    #[test]
    fn earlier_secrets_stay_masked() {
        let secrets = SecretStore::default();
        secrets.add_secrets(["first"]);
        secrets.add_secrets(["second"]);
        assert_eq!(secrets.get_mask().mask_text("first second"), "*** ***");
    }

    #[test]
    fn the_reader_preserves_line_breaks_within_a_secret() {
        let mask = Mask::new(["first line\nsecond line"]);
        let mut output = String::new();
        let input = &b"a first line\nsecond line b"[..];
        mask_reader(&mask, input)
            .read_to_string(&mut output)
            .unwrap();
        assert_eq!(output, "a **********\n*********** b");
    }
}
