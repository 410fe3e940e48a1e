//! A command's environment: the owner's settings without their credentials, and per-project caches.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use ara_proto::Result;
use ara_proto::command::process::Run;
use ara_proto::hands::Workspace;
use ara_proto::secret::ExposeSecret;
use ara_sandbox::{Policy, UpstreamProxy};
use rustix::fs::{Mode, OFlags};

use super::context::CommandContext;
use super::tool_settings::ToolSettings;
use super::variables::{Variables, contains_url_credentials, is_setting_name};
use super::{isolation, toolchains, unconfined};
use crate::io_context::IoContext;
use crate::machine::Machine;

/// The variables that a pool passes on, besides those that name a toolchain's directory.
const POOL_VARIABLES: [&str; 6] = [
    "PATH",
    "LANG",
    "LC_ALL",
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "RBENV_VERSION",
];
/// Version managers that default to the home directory. A cloud sandbox has a different home.
const VERSION_MANAGER_HOMES: [(&str, &str); 6] = [
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("RBENV_ROOT", ".rbenv"),
    ("VOLTA_HOME", ".volta"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
];

/// No tool may wait for a person.
const NON_INTERACTIVE_VARIABLES: [(&str, &str); 9] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PIP_NO_INPUT", "1"),
    ("npm_config_update_notifier", "false"),
];

/// The variables that locate tools' caches, each with its subdirectory of the project's cache.
const CACHE_VARIABLES: [(&str, &str); 14] = [
    ("XDG_CACHE_HOME", "xdg"),
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("DENO_DIR", "deno"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOCACHE", "go-build"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", "gradle"),
    ("CCACHE_DIR", "ccache"),
    ("HOMEBREW_CACHE", "homebrew"),
    ("CLANG_MODULE_CACHE_PATH", "clang"),
    ("SWIFTPM_MODULECACHE_OVERRIDE", "swift"),
];

pub struct Environment {
    /// The variables that every command inherits.
    pub variables: Variables,
    /// Grants what every command may read: the system and the toolchains.
    pub base_policy: Policy,
    /// `None` if there is no bash that a command may run.
    pub bash: Option<PathBuf>,
    pub upstream_proxy: Option<Arc<UpstreamProxy>>,
    pub cache_directory: PathBuf,
    pub tool_settings: ToolSettings,
    /// `None` in a pool, which has no owner whose crates a command may use.
    owner_cargo_home: Option<PathBuf>,
}

impl Environment {
    pub fn for_owner(workspace: &Workspace) -> Self {
        let home = get_home_directory();
        let mut variables = read_process_variables();
        // launchd and systemd start the agent without a shell, and so without the owner's `PATH`.
        if !variables.contains_key("SHLVL") {
            add_login_variables(&mut variables, workspace);
        }
        remove_paths_in_other_projects(&mut variables, workspace);
        let tool_settings =
            ToolSettings::for_owner(workspace.scratch.join("settings"), &home, &variables);
        // The proxy's URL may contain a password, which the next step withholds from commands.
        let upstream_proxy = Arc::new(UpstreamProxy::from_env(&variables));
        variables.retain(|name, value| is_setting_name(name) && !contains_url_credentials(value));
        let cargo_home = variables
            .get("CARGO_HOME")
            .map_or_else(|| home.join(".cargo"), PathBuf::from);
        let base_policy =
            toolchains::build_base_policy(workspace, &home, Some(&cargo_home), &variables);
        Self {
            bash: toolchains::find_bash(workspace, &base_policy, &variables),
            base_policy,
            variables,
            upstream_proxy: Some(upstream_proxy),
            cache_directory: workspace.scratch.join("caches"),
            tool_settings,
            owner_cargo_home: Some(cargo_home),
        }
    }

    /// A pool shares its host's toolchains with its sandboxes, and nothing else.
    pub fn for_pool(workspace: &Workspace) -> Self {
        let home = get_home_directory();
        let mut variables = read_process_variables();
        variables.retain(|name, _| {
            POOL_VARIABLES.contains(&name.as_str())
                || toolchains::PATH_VARIABLES.contains(&name.as_str())
        });
        for (name, subdirectory) in VERSION_MANAGER_HOMES {
            let directory = home.join(subdirectory);
            if directory.exists() && !variables.contains_key(name) {
                set_path(&mut variables, name, &directory);
            }
        }
        let mut base_policy = toolchains::build_base_policy(workspace, &home, None, &variables);
        isolation::deny_private_files(&mut base_policy, Path::new("/etc"));

        // The cache is the only persistent, writable directory outside the workspace.
        let cache_directory = workspace.scratch.join("caches");
        set_path(&mut variables, "HOME", &cache_directory);
        set_text(&mut variables, "USER", "ara");
        set_text(&mut variables, "GIT_CONFIG_NOSYSTEM", "1");
        Self {
            bash: toolchains::find_bash(workspace, &base_policy, &variables),
            variables,
            base_policy,
            upstream_proxy: None,
            cache_directory,
            tool_settings: ToolSettings::for_pool(workspace.scratch.join("settings")),
            owner_cargo_home: None,
        }
    }

