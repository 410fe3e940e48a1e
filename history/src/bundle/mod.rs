//! Transfer of a session's files and history to another machine.
//!
//! A bundle is a log of *deltas*, each a set of journal rows. An export writes the first delta. A
//! cloud workspace is restored from the bundle, and its [`BundleSync`] appends a delta for each
//! turn. An import merges the turns that a device does not have yet.
//!
//! A delta is split into chunks. Each is a format byte, followed by a [`ChunkBody`] that is encoded
//! with postcard and compressed with zstd.

mod blobs;
mod checkout;
mod chunk;
mod export;
mod export_filter;
mod import;
mod objects;
mod sync;

use ara_proto::bundle::{BundleOperation, Chunk};
use ara_proto::frame::Frame;

use self::blobs::{send_blobs, store_blob_parts};
pub(crate) use self::chunk::ChunkBody;
use self::chunk::TARGET_CHUNK_BYTES;
pub use self::export::ExportOptions;
pub use self::import::ImportOptions;
pub use self::sync::BundleSync;
use crate::error::{BundleDamage, Error, Result};
use crate::file_state::FileState;
use crate::history::History;
use crate::journal::{Journal, Row};

/// The remote storage of one session's bundle.
pub trait BundleStore {
    fn request(&self, request: Frame<BundleOperation>) -> ara_proto::Result<Vec<Frame<Chunk>>>;
}

impl<F> BundleStore for F
where
    F: Fn(Frame<BundleOperation>) -> ara_proto::Result<Vec<Frame<Chunk>>>,
{
    fn request(&self, request: Frame<BundleOperation>) -> ara_proto::Result<Vec<Frame<Chunk>>> {
        self(request)
    }
}

/// The result of applying all complete deltas of a bundle.
pub struct Bundle {
    journal: Journal,
    /// The number of chunks in the log.
    pub log_length: u64,
}

impl Bundle {
    /// Returns whether nothing has been exported to the bundle yet.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.journal.get_creation_time()?.is_none())
    }
}

impl History {
    /// Reads a bundle's log, and stores the blobs that are inlined in it.
    pub fn fetch_bundle(&self, store: &dyn BundleStore) -> Result<Bundle> {
        let journal = Journal::create_temporary()?;
        let log_length = replay_log(self, store, &journal)?;
        Ok(Bundle {
            journal,
            log_length,
        })
    }
}

/// Applies each complete delta to `journal`, as one transaction. Returns the log's length.
fn replay_log(history: &History, store: &dyn BundleStore, journal: &Journal) -> Result<u64> {
    let mut log_length = 0;
    let mut open_delta = None;
    loop {
        let frames = read_log(store, log_length)?;
        if frames.is_empty() {
            return Ok(log_length);
        }
        for frame in frames {
            let chunk = ChunkBody::decode(&frame.body)?;
            if chunk.is_first {
                // Roll back a delta whose sender stopped before its last chunk.
                drop(open_delta.take());
                open_delta = Some(journal.begin()?);
            }
            let delta = open_delta.take().ok_or(BundleDamage::MissingFirstChunk)?;
            journal
                .apply_rows(&chunk.rows)
                .map_err(BundleDamage::undecodable)?;
            store_blob_parts(history, chunk.parts)?;
            if chunk.is_last {
                delta.commit()?;
            } else {
                open_delta = Some(delta);
            }
            log_length += 1;
        }
    }
}

/// Uploads the blobs of `states`, then appends `rows` as one delta to a log of `log_length` chunks.
/// Returns the log's new length.
fn append_delta(
    history: &History,
    store: &dyn BundleStore,
    mut log_length: u64,
    rows: Vec<Row>,
    states: Vec<FileState>,
) -> Result<u64> {
    let blobs = send_blobs(history, store, states)?;
    let mut uses = blobs.referenced_chunks;
    let mut chunk = ChunkBody {
        is_first: true,
        parts: blobs.inline_parts,
        ..ChunkBody::default()
    };
    let mut rows = rows.into_iter();
    loop {
        let mut size = 0;
        while size < TARGET_CHUNK_BYTES
            && let Some(row) = rows.next()
        {
            size += row.estimate_size();
            chunk.rows.push(row);
        }
        chunk.is_last = rows.len() == 0;
        let header = BundleOperation::Append {
            position: log_length,
            uses: std::mem::take(&mut uses),
        };
        let body = chunk.encode()?.into();
        send_request(store, Frame { header, body })?;
        log_length += 1;
        if chunk.is_last {
            return Ok(log_length);
        }
        chunk = ChunkBody::default();
    }
}

/// Returns the next chunks of the log from `position`. Returns none at its end.
fn read_log(store: &dyn BundleStore, position: u64) -> Result<Vec<Frame<Chunk>>> {
    send_request(store, BundleOperation::Read { position }.into())
}

fn send_request(
    store: &dyn BundleStore,
    request: Frame<BundleOperation>,
) -> Result<Vec<Frame<Chunk>>> {
    store.request(request).map_err(Error::Callback)
}
