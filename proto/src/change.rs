//! A transaction's changes to files, in the form that people and agents review.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::{
    Author, Code, Hint, ParseError, Reference, SessionId, Target, Timestamp, TransactionId,
    is_default,
};

/// The number of transactions in a workspace.
pub type Revision = u64;

string_enum! {
    pub enum ChangeKind { Added, Modified, Deleted, Renamed }

    pub enum TransactionKind { Turn, External, Rollback, Revert, Undo, Redo, Merge }
}

response_types! {
    #[derive(PartialEq)]
    pub struct Change {
        pub path: String,
        pub kind: ChangeKind,
        /// Whether the change happened while a command ran, and a person may have made it.
        pub unsure: bool,
        /// The previous path of a renamed file.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub from: Option<String>,
        /// A unified diff, with git's headers.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub diff: Option<String>,
        /// For scenes and JSON.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fields: Option<Vec<FieldChange>>,
        /// For scenes: the names of the entities that `fields` refers to, by id.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub names: BTreeMap<String, String>,
        /// `diff` or `fields` is truncated or omitted, to keep the response small. `session.diff` with `path` has more.
        #[serde(default, skip_serializing_if = "is_default")]
        pub truncated: bool,
    }

    #[derive(PartialEq)]
    pub struct FieldChange {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub entity: Option<String>,
        /// A JSON pointer: within the entity if there is one, or else within the document.
        pub pointer: String,
        /// Null if the field is new.
        pub old: Value,
        /// Null if the field was removed.
        pub new: Value,
    }

    /// One page of changes.
    #[derive(Default)]
    pub struct Changes {
        pub changes: Vec<Change>,
        /// Present if there is more: pass it as `cursor`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cursor: Option<String>,
        /// How many changes there are on all pages.
        pub total: usize,
        /// Paths outside history, caches aside, that commands may have changed. No diff shows that, and no undo reaches it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub unrecorded: Vec<String>,
        /// The session's branches that have changes of their own. Pass one as `branch` to see those.
        #[serde(default, skip_serializing_if = "is_default")]
        pub unsubmitted: Vec<crate::BranchId>,
    }

    pub struct Transaction {
        pub id: TransactionId,
        pub revision: Revision,
        pub kind: TransactionKind,
        pub author: Author,
        pub session: Option<SessionId>,
        pub why: Option<String>,
        #[schemars(with = "crate::schema::DateTime")]
        pub at: Timestamp,
        /// The first few paths that it changed.
        pub paths: Vec<String>,
        /// How many paths it changed.
        pub changed: usize,
        pub undone: bool,
    }

    /// A location at which the two sides of a merge disagree. Listed under `details.conflicts` of ARA1502 and ARA1701.
    #[derive(PartialEq)]
    pub struct Conflict {
        pub path: String,
        /// `lines 3-5`, or a JSON pointer. Absent if the whole file conflicts.
        #[serde(rename = "at")]
        pub location: Option<ConflictLocation>,
        /// Who made the other change, if history knows.
        pub author: Option<Author>,
        /// The transaction that made it, if it has been recorded.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub transaction: Option<TransactionId>,
        pub base: Value,
        pub ours: Value,
        pub theirs: Value,
    }

    /// An effect that no undo can reverse.
    #[derive(PartialEq)]
    pub struct IrreversibleEffect {
        /// A path or a command.
        pub what: String,
        pub reason: String,
    }

    /// A change that an undo did not reverse.
    #[derive(PartialEq)]
    pub struct SkippedChange {
        /// A path or a command.
        pub what: String,
        pub reason: String,
        /// Whether `what` is a path that `undoUnsure` could have named.
        #[serde(default, skip_serializing_if = "is_default")]
        pub unsure: bool,
    }

    /// Tells two authors that one overwrote the other's work.
    pub struct Notice {
        pub code: Code,
        pub message: String,
        pub target: Target,
        /// The author who overwrote.
        pub by: Author,
        /// The author of the overwritten change or claim.
        pub over: Author,
        pub transaction: Option<TransactionId>,
        /// The lines or the value that were replaced.
        pub overwritten: Value,
        pub fix: String,
    }
}

