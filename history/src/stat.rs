//! Detects changes to a file from its metadata alone.

use rustix::fs::FileType;

use crate::file_state::FileKind;
use crate::time::{NANOS_PER_SECOND, UnixNanos, get_timestamp_granularity};

/// A digest of a file's inode, size, mode, mtime and ctime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StatFingerprint(pub i64);

impl StatFingerprint {
    /// Matches no file, and so forces the next read.
    pub const NONE: Self = Self(0);

    /// The journal stores fingerprints, so this hash must be the same in every release, which the
    /// standard library's hasher is not. The result is odd, and therefore never [`Self::NONE`].
    fn compute(fields: [u64; 5]) -> Self {
        let mut digest = 0_u64;
        for field in fields {
            digest = (digest ^ field)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29);
        }
        Self(digest as i64 | 1)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Stat {
    pub kind: FileKind,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub owner: u32,
    /// The time of the last status change. Unlike `mtime`, a program cannot set it.
    pub ctime: UnixNanos,
    pub mtime: UnixNanos,
    pub fingerprint: StatFingerprint,
}

impl Stat {
    /// Returns `None` for a socket, FIFO or device, which history does not track.
    #[allow(
        clippy::unnecessary_cast,
        reason = "the fields' types differ between platforms"
    )]
    pub fn new(raw: &rustix::fs::Stat) -> Option<Self> {
        let kind = match FileType::from_raw_mode(raw.st_mode) {
            FileType::RegularFile => FileKind::File,
            FileType::Symlink => FileKind::Symlink,
            FileType::Directory => FileKind::Directory,
            _ => return None,
        };
        let to_timestamp =
            |seconds: i64, nanos: i64| seconds.wrapping_mul(NANOS_PER_SECOND).wrapping_add(nanos);
        let ctime = to_timestamp(raw.st_ctime as i64, raw.st_ctime_nsec as i64);
        let mtime = to_timestamp(raw.st_mtime as i64, raw.st_mtime_nsec as i64);
        let mode = raw.st_mode as u32 & 0o7777;
        let size = raw.st_size as u64;
        let inode = raw.st_ino as u64;
        let fingerprint =
            StatFingerprint::compute([inode, size, mode.into(), mtime as u64, ctime as u64]);
        Some(Self {
            kind,
            mode,
            size,
            inode,
            owner: raw.st_uid,
            ctime,
            mtime,
            fingerprint,
        })
    }

    /// Returns whether `other` describes this file unchanged, except for a rename. The fingerprint
    /// cannot show that, because a rename updates the ctime.
    pub fn is_same_file(&self, other: &Self) -> bool {
        self.inode == other.inode
            && self.size == other.size
            && self.mode == other.mode
            && self.mtime == other.mtime
    }

    /// Returns the fingerprint to cache for content that was read after `read_started_at`.
    ///
    /// A file that changed within one timestamp granule of that time can change again without a new
    /// fingerprint, so it gets [`StatFingerprint::NONE`].
    pub fn get_trusted_fingerprint(&self, read_started_at: UnixNanos) -> StatFingerprint {
        if self.ctime < read_started_at - get_timestamp_granularity(self.ctime) {
            self.fingerprint
        } else {
            StatFingerprint::NONE
        }
    }
}
