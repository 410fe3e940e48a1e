//! The `packed-refs` file.

use std::collections::BTreeMap;

use bstr::ByteSlice;

/// A parsed `packed-refs` file. Serializing it preserves the text of each remaining ref.
#[derive(Debug, Default)]
pub struct PackedRefs {
    header: Vec<u8>,
    /// By ref name: the ref's line, followed by the line of its peeled object, if any.
    records: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl PackedRefs {
    pub const FILE_NAME: &str = "packed-refs";

    pub fn parse(content: &[u8]) -> Self {
        let mut packed = Self::default();
        let mut current_name = None;
        for line in content.lines_with_terminator() {
            if !line.starts_with(b"#") && !line.starts_with(b"^") {
                let fields = line.trim_ascii_end().split_once_str(" ");
                current_name = fields.map(|(_, name)| name);
            }
            match current_name {
                Some(name) => packed
                    .records
                    .entry(name.to_vec())
                    .or_default()
                    .extend(line),
                None => packed.header.extend(line),
            }
        }
        packed
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Returns the hexadecimal object id of the ref `name`.
    pub fn get_object_id(&self, name: &[u8]) -> Option<&[u8]> {
        let (object_id, _) = self.records.get(name)?.split_once_str(" ")?;
        Some(object_id)
    }

    pub fn list_names(&self) -> impl Iterator<Item = &[u8]> {
        self.records.keys().map(Vec::as_slice)
    }

    /// Returns the names of the refs that differ between `self` and `other`, possibly repeated.
    pub fn list_differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a [u8]> {
        self.list_names()
            .chain(other.list_names())
            .filter(|name| self.records.get(*name) != other.records.get(*name))
    }

    /// Removes the ref `name`, and returns whether it was present.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        self.records.remove(name).is_some()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.header.clone();
        for record in self.records.values() {
            bytes.extend(record);
        }
        bytes
    }
}
