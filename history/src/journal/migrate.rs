//! The journal's schema versions.

use rusqlite::Connection;

use super::Result;

/// The script at index `n` upgrades a journal from version `n`. Never edit a released script.
const MIGRATIONS: [&str; 4] = [
    include_str!("schema.sql"),
    include_str!("schema_v2.sql"),
    include_str!("schema_linked_worktree.sql"),
    include_str!("schema_write_log.sql"),
];

pub(super) const SCHEMA_VERSION: usize = MIGRATIONS.len();

/// Upgrades a journal from `version` to [`SCHEMA_VERSION`], within the caller's transaction.
pub(super) fn migrate_schema(connection: &Connection, version: usize) -> Result<()> {
    for script in MIGRATIONS.iter().skip(version) {
        connection.execute_batch(script)?;
    }
    connection.execute_batch(&format!("PRAGMA user_version = {SCHEMA_VERSION}"))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::exclusion::ExclusionReason;
    use crate::journal::{Journal, TreeId};

    const VERSION_1_REASONS: [(&str, ExclusionReason); 6] = [
        ("a cache", ExclusionReason::Cache),
        ("excluded by the settings", ExclusionReason::Configured),
        ("a large ignored folder", ExclusionReason::LargeDirectory),
        ("too large", ExclusionReason::LargeFile),
        ("not readable", ExclusionReason::Unreadable),
        ("nested too deeply", ExclusionReason::TooDeep),
    ];

    fn create_version_1_journal(directory: &Path) {
        let connection = Connection::open(directory.join("journal.db")).unwrap();
        connection.execute_batch(MIGRATIONS[0]).unwrap();
        connection.execute_batch("PRAGMA user_version = 1").unwrap();
        for (index, (phrase, _)) in VERSION_1_REASONS.into_iter().enumerate() {
            let path = index.to_string().into_bytes();
            let sql = "INSERT INTO left_out VALUES (0, ?, ?)";
            connection.execute(sql, (path, phrase)).unwrap();
        }
    }

    fn read_reasons(directory: &Path) -> Vec<ExclusionReason> {
        let journal = Journal::open(directory).unwrap();
        let exclusions = journal.list_exclusions(TreeId::LIVE).unwrap();
        exclusions.into_values().collect()
    }

    #[test]
    fn version_1_exclusion_phrases_migrate_to_codes() {
        let directory = tempfile::tempdir().unwrap();
        create_version_1_journal(directory.path());
        let expected = VERSION_1_REASONS.map(|(_, reason)| reason);
        assert_eq!(read_reasons(directory.path()), expected);
    }

    #[test]
    fn migration_stores_the_current_version() {
        let directory = tempfile::tempdir().unwrap();
        create_version_1_journal(directory.path());
        drop(Journal::open(directory.path()).unwrap());

        let connection = Connection::open(directory.path().join("journal.db")).unwrap();
        let version: usize = connection
            .query_row("PRAGMA user_version", [], |row| row.get(0))
            .unwrap();
        assert_eq!(version, SCHEMA_VERSION);
    }
}
