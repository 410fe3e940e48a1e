//! What a confined process may access, independent of the operating system.

mod protected_paths;
mod repository_pattern;
mod system_paths;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::protected_paths::{PartiallyWritableDir, ProtectedPaths};
pub use self::repository_pattern::RepositoryPattern;
use crate::error::Result;
use crate::level::Level;
use crate::upstream::UpstreamProxy;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    None,
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// Allows the servers on the command's [`Loopback`](crate::Loopback), and the listed hosts through its proxy.
    /// Each host is `HOST` or `HOST:PORT`.
    Hosts(Vec<String>),
    /// Allows any host. An isolated sandbox reaches only public hosts, through the proxy.
    Any,
}

impl Default for Network {
    fn default() -> Self {
        Self::Hosts(Vec::new())
    }
}

/// How the writes of a command are logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WriteLogging {
    /// The syscall broker announces each change below `root`. Linux only.
    Broker { root: PathBuf },
    /// Seatbelt reports each change below `root` with `tag`, which must consist of ASCII letters, digits and `-`.
    Reports { root: PathBuf, tag: String },
}

/// The access rules of a command. The default denies everything. No path may contain a symbolic link: see
/// [`resolve_symlinks`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    /// The rule of a path's nearest ancestor applies. No rule repeats the access that it would inherit.
    rules: BTreeMap<PathBuf, Access>,
    /// Paths that stay read-only inside a writable directory, if the [`Level`] supports that.
    pub read_only_paths: Vec<PathBuf>,
    /// Pairs of a directory and a relative path that is read-only at any depth in that directory. Only Seatbelt
    /// enforces these.
    pub read_only_patterns: Vec<(PathBuf, String)>,
    /// The paths that the syscall broker protects by name. Only Linux enforces these.
    pub protected_paths: Option<ProtectedPaths>,
    pub write_logging: Option<WriteLogging>,
    /// Directories whose Unix sockets the command may connect to.
    pub socket_directories: Vec<PathBuf>,
    pub network: Network,
    /// The proxy through which the sandbox's proxy reaches hosts. It is never sent to the launcher, because it
    /// may contain a password.
    #[serde(skip)]
    pub upstream_proxy: Option<Arc<UpstreamProxy>>,
}

impl Policy {
    /// Returns a policy that allows reading the operating system and the programs installed for all users.
    pub fn system() -> Self {
        let mut policy = Self::default();
        for (paths, access) in [
            (system_paths::READABLE_PATHS, Access::Read),
            (system_paths::SECRET_PATHS, Access::None),
        ] {
            for path in paths {
                // A path that file permissions already deny needs no rule.
                if let Ok(path) = Path::new(path).canonicalize()
                    && rustix::fs::access(&path, rustix::fs::Access::READ_OK).is_ok()
                {
                    policy.set_access(&path, access);
                }
            }
        }
        policy
    }

    /// Sets the access of `path` and its descendants, replacing any earlier rules for them.
    pub fn set_access(&mut self, path: &Path, access: Access) {
        self.rules
            .retain(|rule_path, _| !rule_path.starts_with(path));
        if self.get_access(path) != access {
            self.rules.insert(path.to_owned(), access);
        }
    }

    /// Denies `path` with an explicit rule, so that with namespaces its contents appear not to exist.
    pub fn hide_path(&mut self, path: &Path) {
        self.set_access(path, Access::None);
        if self.find_rule(path).is_none() {
            self.rules.insert(path.to_owned(), Access::None);
        }
    }

    pub fn get_access(&self, path: &Path) -> Access {
        self.find_rule(path).unwrap_or(Access::None)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.get_access(path) == Access::Write && !is_within_any(path, &self.read_only_paths)
    }

    /// Returns a predicate that tells whether `level` enforced this policy's name-based protection of a path.
    /// Call this after the command has exited, so that the log of new repositories is complete.
    pub fn build_enforcement_check(&self, level: Level) -> Result<impl Fn(&Path) -> bool> {
        let new_repositories = match &self.protected_paths {
            Some(protected_paths) => protected_paths.read_new_repositories()?,
            None => Vec::new(),
        };
        Ok(move |path: &Path| match level {
            Level::Seatbelt => !self.is_writable(path) || self.matches_read_only_pattern(path),
            Level::Namespaces | Level::Landlock => !is_within_any(path, &new_repositories),
        })
    }

