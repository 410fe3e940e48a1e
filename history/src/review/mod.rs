//! Turns journal records into what users review: diffs, patches, transaction summaries and
//! overwrite notices. Everything here is a function of the journal and the blob store.

mod dependencies;
mod header;
mod net;
mod outline;
mod overlap;
mod page;
mod patch;
mod summary;
mod written;

pub(crate) use self::dependencies::summarize_dependencies;
pub(crate) use self::net::{
    NetChange, expand_reftable_changes, sum_edits, sum_entry, sum_path_changes,
};
pub(crate) use self::outline::build_outline;
pub(crate) use self::overlap::OverlapCache;
pub(crate) use self::page::{Page, parse_cursor};
pub(crate) use self::patch::PatchWriter;
pub use self::patch::SecretDetector;
pub(crate) use self::summary::{get_timestamp, list_unrecorded_paths, summarize_transaction};
