//! Which sessions have run turns, recorded outside the journal. After a damaged journal has been
//! set aside, this tells a session that lost its history from one that never had any.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ara_proto::SessionId;

use crate::disk::PathContext;
use crate::error::Result;

/// Each directory has one empty file per session.
const CURRENT_DIRECTORY: &str = "sessions";
const LOST_DIRECTORY: &str = "lost-sessions";

pub(crate) struct SessionMarkers {
    history_directory: PathBuf,
}

impl SessionMarkers {
    pub fn new(history_directory: &Path) -> Self {
        Self {
            history_directory: history_directory.to_owned(),
        }
    }

    pub fn insert(&self, session: &SessionId) -> Result<()> {
        self.create_marker(CURRENT_DIRECTORY, session)
    }

    pub fn is_history_lost(&self, session: &SessionId) -> bool {
        let directory = self.history_directory.join(LOST_DIRECTORY);
        directory.join(session.to_string()).exists()
    }

    /// Records the history of every session that `previous` knows as lost.
    pub fn mark_lost(&self, previous: &Self) -> Result<()> {
        for (session, _) in previous.list_markers() {
            self.create_marker(LOST_DIRECTORY, &session)?;
        }
        Ok(())
    }

    /// Deletes the markers that are older than `max_age`, except those of live sessions.
    pub fn delete_expired(
        &self,
        max_age: Duration,
        is_live: impl Fn(&SessionId) -> Result<bool>,
    ) -> Result<()> {
        for (session, path) in self.list_markers() {
            if let Ok(modified) = path.metadata().and_then(|metadata| metadata.modified())
                && modified.elapsed().is_ok_and(|age| age > max_age)
                && !is_live(&session)?
            {
                fs::remove_file(&path).with_path(path.display())?;
            }
        }
        Ok(())
    }

    fn create_marker(&self, directory_name: &str, session: &SessionId) -> Result<()> {
        let directory = self.history_directory.join(directory_name);
        let path = directory.join(session.to_string());
        if !path.exists() {
            fs::create_dir_all(&directory).with_path(directory.display())?;
            fs::write(&path, "").with_path(path.display())?;
        }
        Ok(())
    }

    fn list_markers(&self) -> Vec<(SessionId, PathBuf)> {
        let mut markers = Vec::new();
        for name in [CURRENT_DIRECTORY, LOST_DIRECTORY] {
            let Ok(entries) = fs::read_dir(self.history_directory.join(name)) else {
                continue;
            };
            for entry in entries.flatten() {
                if let Ok(session) = entry.file_name().to_string_lossy().parse() {
                    markers.push((session, entry.path()));
                }
            }
        }
        markers
    }
}
