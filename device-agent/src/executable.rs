//! Locating this executable, and detecting that a file has changed.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ara_proto::{Checksum, Code, Result, ResultExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::PathContext;

/// A file's inode, size, and `ctime` in seconds and nanoseconds. Writing or replacing the file changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileFingerprint(u64, u64, i64, i64);

impl FileFingerprint {
    /// Returns `None` if the metadata of `path` cannot be read.
    pub fn read(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self(
            metadata.ino(),
            metadata.size(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        ))
    }
}

/// Returns a path to this executable that stays valid after an upgrade.
pub fn get_executable_path() -> Result<PathBuf> {
    let path = std::env::current_exe().with_code(Code::Io, "cannot locate this executable")?;
    Ok(find_homebrew_opt_path(&path).unwrap_or(path))
}

/// Maps an executable in `PREFIX/Cellar/ara/VERSION`, which Homebrew deletes on upgrade, to its path through the
/// `PREFIX/opt/ara` link, which Homebrew updates.
fn find_homebrew_opt_path(executable: &Path) -> Option<PathBuf> {
    let formula_directory = executable.ancestors().nth(3)?;
    if !formula_directory.ends_with("Cellar/ara") {
        return None;
    }
    let prefix = formula_directory.ancestors().nth(2)?;
    Some(prefix.join("opt/ara/bin/ara"))
}

/// Computes the SHA-256 checksum of the worker executable at `path`.
pub fn compute_file_checksum(path: &Path) -> Result<Checksum> {
    Ok(hash_file(path).path_context("read the worker", path)?)
}

fn hash_file(path: &Path) -> io::Result<Checksum> {
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut hasher = Sha256::new();
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(Checksum(hasher.finalize().into()));
        }
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn homebrew_cellar_path_maps_to_opt() {
        let path = find_homebrew_opt_path("/opt/homebrew/Cellar/ara/0.1.0/bin/ara".as_ref());
        assert_eq!(path, Some("/opt/homebrew/opt/ara/bin/ara".into()));
    }

    #[test]
    fn other_path_is_not_mapped() {
        assert_eq!(find_homebrew_opt_path("/usr/local/bin/ara".as_ref()), None);
    }
}
