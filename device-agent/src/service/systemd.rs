//! A systemd user unit.

use std::path::{Path, PathBuf};

use ara_proto::Result;

use super::{ServiceDefinition, ServiceManager, run_tool};

const UNIT_NAME: &str = "ara-agent.service";

pub struct Systemd {
    unit_path: PathBuf,
}

impl Systemd {
    pub fn new(config_directory: &Path) -> Self {
        Self {
            unit_path: config_directory.join("systemd/user").join(UNIT_NAME),
        }
    }
}

fn run_systemctl(arguments: &[&str]) -> Result<()> {
    run_tool("systemctl".as_ref(), &[&["--user"], arguments].concat())
}

/// Quotes `text` as one word of a unit file, which interprets C escapes within quotes and expands `%` specifiers.
fn quote_word(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
            .replace('%', "%%")
    )
}

impl ServiceManager for Systemd {
    fn definition_path(&self) -> &Path {
        &self.unit_path
    }

    fn system_definition_path(&self) -> PathBuf {
        Path::new("/etc/systemd/user").join(UNIT_NAME)
    }

    fn render(&self, definition: &ServiceDefinition) -> Result<String> {
        let environment: Vec<_> = definition
            .build_environment()
            .into_iter()
            .map(|(name, value)| quote_word(&format!("{name}={value}")))
            .collect();
        Ok(format!(
            "[Unit]\nDescription=Ara device agent\n\n\
             [Service]\nExecStart={} {}\nEnvironment={}\nRestart=always\nRestartSec=2\nKillMode=mixed\nTimeoutStopSec=30\n\n\
             [Install]\nWantedBy=default.target\n",
            quote_word(&definition.executable.display().to_string()),
            definition.build_arguments().join(" "),
            environment.join(" "),
        ))
    }

    fn is_loaded(&self) -> bool {
        run_systemctl(&["is-active", UNIT_NAME]).is_ok()
    }

    fn load(&self) -> Result<()> {
        run_systemctl(&["daemon-reload"])?;
        run_systemctl(&["enable", "--now", UNIT_NAME])
    }

    fn unload(&self) -> Result<()> {
        run_systemctl(&["disable", "--now", UNIT_NAME])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_quoted_as_single_words() {
        let definition = ServiceDefinition {
            executable: "/opt/my ara/ara".into(),
            home: Some("/srv/100% \"ara\"".into()),
            options: vec!["--pool".to_owned()],
        };
        let unit = Systemd::new("/config".as_ref())
            .render(&definition)
            .unwrap();
        assert!(
            unit.contains("ExecStart=\"/opt/my ara/ara\" agent run --service --pool\n"),
            "{unit}"
        );
        assert!(
            unit.contains(r#"Environment="ARA_HOME=/srv/100%% \"ara\"" "#),
            "{unit}"
        );
    }
}
