//! The choice of a Hub's database.

use std::path::PathBuf;

use ara_device_agent::Home;
use ara_proto::{Code, Error, Result};
use url::Url;

/// Returns the URL of the home's SQLite file. Fails if the Hub last ran on another database, since
/// a backup of the stale file would appear to succeed.
pub fn get_default_url(home: &Home) -> Result<String> {
    let sqlite_url = build_sqlite_url(home)?;
    if get_external_marker_path(home)?.exists() {
        let message = "this home's Hub last ran on another database than its own";
        return Err(Error::new(Code::BadSettings, message).with_hint(format!(
            "Set ARA_DATABASE_URL or `--database` as the Hub has it. The home's own is {sqlite_url}"
        )));
    }
    Ok(sqlite_url)
}

/// Records whether `url` is an external database. The URL is not stored: it may hold a password.
pub fn record_use(home: &Home, url: &str) -> Result<()> {
    let marker_path = get_external_marker_path(home)?;
    let is_external = url != build_sqlite_url(home)?;
    if is_external && !marker_path.exists() {
        std::fs::write(marker_path, "")?;
    } else if !is_external && marker_path.exists() {
        std::fs::remove_file(marker_path)?;
    }
    Ok(())
}

fn get_external_marker_path(home: &Home) -> Result<PathBuf> {
    Ok(home.create_directory("hub")?.join("database-elsewhere"))
}

fn build_sqlite_url(home: &Home) -> Result<String> {
    let url = Url::from_file_path(home.create_directory("hub")?.join("hub.db"))
        .map_err(|()| Error::new(Code::BadSettings, "ARA_HOME must be an absolute path"))?;
    Ok(format!("sqlite:{}", url.path()))
}
