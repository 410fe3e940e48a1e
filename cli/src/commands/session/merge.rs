//! `ara merge`: the merge that undo uses, on three files.

use std::path::{Path, PathBuf};

use ara_proto::format::pluralize;
use ara_proto::{Code, Error, Result, ResultExt};
use clap::Args;
use serde_json::json;

use crate::context::Context;

#[derive(Args)]
#[command(
    after_help = "As a git merge driver: git config merge.ara.driver 'ara merge %O %A %B %P'"
)]
pub struct Merge {
    /// The version that both started from
    base: PathBuf,
    /// One changed version. The result replaces it
    ours: PathBuf,
    /// The other changed version
    theirs: PathBuf,
    /// The file's real name, whose extension selects the kind of merge. Default: that of OURS
    name: Option<String>,
    /// Print the result, and change no file
    #[arg(long)]
    stdout: bool,
}

impl Merge {
    pub fn run(self, context: &Context) -> Result<()> {
        let base = read_version(&self.base)?;
        let ours = read_version(&self.ours)?;
        let theirs = read_version(&self.theirs)?;
        let name = self.name.unwrap_or_else(|| self.ours.display().to_string());
        let merged = ara_merge::merge_file(&name, &base, &ours, &theirs);
        // Git passes a merge driver temporary copies, and expects conflict markers in OURS.
        let is_git_copy = self
            .ours
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(".merge_file_"));
        if self.stdout {
            context.output.write_raw(std::io::stdout(), &merged.bytes);
        } else if merged.conflicts.is_empty() || is_git_copy {
            ara_device_agent::config_file::rewrite_preserving_mode(&self.ours, &merged.bytes)?;
        }
        if !merged.conflicts.is_empty() {
            let message = format!(
                "{name} has {}",
                pluralize(merged.conflicts.len(), "conflict")
            );
            return Err(Error::new(Code::MergeConflict, message)
                .with_hint(
                    "Make the two versions agree there, or pass `--stdout` to see them marked",
                )
                .with_details(|details| details.conflicts = Some(merged.conflicts)));
        }
        let content = if self.stdout {
            Some(String::from_utf8_lossy_owned(merged.bytes))
        } else {
            None
        };
        context
            .output
            .print_if_json(&json!({"path": name, "conflicts": [], "content": content}));
        Ok(())
    }
}

fn read_version(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_code(Code::NoSuchFile, format!("cannot read {}", path.display()))
}
