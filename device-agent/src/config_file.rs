//! Ara's configuration files: versioned TOML, replaced atomically, and readable only by their owner.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ara_proto::{Code, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::PathContext;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
enum ConfigFileError {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    /// Holds only the parser's message, because its full error quotes the line, which may contain a key.
    #[error("{message}")]
    Parse {
        path: PathBuf,
        line: usize,
        message: String,
    },
    #[error("{} has format {format}, and this release supports at most {FORMAT_VERSION}", path.display())]
    NewerFormat { path: PathBuf, format: u32 },
    #[error("cannot serialize the settings")]
    Serialize(#[source] toml::ser::Error),
}

impl From<ConfigFileError> for Error {
    fn from(error: ConfigFileError) -> Self {
        match &error {
            ConfigFileError::Read { .. } => Self::from_error(Code::BadSettings, &error),
            ConfigFileError::Parse { path, line, .. } => {
                Self::from_error(Code::BadSettings, &error).at(format!("{}:{line}", path.display()))
            }
            ConfigFileError::NewerFormat { .. } => Self::from_error(Code::NewerFormat, &error),
            ConfigFileError::Serialize(_) => Self::from_error(Code::Internal, &error),
        }
    }
}

/// Reads the file at `path`. Returns `None` if it does not exist.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read_to_string(path) {
        Ok(text) => parse(&text, path).map(Some),
        Err(source) if source.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(ConfigFileError::Read {
            path: path.to_owned(),
            source,
        }
        .into()),
    }
}

/// Parses `text`. `path` is used only in errors.
pub(crate) fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }

    let to_parse_error = |error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let newline_count = text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count();
        ConfigFileError::Parse {
            path: path.to_owned(),
            line: newline_count + 1,
            message: error.message().to_owned(),
        }
    };
    let Header { format } = toml::from_str(text).map_err(to_parse_error)?;
    if format > FORMAT_VERSION {
        return Err(ConfigFileError::NewerFormat {
            path: path.to_owned(),
            format,
        }
        .into());
    }
    Ok(toml::from_str(text).map_err(to_parse_error)?)
}

pub(crate) fn serialize(value: &impl Serialize) -> Result<String> {
    let body = toml::to_string(value).map_err(ConfigFileError::Serialize)?;
    Ok(format!("format = {FORMAT_VERSION}\n{body}"))
}

pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, serialize(value)?.as_bytes())
}

/// Replaces the file at `path` with one of mode 0600. After a crash, it has either the old or the new content.
pub fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    let write_and_rename = || {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    Ok(write_and_rename().path_context("write", path)?)
}

/// Atomically replaces another program's file, and restores its mode. If `path` is a symbolic link, replaces its
/// target.
pub fn rewrite_preserving_mode(path: &Path, content: &[u8]) -> Result<()> {
    let real_path = path.canonicalize().path_context("resolve", path)?;
    let metadata = real_path.metadata().path_context("stat", &real_path)?;
    write_atomically(&real_path, content)?;
    fs::set_permissions(&real_path, metadata.permissions())
        .path_context("set the mode of", &real_path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_table(text: &str) -> Result<toml::Table> {
        parse(text, Path::new("key.toml"))
    }

    #[test]
    fn newer_format_is_rejected() {
        assert_eq!(
            parse_table("format = 2").unwrap_err().code,
            Code::NewerFormat
        );
    }

    #[test]
    fn syntax_error_locates_the_line_without_quoting_it() {
        let error = parse_table("format = 1\nkey = \"SECRET").unwrap_err();
        assert_eq!(error.code, Code::BadSettings);
        assert_eq!(error.location.as_ref().unwrap().to_string(), "key.toml:2");
        assert!(!error.to_string().contains("SECRET"), "{error}");
    }
}
