//! Parses a table, as git's reftable specification describes it. Indexes are not needed to
//! read every record, and are skipped.

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

use super::{
    BLOCK_HEADER_BYTES, FOOTER_FIELD_BYTES, LOG_BLOCK, REF_BLOCK, RefValue, ReflogEntry, Reftable,
    ReftableSections, SHA256_ID, SIGNATURE,
};

/// Limits on what compression can expand to.
const MAX_KEY_BYTES: usize = 4096;
const MAX_DECODED_BYTES: usize = 256 << 20;
/// The position of the log section's offset among the footer's fields.
const LOG_POSITION_OFFSET: usize = 3 * 8;

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn take_big_endian(&mut self, length: usize) -> Option<u64> {
        let bytes = self.take(length)?.iter();
        Some(bytes.fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    fn take_varint(&mut self) -> Option<u64> {
        let mut value = 0u64;
        loop {
            let byte = self.take_big_endian(1)?;
            value |= byte & 0x7f;
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(0x80)?;
        }
    }

    fn take_string(&mut self) -> Option<&'a [u8]> {
        let length = self.take_varint()?;
        self.take(length as usize)
    }

    /// Replaces the previous `key` with the next record's, and returns that record's value type.
    fn take_key(&mut self, key: &mut Vec<u8>) -> Option<u64> {
        let prefix_length = self.take_varint()? as usize;
        let length_and_type = self.take_varint()?;
        if prefix_length > key.len() {
            return None;
        }
        key.truncate(prefix_length);
        key.extend(self.take((length_and_type >> 3) as usize)?);
        (key.len() <= MAX_KEY_BYTES).then_some(length_and_type & 7)
    }
}

struct TableReader<'a> {
    table: Reftable,
    /// The file without its footer.
    body: &'a [u8],
    header_bytes: usize,
    remaining_budget: usize,
}

impl Reftable {
    /// Returns `None` if `content` is not a valid table.
    pub fn parse(content: &[u8], sections: ReftableSections) -> Option<Self> {
        let mut header = Cursor(content.strip_prefix(SIGNATURE)?);
        let version = header.take_big_endian(1)?;
        let _block_size = header.take(3)?;
        let table = Self {
            min_update_index: header.take_big_endian(8)?,
            max_update_index: header.take_big_endian(8)?,
            is_sha256: match version {
                1 => false,
                2 => header.take(SHA256_ID.len())? == SHA256_ID,
                _ => return None,
            },
            ..Self::default()
        };
        let header_bytes = content.len() - header.0.len();
        let footer_start = content
            .len()
            .checked_sub(header_bytes + FOOTER_FIELD_BYTES)?;
        let (body, footer) = content.split_at(footer_start);
        let footer_fields = footer.strip_prefix(&content[..header_bytes])?;
        let log_position = Cursor(&footer_fields[LOG_POSITION_OFFSET..]).take_big_endian(8)?;

        let mut reader = TableReader {
            table,
            body,
            header_bytes,
            remaining_budget: MAX_DECODED_BYTES,
        };
        reader.read_ref_blocks()?;
        // Position 0 means either that there are no logs, or that there are no refs.
        if sections == ReftableSections::RefsAndLogs {
            reader.read_log_blocks(log_position as usize)?;
        }
        Some(reader.table)
    }
}

impl TableReader<'_> {
    /// If the block at `position` has `block_type`, returns the position of its data and the
    /// uncompressed length of that. The first block includes the file's header.
    fn read_block_header(&self, position: usize, block_type: u8) -> Option<(usize, usize)> {
        let start = position.max(self.header_bytes);
        let mut cursor = Cursor(self.body.get(start..)?.strip_prefix(&[block_type])?);
        let block_length = cursor.take_big_endian(3)? as usize;
        let data_start = start + BLOCK_HEADER_BYTES;
        Some((
            data_start,
            block_length.saturating_sub(data_start - position),
        ))
    }

    fn read_ref_blocks(&mut self) -> Option<()> {
        let mut position = 0;
        while let Some((start, length)) = self.read_block_header(position, REF_BLOCK) {
            position = start + length;
            let mut cursor = strip_restart_table(self.body.get(start..position)?)?;
            let mut name = Vec::new();
            while !cursor.0.is_empty() {
                let value_type = cursor.take_key(&mut name)?;
                self.remaining_budget = self.remaining_budget.checked_sub(name.len())?;
                let value = self.read_ref_value(&mut cursor, value_type)?;
                self.table.refs.insert(name.clone(), value);
            }
            while self.body.get(position) == Some(&0) {
                position += 1;
            }
        }
        Some(())
    }

    fn read_ref_value(&self, cursor: &mut Cursor, value_type: u64) -> Option<Option<RefValue>> {
        let _update_index_delta = cursor.take_varint()?;
        let id_bytes = self.table.get_id_bytes();
        Some(match value_type {
            0 => None,
            1 | 2 => Some(RefValue::Object {
                id: cursor.take(id_bytes)?.to_vec(),
                peeled_id: match value_type {
                    2 => Some(cursor.take(id_bytes)?.to_vec()),
                    _ => None,
                },
            }),
            3 => Some(RefValue::Symbolic(cursor.take_string()?.to_vec())),
            _ => return None,
        })
    }

    fn read_log_blocks(&mut self, mut position: usize) -> Option<()> {
        while let Some((start, length)) = self.read_block_header(position, LOG_BLOCK) {
            self.remaining_budget = self.remaining_budget.checked_sub(length)?;
            let (data, compressed_length) = inflate(self.body.get(start..)?, length)?;
            position = start + compressed_length;
            let mut cursor = strip_restart_table(&data)?;
            let mut key = Vec::new();
            while !cursor.0.is_empty() {
                let entry = match cursor.take_key(&mut key)? {
                    0 => None,
                    _ => Some(self.read_log_entry(&mut cursor)?),
                };
                self.remaining_budget = self.remaining_budget.checked_sub(key.len())?;
                let (name, inverted_index) = key.split_last_chunk()?;
                let name = name.strip_suffix(b"\0")?.to_vec();
                let log = self.table.logs.entry(name).or_default();
                log.insert(!u64::from_be_bytes(*inverted_index), entry);
            }
        }
        Some(())
    }

    fn read_log_entry(&self, cursor: &mut Cursor) -> Option<ReflogEntry> {
        let record = cursor.0;
        let _object_ids = cursor.take(2 * self.table.get_id_bytes())?;
        let _name = cursor.take_string()?;
        let _email = cursor.take_string()?;
        let _time = cursor.take_varint()?;
        let _time_zone = cursor.take(2)?;
        Some(ReflogEntry {
            fields: record[..record.len() - cursor.0.len()].to_vec(),
            message: cursor.take_string()?.to_vec(),
        })
    }
}

/// Returns the records of a block's `data`.
fn strip_restart_table(data: &[u8]) -> Option<Cursor<'_>> {
    let (data, count) = data.split_last_chunk()?;
    let table_bytes = 3 * usize::from(u16::from_be_bytes(*count));
    Some(Cursor(&data[..data.len().checked_sub(table_bytes)?]))
}

/// Decompresses the zlib stream of `length` bytes at the start of `input`. Also returns its
/// compressed length.
fn inflate(input: &[u8], length: usize) -> Option<(Vec<u8>, usize)> {
    let flags = inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER
        | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
    let mut output = vec![0; length];
    let (status, input_length, output_length) =
        decompress(&mut DecompressorOxide::new(), input, &mut output, 0, flags);
    (status == TINFLStatus::Done && output_length == length).then_some((output, input_length))
}
