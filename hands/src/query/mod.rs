//! Queries, which read without changing anything.

mod ignore_rules;
mod list;
mod read;
mod scanner;
mod search;
mod selection;

use std::time::Duration;

use ara_proto::command::{Query, file, history, process};
use ara_proto::{BranchId, Code, Result, limits};
use serde::Serialize;

use self::read::{FileRange, FileReader};
pub use self::scanner::BackgroundScanner;
use crate::caller::Caller;
use crate::equivalent_path::find_equivalent_path;
use crate::operations::OperationRegistry;
use crate::process::ProcessTable;
use crate::project::Project;
use crate::redact::{Redact, SceneJson};
use crate::response::{mask_secrets, serialize_response};
use crate::scene;
use crate::secrets::SecretStore;

/// How long `history.list` waits for the scan of a huge project. The next call shows the rest.
const LIST_SCAN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResponseFormat {
    Json,
    /// For `file.read` and `process.read`: a line of JSON, then the content's bytes. Escaping and
    /// unescaping megabytes takes longer than transferring them.
    Raw,
}

pub struct QueryHandler<'a> {
    pub project: &'a Project,
    pub secrets: &'a SecretStore,
    pub operations: &'a OperationRegistry,
    pub processes: &'a ProcessTable,
    pub scanner: &'a BackgroundScanner,
    pub caller: &'a Caller,
    pub branch: Option<&'a BranchId>,
}

impl QueryHandler<'_> {
    /// Returns the serialized result of `query`.
    pub fn run_query(&self, query: Query, format: ResponseFormat) -> Result<Vec<u8>> {
        let history = &self.project.history;
        if let Some(branch) = self.branch {
            history.check_branch(self.caller.session(), branch)?;
        }
        if let Query::FileRead(file::Read { path, .. })
        | Query::FileSearch(file::Search {
            path: Some(path), ..
        }) = &query
            && self.project.credentials.include_file(path)
        {
            self.project.credentials.refresh(self.secrets);
        }
        match query {
            Query::FileRead(args) => self.read_file(&args, format),
            Query::FileList(args) => {
                self.serialize(list::list_files(self.project, self.branch, &args)?)
            }
            Query::FileSearch(args) => {
                let mask = self.secrets.get_mask();
                self.serialize(search::search_files(
                    self.project,
                    self.branch,
                    &mask,
                    &args,
                )?)
            }
            Query::ProcessRead(args) => self.read_process(&args, format),
            Query::ProcessList(_) => self.serialize(self.processes.list(self.caller.session())),
            Query::TurnWait(args) => self.wait_for_turn(&args),
            Query::SceneGet(args) => {
                let file = self
                    .project
                    .read_scene(self.branch, args.document.as_deref())?;
                self.serialize(SceneJson(scene::get_scene(&file.path, &file.bytes)?))
            }
            Query::EntityGet(args) => {
                let file = self
                    .project
                    .read_scene(self.branch, args.document.as_deref())?;
                self.serialize(SceneJson(scene::get_entity(
                    &file.path,
                    &file.bytes,
                    &args.entity,
                )?))
            }
            Query::HistoryList(args) => self.list_transactions(&args),
            Query::HistoryShow(args) => {
                self.serialize(history.show_transaction(&args, &self.secrets.build_detector())?)
            }
            Query::HistoryScan(args) => {
                self.serialize(self.scanner.scan(limits::clamp_wait(args.wait))?)
            }
        }
    }

    fn read_file(&self, args: &file::Read, format: ResponseFormat) -> Result<Vec<u8>> {
        let range = match self.read_range(args, &args.path, format) {
            Err(error) if error.code == Code::NoSuchFile => {
                let path =
                    find_equivalent_path(self.project, self.branch, &args.path).ok_or(error)?;
                let mut range = self.read_range(args, &path, format)?;
                range.metadata.path = Some(path);
                range
            }
            result => result?,
        };
        match format {
            ResponseFormat::Json => self.serialize(range.into_result(args)),
            ResponseFormat::Raw => self.serialize_raw(range.metadata, &range.bytes),
        }
    }

    fn read_range(
        &self,
        args: &file::Read,
        path: &str,
        format: ResponseFormat,
    ) -> Result<FileRange> {
        let mut reader = FileReader {
            project: self.project,
            caller: self.caller,
            branch: self.branch,
            args,
            path,
            decoded_text: None,
        };
        // A raw response is a copy of the file.
        if format == ResponseFormat::Json {
            reader.decode_utf16()?;
        }
        reader.read_range(&self.secrets.get_mask())
    }

    fn read_process(&self, args: &process::Read, format: ResponseFormat) -> Result<Vec<u8>> {
        let process = self.processes.find(self.caller.session(), &args.process)?;
        let mut output = process.read_output(args)?;
        if format == ResponseFormat::Json {
            return self.serialize(output);
        }
        let stdout = mask_secrets(self.secrets, std::mem::take(&mut output.stdout));
        self.serialize_raw(output, stdout.as_bytes())
    }

    fn wait_for_turn(&self, args: &history::WaitForTurn) -> Result<Vec<u8>> {
        let session = self.caller.session();
        let Some(operation) = self.operations.find_turn(session, &args.checkpoint) else {
            return self
                .project
                .history
                .get_turn_outcome(session, &args.checkpoint)?;
        };
        let timeout = limits::clamp_wait(args.wait);
        Ok(operation
            .wait_for_response(Some(timeout), self.secrets)?
            .into())
    }

    fn list_transactions(&self, args: &history::List) -> Result<Vec<u8>> {
        // The list must work on a full disk, since an undo that frees space starts from it.
        if args.scan
            && let Err(error) = self.scanner.scan(LIST_SCAN_TIMEOUT)
            && error.code != Code::DiskLow
        {
            return Err(error);
        }
        self.serialize(self.project.history.list_transactions(args)?)
    }

    fn serialize(&self, result: impl Serialize + Redact) -> Result<Vec<u8>> {
        serialize_response(self.secrets, result)
    }

    fn serialize_raw(&self, metadata: impl Serialize + Redact, content: &[u8]) -> Result<Vec<u8>> {
        let mut response = self.serialize(metadata)?;
        response.push(b'\n');
        response.extend_from_slice(content);
        Ok(response)
    }
}
