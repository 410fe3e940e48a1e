//! Descriptions of a command or query for presence, claims and the audit log.

use super::{Command, Query, file, process, scene};
use crate::Target;
use crate::format::pluralize;
use crate::secret::Mask;

const MAX_SUMMARY_CHARS: usize = 200;

impl Command {
    /// Returns the targets that the arguments name. A shell command names none.
    pub fn get_targets(&self) -> Vec<Target> {
        let build_target = |document: &Option<String>, entity: &str, component: Option<&str>| {
            vec![Target::entity(document.as_deref(), entity, component)]
        };
        match self {
            Self::FileWrite(file::Write { path, .. })
            | Self::FileEdit(file::Edit { path, .. })
            | Self::FileDelete(file::Delete { path })
            | Self::SceneCreate(scene::Create { path }) => vec![Target::file(path)],
            Self::FileMove(args) => vec![Target::file(&args.from), Target::file(&args.to)],
            Self::FilePatch(args) => args.list_paths().map(Target::file).collect(),
            Self::EntitySet(args) => {
                build_target(&args.document, &args.entity, args.component.as_deref())
            }
            Self::EntityRename(args) => build_target(&args.document, &args.entity, None),
            Self::EntityReparent(args) => build_target(&args.document, &args.entity, None),
            Self::EntityDelete(args) => build_target(&args.document, &args.entity, None),
            Self::ComponentAdd(args) => {
                build_target(&args.document, &args.entity, Some(&args.component))
            }
            Self::ComponentRemove(args) => {
                build_target(&args.document, &args.entity, Some(&args.component))
            }
            Self::EntityCreate(_)
            | Self::ShellRun(_)
            | Self::TaskRun(_)
            | Self::ProcessWrite(_)
            | Self::ProcessKill(_) => Vec::new(),
        }
    }

    /// Formats the command as one short line, such as `entity.create "Test"`.
    pub fn format_summary(&self, mask: &Mask) -> String {
        // Mask before truncating, since a truncated secret would no longer match.
        let subject = mask.mask_text(self.get_subject());
        let mut lines = subject
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        let first_line = lines.next().unwrap_or_default();
        let mut summary = format!("{} \"{first_line:.MAX_SUMMARY_CHARS$}", self.name());
        if first_line.chars().count() > MAX_SUMMARY_CHARS {
            summary.push('…');
        }
        summary.push('"');
        let remaining_line_count = lines.count();
        if remaining_line_count > 0 {
            summary += &format!(" and {}", pluralize(remaining_line_count, "more line"));
        }
        summary
    }

    /// Returns the argument that best identifies the command.
    fn get_subject(&self) -> String {
        match self {
            Self::ShellRun(args) => args.command.clone(),
            Self::TaskRun(process::Task { name, .. })
            | Self::EntityCreate(scene::CreateEntity { name, .. }) => name.clone(),
            Self::ProcessWrite(process::Write { process, .. })
            | Self::ProcessKill(process::Kill { process }) => process.to_string(),
            _ => match self.get_targets().first() {
                Some(target) => target.to_string().trim_prefix('#').to_owned(),
                None => String::new(),
            },
        }
    }
}

impl Query {
    /// Returns the target that the query reads, if it reads exactly one.
    pub fn get_target(&self) -> Option<Target> {
        match self {
            Self::FileRead(args) => Some(Target::file(&args.path)),
            Self::SceneGet(args) => args.document.as_deref().map(Target::file),
            Self::EntityGet(args) => {
                Some(Target::entity(args.document.as_deref(), &args.entity, None))
            }
            _ => None,
        }
    }
}
