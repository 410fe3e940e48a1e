//! The reftable ref storage: a stack of immutable tables, which `tables.list` names oldest first.

mod read;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

const SIGNATURE: &[u8; 4] = b"REFT";
const REF_BLOCK: u8 = b'r';
const LOG_BLOCK: u8 = b'g';
/// A block starts with its type and a 24-bit length.
const BLOCK_HEADER_BYTES: usize = 4;
/// A footer repeats the header, followed by five section positions and a CRC-32.
const FOOTER_FIELD_BYTES: usize = 5 * 8 + 4;
const SHA1_BYTES: usize = 20;
const SHA256_BYTES: usize = 32;
const SHA256_ID: &[u8; 4] = b"s256";

pub type RefName = Vec<u8>;
/// A ref's log by update index. `None` deletes the entry of an older table.
pub type Reflog = BTreeMap<u64, Option<ReflogEntry>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RefValue {
    Object {
        id: Vec<u8>,
        /// The object that an annotated tag points to.
        peeled_id: Option<Vec<u8>>,
    },
    Symbolic(RefName),
}

impl RefValue {
    /// Returns the content that a loose ref with this value has.
    pub fn to_loose(&self) -> Vec<u8> {
        match self {
            Self::Object { id, .. } => format!("{}\n", hex::encode(id)).into_bytes(),
            Self::Symbolic(target) => [b"ref: ", target.as_slice(), b"\n"].concat(),
        }
    }

    /// Parses the content of a loose ref.
    pub fn from_loose(content: &[u8]) -> Option<Self> {
        let content = content.trim_ascii();
        if let Some(target) = content.strip_prefix(b"ref: ") {
            return Some(Self::Symbolic(target.to_vec()));
        }
        let id = hex::decode(content).ok()?;
        Some(Self::Object {
            id,
            peeled_id: None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReflogEntry {
    /// The encoded object ids, identity and time.
    fields: Vec<u8>,
    pub message: Vec<u8>,
}

/// Which sections of a table to read. Logs are much larger than refs, and are compressed.
#[derive(Clone, Copy, PartialEq)]
pub enum ReftableSections {
    Refs,
    RefsAndLogs,
}

/// One table, or the combination of a stack of tables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reftable {
    is_sha256: bool,
    min_update_index: u64,
    max_update_index: u64,
    /// `None` deletes the ref of an older table.
    pub refs: BTreeMap<RefName, Option<RefValue>>,
    pub logs: BTreeMap<RefName, Reflog>,
}

impl Reftable {
    pub const DIRECTORY_NAME: &str = "reftable";
    pub const LIST_FILE_NAME: &str = "tables.list";

    /// Returns the file names in a `tables.list`, or `None` if one is not a plain file name.
    pub fn parse_list(content: &[u8]) -> Option<Vec<&str>> {
        let names: Vec<_> = content.to_str().ok()?.lines().collect();
        let is_valid = |name: &&str| is_table_name(name.as_bytes()) && !name.contains(['/', '\0']);
        names.iter().all(is_valid).then_some(names)
    }

    /// Combines `tables`, which are a whole stack, oldest first. The result has no deletions.
    pub fn from_stack(tables: impl IntoIterator<Item = Self>) -> Self {
        let mut stack = Self::default();
        for table in tables {
            stack.is_sha256 = table.is_sha256;
            stack.max_update_index = stack.max_update_index.max(table.max_update_index);
            stack.refs.extend(table.refs);
            for (name, log) in table.logs {
                stack.logs.entry(name).or_default().extend(log);
            }
        }
        stack.refs.retain(|_, value| value.is_some());
        stack.logs.retain(|_, log| {
            log.retain(|_, entry| entry.is_some());
            !log.is_empty()
        });
        stack
    }

    pub fn is_empty(&self) -> bool {
        self.refs.is_empty() && self.logs.is_empty()
    }

    pub fn has_same_records(&self, other: &Self) -> bool {
        self.refs == other.refs && self.logs == other.logs
    }

    /// Returns the content that the loose file of the ref `name` would have.
    pub fn get_loose(&self, name: &[u8]) -> Option<Vec<u8>> {
        Some(self.refs.get(name)?.as_ref()?.to_loose())
    }

    /// Returns the names of the refs whose value or log differs between `self` and `other`.
    pub fn list_differences(&self, other: &Self) -> BTreeSet<RefName> {
        let ref_names = self.refs.keys().chain(other.refs.keys());
        let log_names = self.logs.keys().chain(other.logs.keys());
        ref_names
            .chain(log_names)
            .filter(|name| {
                self.get_loose(name) != other.get_loose(name)
                    || self.logs.get(*name) != other.logs.get(*name)
            })
            .cloned()
            .collect()
    }

    /// Prepares this stack to take records from `source`, as one update that follows both.
    pub fn begin_update_from(&mut self, source: &Self) {
        if self.is_empty() {
            self.is_sha256 = source.is_sha256;
        }
        self.max_update_index = self.max_update_index.max(source.max_update_index);
        self.begin_update();
    }

    pub fn begin_update(&mut self) {
        self.max_update_index = self.max_update_index.saturating_add(1);
    }

    /// Returns whether both have object ids of the same length.
    pub fn is_compatible(&self, other: &Self) -> bool {
        self.is_empty() || other.is_empty() || self.is_sha256 == other.is_sha256
    }

    /// Returns a file name in git's format. `unique_suffix` must differ for different content.
    pub fn format_file_name(&self, unique_suffix: &str) -> String {
        let Self {
            min_update_index,
            max_update_index,
            ..
        } = self;
        format!("0x{min_update_index:012x}-0x{max_update_index:012x}-{unique_suffix}.ref")
    }

    fn get_id_bytes(&self) -> usize {
        if self.is_sha256 {
            SHA256_BYTES
        } else {
            SHA1_BYTES
        }
    }
}

pub(crate) fn is_table_name(name: &[u8]) -> bool {
    name.ends_with(b".ref") || name.ends_with(b".log")
}