impl From<IrreversibleEffect> for SkippedChange {
    fn from(IrreversibleEffect { what, reason }: IrreversibleEffect) -> Self {
        Self {
            what,
            reason,
            unsure: false,
        }
    }
}

impl Change {
    /// Returns the targets that this change modified, as precisely as they are known.
    pub fn get_targets(&self) -> Vec<Target> {
        let fields = self.fields.as_deref().unwrap_or_default();
        let mut targets: Vec<_> = fields
            .iter()
            .map(|field| field.get_target(&self.path))
            .collect();
        targets.dedup();
        if targets.is_empty() {
            targets.extend(self.from.as_deref().map(Target::file));
            targets.push(Target::file(&self.path));
        }
        targets
    }
}

impl FieldChange {
    fn get_target(&self, path: &str) -> Target {
        let Some(entity) = &self.entity else {
            return Target::file(path);
        };
        // `name` and `parent` count as components, so that they overlap no claim on a real one.
        let mut segments = self.pointer.split('/').skip(1);
        let component = match segments.next() {
            Some("components") => segments.next(),
            first_segment => first_segment,
        };
        Target::entity(Some(path), entity, component)
    }
}

impl Notice {
    /// Returns the advice for a value that `transaction` overwrote.
    pub fn build_revert_hint(transaction: &TransactionId) -> Hint {
        hint![
            "Restore the earlier value with ",
            Reference::Revert(transaction.clone())
        ]
    }

    /// Returns `fix` as data, for a front end that spells references in its own way.
    pub fn build_hint(&self) -> Hint {
        match &self.transaction {
            Some(transaction) if !self.overwritten.is_null() => {
                Self::build_revert_hint(transaction)
            }
            _ => self.fix.as_str().into(),
        }
    }
}

/// The part of a file that conflicts. Its text form is part of the API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConflictLocation {
    /// An inclusive range of lines, counted from 1.
    Lines { first: usize, last: usize },
    /// A JSON pointer.
    Pointer(String),
    /// The file's permission bits.
    Mode,
    /// The order of the keys in the JSON object at this pointer.
    KeyOrder(String),
    /// The entry for this path in git's index.
    IndexEntry(String),
}

const MODE_TEXT: &str = "its mode";
const KEY_ORDER_PREFIX: &str = "the order of the keys in ";
const INDEX_ENTRY_PREFIX: &str = "the entry for `";

impl fmt::Display for ConflictLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lines { first, last } if last > first => write!(f, "lines {first}-{last}"),
            Self::Lines { first, .. } => write!(f, "line {first}"),
            Self::Pointer(pointer) => f.write_str(pointer),
            Self::Mode => f.write_str(MODE_TEXT),
            Self::KeyOrder(pointer) => write!(f, "{KEY_ORDER_PREFIX}{pointer}"),
            Self::IndexEntry(path) => write!(f, "{INDEX_ENTRY_PREFIX}{path}`"),
        }
    }
}

impl FromStr for ConflictLocation {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text == MODE_TEXT {
            return Ok(Self::Mode);
        }
        if let Some(pointer) = text.strip_prefix(KEY_ORDER_PREFIX) {
            return Ok(Self::KeyOrder(pointer.to_owned()));
        }
        if let Some(quoted_path) = text.strip_prefix(INDEX_ENTRY_PREFIX) {
            return Ok(Self::IndexEntry(quoted_path.trim_suffix('`').to_owned()));
        }
        let Some(("line" | "lines", range)) = text.split_once(' ') else {
            return Ok(Self::Pointer(text.to_owned()));
        };
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.parse(), last.parse()) {
            (Ok(first), Ok(last)) => Ok(Self::Lines { first, last }),
            _ => Err(ParseError::malformed(format!(
                "`{text:.80}` is not a range of lines"
            ))),
        }
    }
}

serialize_as_string!(ConflictLocation, { "type": "string" });
