//! Serializes a table, with aligned blocks and without the optional indexes and prefix compression.

use miniz_oxide::deflate::compress_to_vec_zlib;

use super::{BLOCK_HEADER_BYTES, LOG_BLOCK, REF_BLOCK, RefValue, Reftable, SHA256_ID, SIGNATURE};

const MIN_BLOCK_BYTES: usize = 4096;
const MAX_BLOCK_BYTES: usize = (1 << 24) - 1;
/// Enough for a block's headers and its restart table, and for the overhead of zlib.
const BLOCK_OVERHEAD_BYTES: usize = 256;
/// Each block has one restart point, its first record: a 24-bit offset, then a 16-bit count.
const RESTART_TABLE_BYTES: usize = 5;
const COMPRESSION_LEVEL: u8 = 6;

impl Reftable {
    /// Returns `None` if a record exceeds the largest block.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        let ref_records = self.encode_refs();
        let log_records = self.encode_logs();
        let record_lengths = ref_records.iter().chain(&log_records).map(Vec::len);
        let required_bytes = record_lengths.max().unwrap_or(0) + BLOCK_OVERHEAD_BYTES;
        let block_size = required_bytes.next_power_of_two().max(MIN_BLOCK_BYTES);
        if block_size > MAX_BLOCK_BYTES {
            return None;
        }

        let header = self.encode_header(block_size);
        let mut writer = BlockWriter {
            output: header.clone(),
            header_bytes: header.len(),
            block_size,
        };
        writer.write_section(REF_BLOCK, &ref_records);
        let log_position = if log_records.is_empty() {
            0
        } else {
            writer.get_block_position()
        };
        writer.write_section(LOG_BLOCK, &log_records);

        let mut footer = header;
        for position in [0, 0, 0, log_position as u64, 0] {
            footer.extend(position.to_be_bytes());
        }
        footer.extend(crc32fast::hash(&footer).to_be_bytes());
        Some([writer.output, footer].concat())
    }

    fn encode_header(&self, block_size: usize) -> Vec<u8> {
        let mut header = SIGNATURE.to_vec();
        header.push(if self.is_sha256 { 2 } else { 1 });
        header.extend(encode_u24(block_size));
        header.extend(self.min_update_index.to_be_bytes());
        header.extend(self.max_update_index.to_be_bytes());
        if self.is_sha256 {
            header.extend(SHA256_ID);
        }
        header
    }

    fn encode_refs(&self) -> Vec<Vec<u8>> {
        let update_index_delta = self.max_update_index.saturating_sub(self.min_update_index);
        let mut records = Vec::new();
        for (name, value) in &self.refs {
            let (value_type, data) = match value {
                None => (0, Vec::new()),
                Some(RefValue::Object {
                    id,
                    peeled_id: None,
                }) => (1, id.clone()),
                Some(RefValue::Object {
                    id,
                    peeled_id: Some(peeled_id),
                }) => (2, [id.as_slice(), peeled_id].concat()),
                Some(RefValue::Symbolic(target)) => (3, encode_string(target)),
            };
            records.push(
                [
                    encode_key(name, value_type),
                    encode_varint(update_index_delta),
                    data,
                ]
                .concat(),
            );
        }
        records
    }

    fn encode_logs(&self) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        for (name, log) in &self.logs {
            for (update_index, entry) in log.iter().rev() {
                let key = [name.as_slice(), b"\0", &(!update_index).to_be_bytes()].concat();
                let record = records.push_mut(encode_key(&key, u64::from(entry.is_some())));
                if let Some(entry) = entry {
                    record.extend(&entry.fields);
                    record.extend(encode_string(&entry.message));
                }
            }
        }
        records
    }
}

struct BlockWriter {
    output: Vec<u8>,
    header_bytes: usize,
    block_size: usize,
}

impl BlockWriter {
    /// Returns where the next block starts. The first block includes the file's header.
    fn get_block_position(&self) -> usize {
        if self.output.len() == self.header_bytes {
            0
        } else {
            self.output.len()
        }
    }

    fn write_section(&mut self, block_type: u8, records: &[Vec<u8>]) {
        let mut data = Vec::new();
        for record in records {
            if data.len() + record.len() + BLOCK_OVERHEAD_BYTES > self.block_size {
                self.write_block(block_type, std::mem::take(&mut data));
                if block_type == REF_BLOCK {
                    let aligned_length = self.output.len().next_multiple_of(self.block_size);
                    self.output.resize(aligned_length, 0);
                }
            }
            data.extend(record);
        }
        if !data.is_empty() {
            self.write_block(block_type, data);
        }
    }

    fn write_block(&mut self, block_type: u8, mut data: Vec<u8>) {
        let data_offset = self.output.len() - self.get_block_position() + BLOCK_HEADER_BYTES;
        self.output.push(block_type);
        self.output
            .extend(encode_u24(data_offset + data.len() + RESTART_TABLE_BYTES));
        data.extend(encode_u24(data_offset));
        data.extend(1u16.to_be_bytes());
        if block_type == LOG_BLOCK {
            data = compress_to_vec_zlib(&data, COMPRESSION_LEVEL);
        }
        self.output.extend(data);
    }
}

fn encode_u24(value: usize) -> [u8; 3] {
    let [_, bytes @ ..] = (value as u32).to_be_bytes();
    bytes
}

fn encode_varint(mut value: u64) -> Vec<u8> {
    let mut bytes = vec![value as u8 & 0x7f];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.push(value as u8 | 0x80);
    }
    bytes.reverse();
    bytes
}

fn encode_string(string: &[u8]) -> Vec<u8> {
    [encode_varint(string.len() as u64).as_slice(), string].concat()
}

fn encode_key(key: &[u8], value_type: u64) -> Vec<u8> {
    let prefix_length = encode_varint(0);
    let length_and_type = encode_varint((key.len() as u64) << 3 | value_type);
    [prefix_length.as_slice(), &length_and_type, key].concat()
}
