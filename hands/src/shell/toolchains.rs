//! What a command may read outside its project: the system, and the owner's toolchains.

use std::env;
use std::path::{Path, PathBuf};

use ara_proto::hands::Workspace;
use ara_sandbox::{Access, Policy};

use super::unconfined::{is_executable_file, is_trusted_path};
use super::variables::Variables;

/// Where installers put toolchains, below the home directory. None of these holds credentials.
const HOME_TOOLCHAIN_PATHS: &[&str] = &[
    ".rustup",
    ".pyenv",
    ".rbenv",
    ".nvm",
    ".fnm",
    ".volta",
    ".asdf",
    ".bun",
    ".deno/bin",
    ".sdkman",
    ".swiftly",
    ".local/lib",
    ".local/pipx",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/pnpm",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".tool-versions",
    ".CFUserTextEncoding",
    "Library/Developer/Toolchains",
    "Library/Python",
    "Library/pnpm",
];
/// The owner's git files, below the home directory.
const HOME_GIT_PATHS: [&str; 4] = [
    ".config/git/ignore",
    ".config/git/attributes",
    ".gitignore_global",
    ".gitignore",
];
/// Everything but `credentials.toml`.
const CARGO_HOME_PATHS: [&str; 6] = ["bin", "registry", "git", "config.toml", "config", "env"];
/// The siblings of a `bin` directory that its programs load.
const BIN_SIBLINGS: [&str; 5] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/// The variables whose value is the path of a toolchain or of certificates.
pub const PATH_VARIABLES: &[&str] = &[
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "NVM_DIR",
    "VOLTA_HOME",
    "JAVA_HOME",
    "GOROOT",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "ANDROID_HOME",
    "DOTNET_ROOT",
    "DEVELOPER_DIR",
    "SDKROOT",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
];

/// With `owner_cargo_home`, the owner's crates and git files are readable too.
pub fn build_base_policy(
    workspace: &Workspace,
    home: &Path,
    owner_cargo_home: Option<&Path>,
    variables: &Variables,
) -> Policy {
    let mut paths: Vec<_> = HOME_TOOLCHAIN_PATHS
        .iter()
        .map(|name| home.join(name))
        .collect();
    if let Some(cargo_home) = owner_cargo_home {
        paths.extend(CARGO_HOME_PATHS.map(|name| cargo_home.join(name)));
        paths.extend(HOME_GIT_PATHS.map(|name| home.join(name)));
    }
    paths.extend(
        PATH_VARIABLES
            .iter()
            .filter_map(|name| variables.get(*name))
            .map(PathBuf::from),
    );
    if let Some(search_path) = variables.get("PATH") {
        for directory in env::split_paths(search_path) {
            paths.extend(list_bin_siblings(&directory));
            paths.extend(find_go_root(&directory.join("go"), workspace));
            paths.push(directory);
        }
    }

    let resolved_home = ara_sandbox::resolve_symlinks(home);
    let mut policy = Policy::system();
    for path in paths {
        let Some(resolved) = resolve_toolchain_path(&path, workspace) else {
            continue;
        };
        // A careless `PATH` must not expose the whole home directory.
        if resolved_home.starts_with(&resolved) || policy.get_access(&resolved) != Access::None {
            continue;
        }
        policy.set_access(&resolved, Access::Read);
        for project in &workspace.other_project_roots {
            if project.starts_with(&resolved) {
                policy.set_access(project, Access::None);
            }
        }
    }
    policy
}

/// Returns the first bash on `PATH`, or else in `/bin`, that `policy` can read and that no command
/// can replace.
pub fn find_bash(workspace: &Workspace, policy: &Policy, variables: &Variables) -> Option<PathBuf> {
    let search_path = variables.get("PATH").map_or("", String::as_str);
    let directories = env::split_paths(search_path).chain([PathBuf::from("/bin")]);
    directories
        .map(|directory| directory.join("bash"))
        .find(|path| {
            is_executable_file(path)
                && is_trusted_path(path, workspace)
                && policy.get_access(&ara_sandbox::resolve_symlinks(path)) != Access::None
        })
}

/// Returns `None` if `path` does not exist, or if a command could have redirected it: a project's
/// `.venv/lib` could be a symbolic link to anywhere.
fn resolve_toolchain_path(path: &Path, workspace: &Workspace) -> Option<PathBuf> {
    if !path.is_absolute() {
        return None;
    }
    let resolved = path.canonicalize().ok()?;
    if resolved.starts_with(&workspace.root) || is_trusted_path(path, workspace) {
        return Some(resolved);
    }
    None
}

fn list_bin_siblings(directory: &Path) -> Vec<PathBuf> {
    let mut siblings = Vec::new();
    if directory.ends_with("bin")
        && let Some(prefix) = directory.parent()
    {
        siblings.extend(BIN_SIBLINGS.map(|name| prefix.join(name)));
        // A repository that happens to be named `lib` is not part of a toolchain.
        siblings.retain(|sibling| !sibling.join(".git").exists());
    }
    siblings
}

/// Go locates its compiler and library from its resolved executable, which may be in the home
/// directory.
fn find_go_root(executable: &Path, workspace: &Workspace) -> Option<PathBuf> {
    let root = executable
        .canonicalize()
        .ok()?
        .ancestors()
        .nth(2)?
        .to_owned();
    if root.join("pkg/tool").is_dir() && is_trusted_path(executable, workspace) {
        return Some(root);
    }
    None
}
