//! The schema's migrations.

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, SqlSafeStr};

use crate::error::{Result, StoreError};

/// The version, description and SQL of each file in `migrations/`.
///
/// The list is written by hand because `sqlx::migrate!` would compile sqlx, tokio and rustls a second time, for the
/// host. A released migration must never be edited: the database stores its checksum.
const MIGRATIONS: &[(i64, &str, &str)] = &[
    (1, "initial", include_str!("../migrations/0001_initial.sql")),
    (
        2,
        "steering_and_spending",
        include_str!("../migrations/0002_steering_and_spending.sql"),
    ),
    (
        3,
        "webhooks",
        include_str!("../migrations/0003_webhooks.sql"),
    ),
];

fn build_migrator() -> Migrator {
    let migrations = MIGRATIONS.iter().map(|&(version, description, sql)| {
        let no_transaction = false;
        Migration::new(
            version,
            description.into(),
            MigrationType::Simple,
            sql.into_sql_str(),
            no_transaction,
        )
    });
    Migrator::with_migrations(migrations.collect())
}

/// Applies the migrations that the database does not have yet.
pub async fn run_migrations(pool: &AnyPool) -> Result<()> {
    match build_migrator().run(pool).await {
        Ok(()) => Ok(()),
        Err(MigrateError::VersionMissing(version)) => Err(StoreError::NewerSchema { version }),
        Err(cause) => Err(StoreError::Migrate(cause)),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;

    use ara_proto::Checksum;

    use super::*;

    #[test]
    fn every_migration_file_is_listed() {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations")).unwrap() {
            let entry = entry.unwrap();
            let name = entry.file_name().into_string().unwrap();
            files.insert(name, Checksum::compute(fs::read(entry.path()).unwrap()));
        }
        let mut listed = BTreeMap::new();
        for migration in build_migrator().iter() {
            let name = format!("{:04}_{}.sql", migration.version, migration.description);
            listed.insert(name, Checksum::compute(migration.sql.as_str()));
        }
        assert_eq!(listed, files);
    }

    #[test]
    fn released_migration_is_unchanged() {
        let (_, _, sql) = MIGRATIONS[0];
        assert_eq!(
            Checksum::compute(sql).to_string(),
            "075602867381ec4790b67b1ed00f4eb613c127fc14dca96b0a23b856cfed1d26"
        );
    }
}
