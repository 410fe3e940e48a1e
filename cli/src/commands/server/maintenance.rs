//! `ara server backup`, `restore`, `login` and `rotate-key`, which use the database directly.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use ara_control_plane::Maintenance;
use ara_device_agent::{ProcessLock, Role};
use ara_proto::format::pluralize;
use ara_proto::{Code, Error, Result, ResultExt};
use clap::Subcommand;

use super::bootstrap_login;
use crate::context::Context;

#[derive(Subcommand)]
pub enum MaintenanceCommand {
    /// Write one consistent copy of the database, while the Hub runs or not. The Hub's key is not in it
    Backup {
        /// `-` is standard output
        file: PathBuf,
    },
    /// Fill an empty database from a backup. Tokens and devices are held until an admin has reviewed them
    Restore {
        /// `-` is standard input
        file: PathBuf,
    },
    /// Sign this home in as the first active admin again, directly through the database
    Login,
    /// Encrypt the database's secrets with a new key, while the Hub is stopped. The key file keeps the old one for backups
    RotateKey,
}

impl MaintenanceCommand {
    pub async fn run(&self, context: &Context, database_url: &str, key_file: &Path) -> Result<()> {
        let database = Maintenance::open(database_url).await?;
        let message = match self {
            Self::Backup { file } if file == "-" => {
                let mut writer = BufWriter::new(std::io::stdout());
                database.write_backup(&mut writer).await?;
                return Ok(writer.flush()?);
            }
            Self::Backup { file } => write_backup_file(&database, file).await?,
            Self::Restore { file } => restore_backup(context, &database, file).await?,
            Self::Login => sign_in_as_admin(context, &database).await?,
            Self::RotateKey => rotate_key(context, &database, key_file).await?,
        };
        context.output.print_message(&message);
        Ok(())
    }
}

// Each function below returns the message for the admin.

async fn write_backup_file(database: &Maintenance, path: &Path) -> Result<String> {
    if has_non_backup_content(path) {
        let message = format!(
            "{} is not a backup, so it is not overwritten",
            path.display()
        );
        return Err(Error::new(Code::AlreadyExists, message));
    }
    let error_context = format!("cannot write {}", path.display());
    let path = std::path::absolute(path)?;
    let temporary_file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))
        .with_code(Code::Io, &error_context)?;
    let mut writer = BufWriter::new(temporary_file.as_file());
    database.write_backup(&mut writer).await?;
    writer.flush()?;
    drop(writer);
    temporary_file.as_file().sync_all()?;
    temporary_file
        .persist(&path)
        .with_code(Code::Io, error_context)?;
    Ok(format!(
        "Wrote {}. Keep a copy of the Hub's key apart from it: secrets need both.",
        path.display()
    ))
}

/// Returns whether `path` has content that is not JSON Lines, such as the Hub's key or database.
fn has_non_backup_content(path: &Path) -> bool {
    let mut first_byte = [0];
    let result = File::open(path).and_then(|mut file| file.read_exact(&mut first_byte));
    result.is_ok() && first_byte != *b"{"
}

async fn restore_backup(context: &Context, database: &Maintenance, path: &Path) -> Result<String> {
    let _server_lock = ProcessLock::acquire(&context.home, Role::Server)?;
    let backup: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path).with_code(Code::Io, format!("cannot read {}", path.display()))?)
    };
    database.restore_backup(BufReader::new(backup)).await?;
    sign_in_as_admin(context, database).await?;
    let message = "Restored. Put the Hub's key back and start `ara server`. Then review \
        `ara token list` and `ara device list`, and release them with `ara token restore` and \
        `ara device approve`. Users, roles, policy, workers and secrets are as they were at the \
        backup.";
    Ok(message.to_owned())
}

async fn sign_in_as_admin(context: &Context, database: &Maintenance) -> Result<String> {
    let token = database.create_admin_token().await?;
    let message = if bootstrap_login::replace_token(&context.home, token)? {
        "This home is signed in as the first active admin."
    } else {
        "This home will be signed in as the first active admin when `ara server` starts in it."
    };
    Ok(message.to_owned())
}

async fn rotate_key(context: &Context, database: &Maintenance, key_file: &Path) -> Result<String> {
    let undecryptable_count = database.rotate_key(key_file).await?;
    if undecryptable_count > 0 {
        let values = pluralize(undecryptable_count, "value");
        context.output.eprint(format!(
            "No key in the file decrypts {values}, which stay as they were."
        ));
    }
    Ok(format!(
        "The new key is the first line of {}. Back the file up, and give it to every replica. \
         Delete its other lines once no backup needs them.",
        key_file.display()
    ))
}
