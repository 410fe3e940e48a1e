//! `ara project`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ara_device_agent::{Device, Settings};
use ara_proto::device::missing_root_error;
use ara_proto::method::fleet::{
    AddProject, ListProjects, ProjectSetup, RemoveProject, SetUpProject,
};
use ara_proto::{Code, Error, Result, Scopes};
use clap::Subcommand;

use crate::context::Context;
use crate::environment::read_secret_variable;
use crate::output::{YELLOW, escape_control, escape_line, format_diagnostic, format_table};
use crate::params::read_text;

#[derive(Subcommand)]
pub enum Project {
    /// Let sessions work in a directory of this device, or in the cloud on a git repository
    Add {
        #[arg(default_value = ".", value_name = "DIR|URL")]
        dir: PathBuf,
        /// Default: the name of the directory or repository
        #[arg(long)]
        name: Option<String>,
        /// A repository's branch, tag or commit. Default: its default branch
        #[arg(long = "ref", value_name = "REF")]
        reference: Option<String>,
        /// The variable that holds a private repository's token. It is sent to the Hub, which encrypts it
        #[arg(long, value_name = "VAR")]
        token_env: Option<String>,
    },
    /// List your projects; without a Hub or a login, this device's
    List,
    /// Update a project whose directory you have moved or renamed. Its history, sessions and secrets stay
    Move {
        /// Its name
        name: String,
        /// Where it is now
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// End a project's sessions and stop serving it. Its files and its history stay
    Remove {
        /// Its name or directory
        name: String,
    },
    /// Set a project's damaged history aside and start a new one. Its files stay, and its earlier turns can no longer be undone
    ResetHistory,
    /// Show or change the environment and the script that a project's machines start with
    Setup {
        /// Set a variable for commands. Use `ara secret` for anything secret
        #[arg(long, value_name = "NAME=VALUE")]
        env: Vec<String>,
        /// Remove a variable
        #[arg(long, value_name = "NAME")]
        unset: Vec<String>,
        /// A shell script, or `@FILE`, to run confined before a machine's first command. Empty removes it
        #[arg(long, value_name = "TEXT|@FILE")]
        script: Option<String>,
    },
}

/// Updates the owner's settings, which apply at once, and reports them to the Hub. If the Hub is
/// unreachable, the agent reports them when it next connects.
pub async fn update_settings<T>(
    context: &Context,
    update: impl FnOnce(&mut Settings) -> Result<T>,
) -> Result<T> {
    let result = Settings::update(&context.home, update)?;
    match Device::report_settings(&context.home).await {
        Ok(_) => {}
        Err(error) if error.code == Code::DeviceRevoked => return Err(error),
        Err(error) => {
            let hint = "Nothing: the agent reports the change when it connects";
            context.output.print_warning(&error.with_hint(hint));
        }
    }
    Ok(result)
}

/// Formats a warning for each project whose directory no longer exists.
pub fn format_missing_root_warnings(settings: &Settings) -> String {
    let mut text = String::new();
    for project in &settings.projects {
        if let Ok(false) = std::fs::exists(&project.path) {
            let error = missing_root_error(&project.path).at(format!("project `{}`", project.name));
            text += &format_diagnostic(YELLOW, "warning", &error);
            text.push('\n');
        }
    }
    text
}

impl Project {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add {
                dir,
                name,
                reference,
                token_env,
            } => {
                let name = name.or_else(|| context.options.project.clone());
                let url = dir.to_string_lossy().into_owned();
                let is_url = !dir.exists() && url.contains(':');
                if !is_url && reference.is_none() && token_env.is_none() {
                    return add_directory(context, &dir, name.as_deref()).await;
                }
                let token = token_env.as_deref().map(read_secret_variable).transpose()?;
                add_repository(
                    context,
                    &AddProject {
                        url,
                        name,
                        reference,
                        token,
                    },
                )
                .await
            }
            Self::Move { name, dir } => move_project(context, &name, &dir).await,
            Self::Remove { name } => remove_project(context, name).await,
            Self::ResetHistory => reset_history(context),
            Self::List => list_projects(context).await,
            Self::Setup { env, unset, script } => {
                let env = parse_env_changes(&env, unset)?;
                let script = script.map(read_script).transpose()?;
                let params = SetUpProject {
                    project: context.resolve_project()?,
                    env,
                    script,
                };
                context.call_and_print(&params, format_setup).await
            }
        }
    }
}

