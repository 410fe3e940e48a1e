//! Reports what the sandbox denied a command, and what would allow it.
//!
//! The kernel reports a denial only to the command. So paths are parsed from the command's error
//! messages, and then checked against the policy.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use ara_git::find_enclosing_work_tree;
use ara_history::{ExcludedPath, ExclusionReason, RelPath};
use ara_proto::command::process::{Denial, ProcessResult, Run};
use ara_proto::{Code, Error, Scope};
use ara_sandbox::{Access, Network, Policy, resolve_symlinks};

use super::context::CommandContext;
use crate::permissions::check_not_internal;

pub const MAX_DENIALS: usize = 10;

const ACCESS_ERRORS: [&str; 4] = [
    "permission denied",
    "read-only file system",
    "operation not permitted",
    "resource busy",
];
const NETWORK_ERRORS: [&str; 9] = [
    "network is unreachable",
    "could not resolve host",
    "failure in name resolution",
    "nodename nor servname",
    "connection refused",
    "couldn't connect to server",
    "enetunreach",
    "econnrefused",
    "eai_again",
];

/// Builds a denial that no scope would lift.
fn build_denial(resource: impl Display, fix: impl Into<String>) -> Denial {
    Denial {
        what: resource.to_string(),
        scope: None,
        fix: fix.into(),
    }
}

/// Builds a denial whose fix is `lead_in`, followed by the advice to request `scope`. Each front
/// end may append how to do that.
fn build_scope_denial(resource: impl Display, scope: Scope, lead_in: &str) -> Denial {
    Denial {
        what: resource.to_string(),
        fix: format!("{lead_in} request the `{scope}` scope"),
        scope: Some(scope),
    }
}

/// Describes a change to `path` that was rolled back because of `error`.
pub fn describe_restored_path(path: &RelPath, error: &Error) -> Denial {
    match &error.details.scope {
        Some(scope) => build_scope_denial(
            path,
            scope.clone(),
            "The change was rolled back. To make it,",
        ),
        None => build_denial(path, format!("The change was rolled back. {}", error.hint)),
    }
}

/// Describes a write to `path` that was denied because history excludes it for `reason`.
pub fn describe_excluded_path(path: impl Display, reason: ExclusionReason) -> Denial {
    let fix = if reason.is_size_limit() {
        "This is too large for history to store, so nothing could restore it. Ask the owner to \
         list its directory under `exclude` in `ara.toml`, and then name it in `writes`"
    } else {
        "History excludes this, so nothing could restore it. Unless it is build output, ask the \
         owner first. Then name it in `writes`, beside `.` for the rest of the project"
    };
    build_denial(path, fix)
}

/// Describes the writes that were denied because saving their old content failed with `error`.
pub fn describe_unsaved_write(error: &Error) -> Denial {
    let fix = format!(
        "History could not save its old content: {}. {}",
        error.message, error.hint
    );
    build_denial("a write to the project", fix)
}

/// A command that has run, and the policy that confined it.
pub struct DenialAnalyzer<'a> {
    pub context: &'a CommandContext<'a>,
    pub run: &'a Run,
    pub policy: &'a Policy,
    pub excluded_paths: &'a [ExcludedPath],
    /// The directory of the live files or of the branch.
    pub root: &'a Path,
    pub working_directory: &'a Path,
}

