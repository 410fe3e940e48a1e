//! Structured commands: the `file.*` and scene commands, which name the files that they change.
//!
//! They write to history's staging area, so nothing reaches the disk until a whole batch succeeds.

mod diagnostics;
mod error;
mod files;
mod hunks;
mod masked_lines;
mod patch;
mod patch_block;
mod recount;
mod text;

use ara_history::{RelPath, StagingArea};
use ara_proto::Result;
use ara_proto::command::{CommandResult, file, scene as scene_args};
use ara_proto::secret::Mask;

use self::error::EditError;
use crate::permissions::WritePermissions;
use crate::scene::{self, SceneCommand};

/// A command that [`Editor`] runs.
#[derive(Clone, Copy)]
pub enum EditCommand<'a> {
    Write(&'a file::Write),
    Replace(&'a file::Edit),
    Patch(&'a file::Patch),
    Move(&'a file::Move),
    Delete(&'a file::Delete),
    CreateScene(&'a scene_args::Create),
    Scene(SceneCommand<'a>),
}

impl<'a> EditCommand<'a> {
    /// Returns the path argument that must name an existing file.
    pub fn get_existing_path(self) -> Option<&'a str> {
        match self {
            Self::Replace(args) => Some(&args.path),
            Self::Patch(args) => args.list_paths().next(),
            Self::Move(args) => Some(&args.from),
            Self::Delete(args) => Some(&args.path),
            Self::Write(_) | Self::CreateScene(_) | Self::Scene(_) => None,
        }
    }

    /// Returns whether the command edits the main scene, which has to be looked up.
    pub fn targets_main_scene(self) -> bool {
        matches!(self, Self::Scene(command) if command.get_document().is_none())
    }
}

/// Runs one batch of structured commands.
pub struct Editor<'a> {
    pub permissions: &'a WritePermissions<'a>,
    pub mask: &'a Mask,
    /// The `main_scene` of `ara.toml`.
    pub configured_main_scene: Option<&'a str>,
    /// The project's scenes. Only needed if a command of the batch targets the main scene.
    pub scenes: Vec<String>,
}

impl Editor<'_> {
    /// Stages the changes of `command`. `name` is the command's name, for permission errors.
    pub fn run_command(
        &mut self,
        staging: &mut StagingArea,
        name: &str,
        command: EditCommand,
    ) -> Result<CommandResult> {
        Ok(match command {
            EditCommand::Write(args) => files::write_file(staging, args, self.mask)?.into(),
            EditCommand::Replace(args) => {
                let path = resolve_writable(self.permissions, staging, &args.path, name)?;
                files::replace_text(staging, &path, args, self.mask)?.into()
            }
            EditCommand::Patch(args) if patch_block::is_patch_block(&args.diff) => {
                patch_block::apply_patch_block(self.permissions, self.mask, staging, &args.diff)?
                    .into()
            }
            EditCommand::Patch(args) => {
                patch::apply_patch(self.permissions, self.mask, staging, &args.diff)?.into()
            }
            EditCommand::Move(args) => files::move_path(staging, args)?.into(),
            EditCommand::Delete(args) => files::delete_path(staging, args)?.into(),
            EditCommand::CreateScene(args) => self.create_scene(staging, &args.path)?.into(),
            EditCommand::Scene(command) => self.edit_scene(staging, name, command)?,
        })
    }

    fn create_scene(
        &mut self,
        staging: &mut StagingArea,
        path: &str,
    ) -> Result<scene_args::CreateResult> {
        if !path.ends_with(".scene") {
            return Err(EditError::NotAScenePath(path.to_owned()).into());
        }
        let path = staging.resolve_path(path)?;
        let (bytes, result) = scene::create_scene();
        files::create_file(staging, &path, bytes)?;
        self.scenes.push(path.to_string());
        Ok(result)
    }

    fn edit_scene(
        &self,
        staging: &mut StagingArea,
        name: &str,
        command: SceneCommand,
    ) -> Result<CommandResult> {
        let document = match command.get_document() {
            Some(document) => document,
            None => scene::require_main_scene(self.configured_main_scene, &self.scenes)?,
        };
        let path = resolve_writable(self.permissions, staging, document, name)?;
        let old_bytes = staging.read_file(&path)?;
        let (new_bytes, result) = scene::apply_command(&path.to_string(), &old_bytes, command)?;
        staging.write_file(&path, new_bytes)?;
        Ok(result)
    }
}

/// Resolves `path` and checks that the caller may write it. The check precedes any read, because an
/// error about a file's content quotes that content.
fn resolve_writable(
    permissions: &WritePermissions,
    staging: &mut StagingArea,
    path: &str,
    command_name: &str,
) -> Result<RelPath> {
    let path = staging.resolve_path(path)?;
    permissions.check_write(&path, command_name)?;
    Ok(path)
}
