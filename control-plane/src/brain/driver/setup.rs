//! Gathering what the model is told about its session and the project's instruction files.

use ara_proto::Result;
use ara_proto::command::file::{self, ListResult, ReadResult};
use ara_proto::method::SessionCall;
use ara_proto::method::run::Model;
use ara_proto::method::work::Overview;
use ara_store::Session;

use super::Driver;
use super::requests::ToolRequest;
use super::tool_calls::get_max_result_bytes;
use crate::brain::instructions::{self, INSTRUCTION_FILE_NAMES, InstructionFile, SessionFacts};
use crate::brain::tools::{ProjectFeatures, list_tool_definitions};
use crate::brain::transcript::{Entry, Message, SessionSetup, ToolResult};

const MAX_INSTRUCTION_FILES: usize = 200;

impl Driver {
    /// Stores the session's system prompt and tools, unless an earlier run has.
    pub(super) async fn set_up_session(&mut self, model: &Model) -> Result<()> {
        if self.transcript.get_setup().is_some() {
            return Ok(());
        }
        let max_bytes = get_max_result_bytes(model);
        let config = self.read_text("ara.toml", max_bytes).await?;
        let task_names = instructions::parse_task_names(&config.unwrap_or_default());
        let open = SessionCall::parse("session.open", serde_json::json!({}));
        let overview: Option<Overview> = self.fetch(ToolRequest::new(open)).await?;
        let features = ProjectFeatures {
            has_tasks: !task_names.is_empty(),
            has_scenes: overview.is_some_and(|overview| !overview.documents.is_empty()),
        };
        let instruction_paths = self.list_nested_instruction_paths().await?;
        let session = self.get_live_session().await?;

        if self.transcript.get_instructions().is_none() {
            let project = self
                .dependencies
                .projects
                .get_session_project(&session)
                .await?;
            let facts = SessionFacts {
                now: self.dependencies.clock.now(),
                platform: self.get_platform(&session).await?,
                project_name: project.name,
                root: (!session.targets_cloud()).then_some(project.path),
                git_head: self.read_text(".git/HEAD", max_bytes).await?,
                scopes: session.granted.clone(),
                task_names,
                files: self
                    .read_instruction_files(
                        INSTRUCTION_FILE_NAMES.map(str::to_owned).into(),
                        max_bytes,
                    )
                    .await?,
                nested_paths: instruction_paths.clone(),
            };
            let text = instructions::build_system_prompt(&facts);
            self.append_entry(Entry::Instructions { text }).await?;
        }
        let setup = SessionSetup {
            tools: list_tool_definitions(&session.granted, features),
            scopes: session.granted.clone(),
            instruction_paths,
        };
        self.append_entry(Entry::Setup(setup)).await
    }

    /// Adds to `result` the instruction files that apply to the path in `request`, unless the
    /// conversation already has them.
    pub(super) async fn attach_nested_instructions(
        &mut self,
        request: &ToolRequest,
        result: &mut ToolResult,
        max_bytes: usize,
    ) -> Result<()> {
        let arguments = match &request.call {
            Ok(SessionCall::Query(query)) => &query.args,
            Ok(SessionCall::Apply(apply)) if let [command] = &apply.commands[..] => &command.args,
            _ => return Ok(()),
        };
        let (Some(setup), Some(path)) = (
            self.transcript.get_setup(),
            arguments["path"].as_str().or(arguments["cwd"].as_str()),
        ) else {
            return Ok(());
        };
        let mut paths = instructions::select_applicable_paths(&setup.instruction_paths, path);
        for message in self.transcript.list_messages() {
            if let Message::ToolResult(earlier) = message {
                paths.retain(|path| !earlier.instruction_paths.contains(path));
            }
        }
        for file in self
            .read_instruction_files(paths.clone(), max_bytes / 2)
            .await?
        {
            // The model may be reading that very file.
            if file.path != path {
                result.output += &file.format_section();
            }
        }
        result.instruction_paths = paths;
        Ok(())
    }

    async fn read_instruction_files(
        &mut self,
        paths: Vec<String>,
        max_bytes: usize,
    ) -> Result<Vec<InstructionFile>> {
        let mut files = Vec::new();
        for path in paths {
            if let Some(text) = self.read_text(&path, max_bytes).await? {
                files.push(InstructionFile { path, text });
            }
        }
        Ok(instructions::remove_redundant_files(files))
    }

    async fn list_nested_instruction_paths(&mut self) -> Result<Vec<String>> {
        let list = file::List {
            glob: Some(format!("{{{}}}", INSTRUCTION_FILE_NAMES.join(","))),
            limit: Some(MAX_INSTRUCTION_FILES),
            ..file::List::default()
        };
        let listing: Option<ListResult> = self.fetch(ToolRequest::for_query(list)).await?;
        let paths = listing
            .into_iter()
            .flat_map(|listing| listing.files)
            .map(|entry| entry.path);
        Ok(paths.filter(|path| path.contains('/')).collect())
    }

    /// Returns the start of the text file at `path`, or `None` if the session cannot read one there.
    async fn read_text(&mut self, path: &str, max_bytes: usize) -> Result<Option<String>> {
        let read = file::Read {
            path: path.to_owned(),
            limit: Some(max_bytes as u64),
            ..file::Read::default()
        };
        let file: ReadResult = self
            .fetch(ToolRequest::for_query(read))
            .await?
            .unwrap_or_default();
        let suffix = if file.truncated {
            "\n[the file continues]"
        } else {
            ""
        };
        Ok(file
            .content
            .map(|content| format!("{}{suffix}", content.trim_start_matches('\u{feff}'))))
    }

    async fn get_platform(&self, session: &Session) -> Result<Option<String>> {
        let machine_device = session.machine.as_ref().map(|machine| &machine.device);
        let Some(device_id) = machine_device.or(session.get_device_id()) else {
            return Ok(None);
        };
        let device = self.dependencies.store.get_device(device_id).await?;
        Ok(device
            .and_then(|device| device.worker)
            .map(|worker| worker.identity.platform))
    }
}