impl DenialAnalyzer<'_> {
    /// `denied_hosts` are the hosts that the sandbox's proxy rejected.
    pub fn find_denials(
        &self,
        result: &ProcessResult,
        denied_hosts: BTreeSet<String>,
    ) -> Vec<Denial> {
        let mut denials = Vec::new();
        for host in denied_hosts {
            denials.push(build_scope_denial(
                host.clone(),
                Scope::NetHost(host),
                "To reach this host,",
            ));
        }
        let has_failed = result.exit_code.is_some_and(|code| code != 0);
        // Some tools print errors to standard output, which is only worth parsing after a failure.
        let stdout = if has_failed {
            result.stdout.as_str()
        } else {
            ""
        };
        let mut has_network_error = false;
        for line in result.stderr.lines().chain(stdout.lines()) {
            let lowercase_line = line.to_ascii_lowercase();
            has_network_error |= NETWORK_ERRORS
                .iter()
                .any(|message| lowercase_line.contains(message));
            let denial = self
                .diagnose_tool_message(&lowercase_line, has_failed)
                .or_else(|| self.diagnose_path(extract_denied_path(line)?));
            if let Some(denial) = denial
                && !denials.contains(&denial)
            {
                denials.push(denial);
            }
            if denials.len() >= MAX_DENIALS {
                break;
            }
        }
        if has_network_error
            && has_failed
            && denials.is_empty()
            && self.policy.network != Network::Any
        {
            denials.push(self.describe_network_denial());
        }
        denials
    }

    fn has_scope(&self, scope: &Scope) -> bool {
        self.context.caller.scopes.allows(scope)
    }

    fn describe_network_denial(&self) -> Denial {
        let mut lead_in =
            "A server of this session's own must be running with `background: true`. ".to_owned();
        if self.context.caller.has_network_access() {
            lead_in += "A granted host is reachable only through `$HTTP_PROXY`, which some \
                programs must be told to use. ";
        }
        lead_in += "For any other host, request `net:HOST`. For all hosts,";
        build_scope_denial("the network", Scope::Net, &lead_in)
    }

    /// Recognizes the messages that name no path.
    fn diagnose_tool_message(&self, lowercase_line: &str, has_failed: bool) -> Option<Denial> {
        if lowercase_line.contains("sandbox_apply") {
            let fix = "Sandboxes do not nest: turn the tool's own off, as with \
                `swift build --disable-sandbox`";
            return Some(build_denial("sandbox-exec", fix));
        }
        if has_failed && lowercase_line.contains("coresimulatorservice") {
            let missing = [Scope::OutsideProject, Scope::Net]
                .into_iter()
                .find(|scope| !self.has_scope(scope))?;
            let lead_in = "A simulator runs programs outside the sandbox, which needs both \
                `fs:outside-project` and `net`, so";
            return Some(build_scope_denial("the simulators", missing, lead_in));
        }
        let is_live_tree =
            self.context.branch.is_none() && !self.context.project.is_cloud_sandbox();
        if lowercase_line.contains("not a git repository")
            && is_live_tree
            && !self.has_scope(&Scope::OutsideProject)
        {
            let git_directory = find_enclosing_work_tree(self.root)?.join(".git");
            let lead_in = "The project is a subdirectory of this repository, so do not run \
                `git init`. Have the owner register the whole repository, or";
            return Some(build_scope_denial(
                git_directory.display(),
                Scope::OutsideProject,
                lead_in,
            ));
        }
        None
    }

    /// Returns `None` if it was not the sandbox that denied `reported_path`.
    fn diagnose_path(&self, reported_path: &str) -> Option<Denial> {
        let path = self.resolve_reported_path(reported_path);
        let relative_path = path.strip_prefix(self.root).ok();
        let protected_paths = self.policy.protected_paths.as_ref();
        let is_protected =
            || protected_paths.is_some_and(|protected| protected.protects(&path, false));
        if !self.policy.is_writable(&path) || is_protected() {
            return Some(match relative_path {
                Some(relative_path) => {
                    self.describe_project_path(relative_path, self.policy.get_access(&path))
                }
                None => self.describe_outside_path(&path),
            });
        }
        // A writable path in a read-only directory cannot be removed or replaced.
        if self.policy.is_writable(path.parent()?) {
            return None;
        }
        let fix = "To remove or replace this, name its directory in `writes` too";
        Some(build_denial(relative_path?.display(), fix))
    }

    /// Resolves symbolic links, unless that would tell a cloud sandbox the targets of links that
    /// belong to the host or to another sandbox.
    fn resolve_reported_path(&self, reported_path: &str) -> PathBuf {
        let path = self.working_directory.join(reported_path);
        let resolved = resolve_symlinks(&path);
        if self.context.project.is_cloud_sandbox() && !resolved.starts_with(self.root) {
            return path;
        }
        resolved
    }

    fn describe_outside_path(&self, path: &Path) -> Denial {
        let workspace = self.context.workspace();
        let is_always_denied =
            self.context.project.is_cloud_sandbox() || check_not_internal(workspace, path).is_err();
        if !is_always_denied && self.context.branch.is_some() && path.starts_with(&workspace.root) {
            return build_denial(
                path.display(),
                "This is in the live files. In a branch, use a relative path",
            );
        }
        if is_always_denied || path.starts_with("/proc") || self.has_scope(&Scope::OutsideProject) {
            return build_denial(path.display(), "No scope allows this");
        }
        let work_tree = find_enclosing_work_tree(&workspace.root);
        let lead_in = if work_tree.is_some_and(|work_tree| path.starts_with(work_tree)) {
            "This is elsewhere in the repository that contains the project. \
             Have the owner register the whole repository, or"
        } else {
            "Use $TMPDIR for scratch files. For anything else,"
        };
        build_scope_denial(path.display(), Scope::OutsideProject, lead_in)
    }

    fn describe_project_path(&self, path: &Path, access: Access) -> Denial {
        let name = path.display().to_string();
        if self.context.caller.is_agent() && path.ends_with(".git") && access == Access::Write {
            let fix = "An agent cannot create or move a `.git` here, as a worktree or submodule \
                needs. Use `session.branch`, or ask the project's owner";
            return build_denial(name, fix);
        }
        // Tools often write `FILE` by way of `FILE.lock`.
        let is_protected = |path: &Path| {
            self.context
                .permissions
                .is_protected_from_caller(path, || true)
        };
        if is_protected(path) || is_protected(&path.with_extension("")) {
            return build_denial(name, Code::ProtectedPath.default_hint().to_string());
        }
        let required_scope = self.context.config.classify_path(&name);
        if !self.has_scope(&required_scope) {
            return build_scope_denial(name, required_scope, "To change this path,");
        }
        if access == Access::Write {
            let mut exclusions = self.excluded_paths.iter();
            let exclusion = exclusions.find(|excluded| path.starts_with(excluded.path.as_path()));
            let reason = exclusion.map_or(ExclusionReason::Configured, |excluded| excluded.reason);
            return describe_excluded_path(name, reason);
        }
        if self.run.writes.is_none()
            && let Some(missing) = Scope::EDITS
                .into_iter()
                .find(|scope| !self.has_scope(scope))
        {
            let lead_in =
                "A command without `writes` needs all three edit scopes. Name this in `writes`, or";
            return build_scope_denial(name, missing, lead_in);
        }
        build_denial(name, "Name it, or its directory, in `writes`")
    }
}

