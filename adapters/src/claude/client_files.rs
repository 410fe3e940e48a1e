//! Claude Code's own files, such as plans and memory, which its tools reach without the worker.

use std::path::{Path, PathBuf};

use ara_proto::{Code, Error, Result};

use crate::session::normalize_path;

/// No confined command can write to these directories, so none can swap a link after the check.
pub struct ClientFiles {
    config_directory: PathBuf,
    temporary_directory: PathBuf,
    /// The client's names for the working directory and its ancestors. It names a project after
    /// its repository, which may be any of them.
    project_slugs: Vec<String>,
}

impl ClientFiles {
    pub fn locate() -> Result<Self> {
        let get_path = |name| std::env::var_os(name).map(PathBuf::from);
        let config_directory = get_path("CLAUDE_CONFIG_DIR")
            .or_else(|| Some(std::env::home_dir()?.join(".claude")))
            .ok_or_else(|| Error::new(Code::BadSettings, "`HOME` is not set"))?;
        let temporary_root = get_path("CLAUDE_CODE_TMPDIR").unwrap_or_else(|| {
            if cfg!(target_os = "macos") {
                "/tmp".into()
            } else {
                std::env::temp_dir()
            }
        });
        let user_id = rustix::process::getuid().as_raw();
        Ok(Self {
            config_directory,
            temporary_directory: temporary_root.join(format!("claude-{user_id}")),
            project_slugs: std::env::current_dir()?
                .ancestors()
                .map(build_slug)
                .collect(),
        })
    }

    pub fn config_directory(&self) -> &Path {
        &self.config_directory
    }

    /// Returns whether `path` is a plan or a memory.
    pub fn is_writable(&self, path: &Path) -> bool {
        let names = list_names_below(&self.config_directory, path);
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let is_note = match names[..] {
            ["plans" | "agent-memory", _, ..] => true,
            ["projects", slug, "memory", _, ..] => self.is_project(slug),
            _ => false,
        };
        is_note && path.extension().is_some_and(|extension| extension == "md")
    }

    /// Returns whether `path` is writable, part of a skill, or the saved output of a tool.
    pub fn is_readable(&self, path: &Path) -> bool {
        let names = list_names_below(&self.config_directory, path);
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        match names[..] {
            ["skills", ..] | ["plugins", "cache" | "marketplaces", ..] => return true,
            ["projects", slug, _, "tool-results", ..] => return self.is_project(slug),
            _ => {}
        }
        match list_names_below(&self.temporary_directory, path).first() {
            Some(name) => name == "bundled-skills" || self.is_project(name),
            None => self.is_writable(path),
        }
    }

    fn is_project(&self, slug: &str) -> bool {
        self.project_slugs.iter().any(|known| known == slug)
    }
}

fn build_slug(directory: &Path) -> String {
    directory
        .to_string_lossy()
        .replace(|character: char| !character.is_ascii_alphanumeric(), "-")
}

/// Lists the components of `path` below `directory`, or none if it is elsewhere.
fn list_names_below(directory: &Path, path: &Path) -> Vec<String> {
    let path = normalize_path(path);
    let relative = path
        .strip_prefix(directory)
        .ok()
        .or_else(|| path.strip_prefix(directory.canonicalize().ok()?).ok());
    let names = relative.into_iter().flatten();
    names
        .map(|name| name.to_string_lossy().into_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_notes_are_writable_and_the_login_is_not_readable() {
        let files = ClientFiles {
            config_directory: "/h/.claude".into(),
            temporary_directory: "/t/claude-1".into(),
            project_slugs: vec![build_slug("/h/my.app".as_ref())],
        };
        for (path, expected_readable, expected_writable) in [
            ("/h/.claude/plans/a.md", true, true),
            ("/h/.claude/projects/-h-my-app/memory/a.md", true, true),
            (
                "/h/.claude/projects/-h-my-app/id/tool-results/a",
                true,
                false,
            ),
            ("/h/.claude/skills/a/SKILL.md", true, false),
            ("/t/claude-1/-h-my-app/id/tasks/a.output", true, false),
            ("/t/claude-1/-h-other/id/tasks/a.output", false, false),
            ("/h/.claude/projects/-h-other/memory/a.md", false, false),
            ("/h/.claude/plans/../CLAUDE.md", false, false),
            ("/h/.claude/.credentials.json", false, false),
        ] {
            assert_eq!(
                files.is_readable(path.as_ref()),
                expected_readable,
                "{path}"
            );
            assert_eq!(
                files.is_writable(path.as_ref()),
                expected_writable,
                "{path}"
            );
        }
    }
}
