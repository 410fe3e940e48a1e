//! Live sessions, their operations, and their running shell commands.

use ara_proto::{OperationId, SessionId};

use super::column::{Json, Text};
use super::{EntryId, Journal, Result};
use crate::path::PathSet;
use crate::time::{UnixNanos, now};

/// What the journal knows of an operation that has started.
pub(crate) enum OperationRecord {
    Unfinished,
    /// Holds the response as JSON.
    Succeeded(Vec<u8>),
    /// Holds the error as JSON.
    Failed(Vec<u8>),
}

/// A shell command whose closing scan has not been recorded.
pub(crate) struct CommandRecord {
    pub turn: EntryId,
    pub write_set: PathSet,
}

impl Journal {
    /// Records that `session` is active at `epoch`. Returns `false`, and changes nothing, if a
    /// higher epoch is stored.
    pub fn upsert_session(&self, session: &SessionId, epoch: u64) -> Result<bool> {
        let sql = "INSERT INTO sessions VALUES (?1, ?2, ?3)
                   ON CONFLICT (id) DO UPDATE SET epoch = ?2, seen = ?3 WHERE epoch <= ?2";
        Ok(self.execute(sql, (Text(session), epoch, now()))? > 0)
    }

    pub fn get_session_epoch(&self, session: &SessionId) -> Result<Option<u64>> {
        self.query_value("SELECT epoch FROM sessions WHERE id = ?", [Text(session)])
    }

    pub fn list_sessions_idle_since(&self, time: UnixNanos) -> Result<Vec<SessionId>> {
        let sql = "SELECT id FROM sessions WHERE seen < ?";
        self.query_all(sql, [time], |row| Ok(row.get::<_, Text<_>>(0)?.0))
    }

    pub fn delete_session(&self, session: &SessionId) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE id = ?", [Text(session)])?;
        Ok(())
    }

    /// Records that operation `id` has started. Returns `false` if it had already.
    pub fn insert_operation(&self, id: &OperationId) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO operations (id, at) VALUES (?, ?)";
        Ok(self.execute(sql, (Text(id), now()))? > 0)
    }

    pub fn find_operation(&self, id: &OperationId) -> Result<Option<OperationRecord>> {
        let sql = "SELECT ok, answer FROM operations WHERE id = ?";
        self.query_optional(sql, [Text(id)], |row| {
            let is_ok: Option<bool> = row.get(0)?;
            Ok(match row.get(1)? {
                None => OperationRecord::Unfinished,
                Some(response) if is_ok == Some(true) => OperationRecord::Succeeded(response),
                Some(error) => OperationRecord::Failed(error),
            })
        })
    }

    /// Stores the JSON response or error of operation `id`, replacing any earlier one.
    pub fn put_operation_outcome(
        &self,
        id: &OperationId,
        outcome: Result<&[u8], &[u8]>,
    ) -> Result<()> {
        let (Ok(json) | Err(json)) = outcome;
        let sql = "INSERT INTO operations (id, at, ok, answer) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (id) DO UPDATE SET ok = ?3, answer = ?4";
        self.execute(sql, (Text(id), now(), outcome.is_ok(), json))?;
        Ok(())
    }

    /// Records that `turn` starts a shell command now.
    pub fn put_command(&self, turn: EntryId, write_set: &PathSet) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO commands (entry, started, area) VALUES (?, ?, ?)";
        self.execute(sql, (turn, now(), Json(write_set)))?;
        Ok(())
    }

    /// Returns the running commands, oldest first.
    pub fn list_commands(&self) -> Result<Vec<CommandRecord>> {
        let sql = "SELECT entry, area FROM commands ORDER BY started";
        self.query_all(sql, [], |row| {
            Ok(CommandRecord {
                turn: row.get(0)?,
                write_set: row.get::<_, Json<_>>(1)?.0,
            })
        })
    }

    pub fn delete_command(&self, turn: EntryId) -> Result<()> {
        self.execute("DELETE FROM commands WHERE entry = ?", [turn])?;
        Ok(())
    }
}