/// If `line` reports an access error, returns its path: the last quoted text, or else the words
/// before the error.
fn extract_denied_path(line: &str) -> Option<&str> {
    let lowercase_line = line.to_ascii_lowercase();
    let error_offset = ACCESS_ERRORS
        .iter()
        .find_map(|message| lowercase_line.find(message))?;
    let last_quoted = line
        .split(['\'', '"', '`', '‘', '’'])
        .skip(1)
        .step_by(2)
        .last();
    let path = last_quoted.or_else(|| extract_trailing_path(&line[..error_offset]))?;
    // A trailing bracket is the end of a prefix such as `[Errno 13]`.
    if path.is_empty() || path.ends_with(']') {
        return None;
    }
    Some(path)
}

/// An absolute path may contain spaces. Any other path is taken to be the last word.
fn extract_trailing_path(text: &str) -> Option<&str> {
    let last_clause = text.trim_end_matches([':', ' ']).rsplit(": ").next()?;
    match last_clause.find(" /") {
        Some(space) => Some(&last_clause[space + 1..]),
        None => last_clause.rsplit(' ').next(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_extracted_from_the_errors_of_common_tools() {
        for (line, expected) in [
            (
                "sh: 1: cannot create /etc/a b: Read-only file system",
                "/etc/a b",
            ),
            ("sh: 1: cannot create ../x: Permission denied", "../x"),
            ("cat: /home/me/key: Permission denied", "/home/me/key"),
            ("touch: cannot touch 'x y': Read-only file system", "x y"),
            ("PermissionError: [Errno 13] Permission denied: '/x'", "/x"),
            ("Error: EROFS: read-only file system, open '/x'", "/x"),
            (
                "Error: EBUSY: resource busy or locked, rmdir 'dist'",
                "dist",
            ),
            ("/bin/sh: /x: Operation not permitted", "/x"),
        ] {
            assert_eq!(extract_denied_path(line), Some(expected), "{line}");
        }
    }
}