async fn add_directory(context: &Context, directory: &Path, name: Option<&str>) -> Result<()> {
    let home = &context.home;
    let project = update_settings(context, |settings| {
        settings.add_project(home, directory, name)
    })
    .await?;
    context.output.print_result(&project, |project| {
        format!(
            "Agents can now work in {} as `{}`.",
            escape_line(&project.path),
            escape_line(&project.name)
        )
    });
    context
        .output
        .eprint(format_missing_root_warnings(&Settings::load(home)?));
    Ok(())
}

async fn add_repository(context: &Context, params: &AddProject) -> Result<()> {
    let project = context.call(params).await?;
    context.output.print_result(&project, |project| {
        format!(
            "Agents can now work on {} as `{}`, in the cloud.",
            escape_line(&project.path),
            escape_line(&project.name)
        )
    });
    Ok(())
}

async fn move_project(context: &Context, name: &str, directory: &Path) -> Result<()> {
    let project = update_settings(context, |settings| {
        settings.move_project(&context.home, name, directory)
    })
    .await?;
    context.output.print_result(&project, |project| {
        format!(
            "`{}` is now at {}.",
            escape_line(&project.name),
            escape_line(&project.path)
        )
    });
    Ok(())
}

/// Removes this device's project `name` or, if there is none, the Hub's repository of that name.
async fn remove_project(context: &Context, name: String) -> Result<()> {
    match update_settings(context, |settings| settings.remove_project(&name)).await {
        Ok(project) => {
            context.output.print_result(&project, |project| {
                format!(
                    "Removed `{}`. Its files and its history stay.",
                    escape_line(&project.name)
                )
            });
            Ok(())
        }
        Err(local_error) if matches!(local_error.code, Code::NoSuchProject | Code::NotEnrolled) => {
            let message = format!("Removed `{}`.", escape_line(&name));
            context
                .call_and_print(&RemoveProject { name }, |_| message)
                .await
                .or(Err(local_error))
        }
        Err(error) => Err(error),
    }
}

fn reset_history(context: &Context) -> Result<()> {
    let settings = Settings::load(&context.home)?;
    let project = context.find_local_project(&settings)?;
    let workspace = context.home.create_workspace(project, &Scopes::all())?;
    let path = ara_hands::set_history_aside(&workspace)?;
    let path = path.to_string_lossy();
    let result = serde_json::json!({"project": project.name, "damagedHistory": path});
    context.output.print_result(&result, |_| {
        format!(
            "`{}` starts a new history, so its earlier turns cannot be undone. The damaged one is at {}.",
            escape_line(&project.name),
            escape_line(&path)
        )
    });
    Ok(())
}

async fn list_projects(context: &Context) -> Result<()> {
    const EMPTY_MESSAGE: &str = "No projects. Register a directory with `ara project add DIR`.";
    let output = context.output;
    match (
        context.call(&ListProjects {}).await,
        Settings::find(&context.home)?,
    ) {
        (Ok(projects), _) => {
            let columns = ["name", "deviceName", "state", "path"];
            output.print_result(&projects, |rows| {
                format_table(rows, &columns, EMPTY_MESSAGE)
            });
        }
        (Err(error), Some(settings)) => {
            output.eprint(format!(
                "Only this device's, since the Hub returned no list: {}",
                escape_line(error.message)
            ));
            output.print_result(&settings.projects, |rows| {
                format_table(rows, &["name", "path"], EMPTY_MESSAGE)
            });
        }
        (Err(error), None) => return Err(error),
    }
    Ok(())
}

/// Converts `--env` and `--unset` to the API's form, in which `None` removes a variable.
fn parse_env_changes(
    assignments: &[String],
    unset_names: Vec<String>,
) -> Result<BTreeMap<String, Option<String>>> {
    let mut changes = BTreeMap::new();
    for assignment in assignments {
        let Some((name, value)) = assignment.split_once('=') else {
            let message = format!("`--env` must be NAME=VALUE, got `{assignment}`");
            return Err(Error::new(Code::BadArguments, message).at("--env"));
        };
        changes.insert(name.to_owned(), Some(value.to_owned()));
    }
    changes.extend(unset_names.into_iter().map(|name| (name, None)));
    Ok(changes)
}

/// Returns the text of `--script`, which `@FILE` reads from a file.
fn read_script(argument: String) -> Result<String> {
    match argument.strip_prefix('@') {
        Some(path) => Ok(read_text(path)?.replace("\r\n", "\n")),
        None => Ok(argument),
    }
}

fn format_setup(setup: &ProjectSetup) -> String {
    let mut text = String::new();
    for (name, value) in &setup.env {
        text += &format!("{name}={}\n", escape_line(value));
    }
    match &setup.script {
        Some(script) => text + "Script:\n" + &escape_control(script),
        None => text + "No setup script.",
    }
}