    fn matches_read_only_pattern(&self, path: &Path) -> bool {
        self.read_only_patterns.iter().any(|(directory, suffix)| {
            path.starts_with(directory)
                && path.ancestors().any(|ancestor| ancestor.ends_with(suffix))
        })
    }

    /// Returns the access of the nearest rule at or above `path`.
    pub(crate) fn find_rule(&self, path: &Path) -> Option<Access> {
        path.ancestors()
            .find_map(|ancestor| self.rules.get(ancestor).copied())
    }

    /// Lists the rules, each directory before its descendants.
    pub(crate) fn list_rules(&self) -> impl Iterator<Item = (&Path, Access)> {
        self.rules
            .iter()
            .map(|(path, access)| (path.as_path(), *access))
    }

    /// Lists the writable directories that must not be renamed, because a rename would move a descendant out
    /// from under a stricter rule.
    pub(crate) fn list_pinned_directories(&self) -> impl Iterator<Item = &Path> {
        let restricted_paths = self
            .list_rules()
            .filter(|(_, access)| *access != Access::Write)
            .map(|(path, _)| path)
            .chain(self.read_only_paths.iter().map(PathBuf::as_path));
        restricted_paths.flat_map(|path| {
            path.ancestors()
                .skip(1)
                .take_while(|ancestor| self.is_writable(ancestor))
        })
    }

    /// Returns the directory whose changes the syscall broker logs.
    pub(crate) fn get_logged_root(&self) -> Option<&Path> {
        match &self.write_logging {
            Some(WriteLogging::Broker { root }) => Some(root),
            _ => None,
        }
    }

    /// Returns whether the syscall broker must perform every file modification.
    #[cfg(target_os = "linux")]
    pub(crate) fn needs_file_broker(&self) -> bool {
        self.protected_paths.is_some() || self.get_logged_root().is_some()
    }

    /// Returns whether `socket_directories` contains the root directory.
    pub(crate) fn allows_all_sockets(&self) -> bool {
        self.socket_directories
            .iter()
            .any(|directory| directory.parent().is_none())
    }
}

/// Returns whether `path` is one of `roots` or a descendant of one.
pub fn is_within_any(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

/// Resolves the symbolic links in the longest prefix of `path` that exists.
pub fn resolve_symlinks(path: &Path) -> PathBuf {
    for ancestor in path.ancestors() {
        if let Ok(mut resolved) = ancestor.canonicalize()
            && let Ok(suffix) = path.strip_prefix(ancestor)
        {
            resolved.extend(suffix);
            return resolved;
        }
    }
    path.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_nested_policy() -> Policy {
        let mut policy = Policy::default();
        policy.set_access(Path::new("/home/tools"), Access::Read);
        policy.set_access(Path::new("/home"), Access::Write);
        policy.set_access(Path::new("/home/state/ara"), Access::None);
        policy.set_access(Path::new("/home/state/ara/scratch"), Access::Write);
        policy
    }

    #[test]
    fn nearest_rule_applies() {
        let policy = build_nested_policy();
        for (path, expected) in [
            ("/etc", Access::None),
            ("/home/state/ara/key", Access::None),
            ("/home/state/arabic", Access::Write),
            ("/home/state/ara/scratch/x", Access::Write),
        ] {
            assert_eq!(policy.get_access(Path::new(path)), expected, "{path}");
        }
    }

    #[test]
    fn later_rule_replaces_the_rules_below_it() {
        let access = build_nested_policy().get_access(Path::new("/home/tools/x"));
        assert_eq!(access, Access::Write);
    }

    #[test]
    fn ancestors_of_a_stricter_rule_are_pinned() {
        let policy = build_nested_policy();
        let pinned: Vec<_> = policy.list_pinned_directories().collect();
        assert_eq!(pinned, ["/home/state", "/home"].map(Path::new));
    }
}