    /// Returns the variables of one command. Later sources override earlier ones: the inherited
    /// variables, Ara's own, the machine's setup, and the command's `env`.
    pub fn build_command_variables(
        &self,
        context: &CommandContext,
        machine: &Machine,
        run: &Run,
    ) -> Result<Variables> {
        fs::create_dir_all(&self.cache_directory).with_path("create", &self.cache_directory)?;
        let mut variables = self.variables.clone();
        set_path(&mut variables, "TMPDIR", &machine.scratch_directory);
        set_path(
            &mut variables,
            "CARGO_HOME",
            &self.prepare_cargo_home(context)?,
        );
        if context.branch.is_some() {
            set_path(&mut variables, "ARA_LIVE", &context.workspace().root);
        }
        for (name, subdirectory) in CACHE_VARIABLES {
            set_path(
                &mut variables,
                name,
                &self.cache_directory.join(subdirectory),
            );
        }
        for (name, path) in self
            .tool_settings
            .refresh_copies(context.workspace(), &self.variables)?
        {
            set_path(&mut variables, name, &path);
        }
        for (name, value) in NON_INTERACTIVE_VARIABLES {
            set_text(&mut variables, name, value);
        }
        set_text(
            &mut variables,
            "TERM",
            if run.tty { "xterm-256color" } else { "dumb" },
        );
        // On macOS, cargo's built-in git needs the Keychain.
        set_text(&mut variables, "CARGO_NET_GIT_FETCH_WITH_CLI", "true");

        if let Some(setup) = machine.get_setup() {
            variables.extend(setup.env.clone());
            for (name, secret) in &setup.secrets {
                set_text(&mut variables, name, secret.expose_secret());
            }
        }
        variables.extend(run.env.clone().unwrap_or_default());
        Ok(variables)
    }

    /// Returns the project's own `CARGO_HOME`, or the owner's until a session can download crates.
    fn prepare_cargo_home(&self, context: &CommandContext) -> Result<PathBuf> {
        let project_home = self.cache_directory.join("cargo");
        let Some(owner_home) = &self.owner_cargo_home else {
            return Ok(project_home);
        };
        let can_get_crates =
            context.caller.has_network_access() || project_home.join("registry/cache").exists();
        if !can_get_crates && owner_home.join("registry").exists() {
            return Ok(owner_home.clone());
        }
        let owner_config = owner_home.join("config.toml");
        if owner_config.exists() && !project_home.join("config.toml").exists() {
            fs::create_dir_all(&project_home).with_path("create", &project_home)?;
            // Commands write here, and could have replaced the directory with a symbolic link.
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            if let Ok(directory) = rustix::fs::open(&project_home, flags, Mode::empty()) {
                let _ = rustix::fs::symlinkat(&owner_config, directory, "config.toml");
            }
        }
        Ok(project_home)
    }
}

fn set_text(variables: &mut Variables, name: &str, value: &str) {
    variables.insert(name.to_owned(), value.to_owned());
}

fn set_path(variables: &mut Variables, name: &str, path: &Path) {
    set_text(variables, name, &path.to_string_lossy());
}

fn get_home_directory() -> PathBuf {
    env::home_dir().unwrap_or_else(|| "/nonexistent".into())
}

/// Returns the worker's own variables, without those that are not UTF-8.
fn read_process_variables() -> Variables {
    env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

fn add_login_variables(variables: &mut Variables, workspace: &Workspace) {
    let Some(shell) = variables.get("SHELL") else {
        return;
    };
    let mut login_variables = match unconfined::read_login_variables(shell, variables, workspace) {
        Ok(login_variables) => login_variables,
        Err(error) => {
            tracing::warn!(%error, "cannot read the login environment from {shell}");
            return;
        }
    };
    // A profile may replace `PATH`, and whoever started the agent may have added to it.
    if let Some(login_path) = login_variables.get_mut("PATH")
        && let Some(inherited_path) = variables.get("PATH")
    {
        *login_path = format!("{login_path}:{inherited_path}");
    }
    variables.extend(login_variables);
}

/// Ara may have been started in a terminal that had another project's virtual environment active.
fn remove_paths_in_other_projects(variables: &mut Variables, workspace: &Workspace) {
    let is_in_other_project = |path: &str| {
        if !path.starts_with('/') {
            return false;
        }
        let resolved = ara_sandbox::resolve_symlinks(Path::new(path));
        workspace
            .other_project_roots
            .iter()
            .any(|root| resolved.starts_with(root))
    };
    for (name, value) in variables.iter_mut() {
        if name.ends_with("PATH") {
            let entries: Vec<_> = value
                .split(':')
                .filter(|path| !is_in_other_project(path))
                .collect();
            *value = entries.join(":");
        }
    }
    variables.retain(|_, value| !is_in_other_project(value));
}
