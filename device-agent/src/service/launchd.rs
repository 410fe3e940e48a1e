//! A LaunchAgent in the user's GUI domain, which is the only domain that can access their keychain.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ara_proto::{Code, Result, ResultExt};
use launchd::{KeepAliveType, ProcessType};

use super::{ServiceDefinition, ServiceError, ServiceManager, run_tool};

/// The Homebrew formula uses the same label, so that there is never a second plist.
const LABEL: &str = "ara.agent";
const EXIT_TIMEOUT_SECONDS: u32 = 30;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Enough polls to last five seconds longer than the exit timeout.
const MAX_UNLOAD_POLLS: u32 = 4 * (EXIT_TIMEOUT_SECONDS + 5);
const MAX_BOOTSTRAP_RETRIES: u32 = 8;

pub struct Launchd {
    plist_path: PathBuf,
    domain: String,
    launchctl_path: PathBuf,
}

impl Launchd {
    pub fn new(user_home: &Path, uid: u32, launchctl_path: PathBuf) -> Self {
        Self {
            plist_path: user_home.join(format!("Library/LaunchAgents/{LABEL}.plist")),
            domain: format!("gui/{uid}"),
            launchctl_path,
        }
    }

    fn run_service_subcommand(&self, subcommand: &str) -> Result<()> {
        let service_target = format!("{}/{LABEL}", self.domain);
        run_tool(&self.launchctl_path, &[subcommand, &service_target])
    }

    fn bootstrap_service(&self) -> Result<()> {
        let plist_path = self.plist_path.display().to_string();
        run_tool(
            &self.launchctl_path,
            &["bootstrap", &self.domain, &plist_path],
        )
    }
}

impl ServiceManager for Launchd {
    fn definition_path(&self) -> &Path {
        &self.plist_path
    }

    fn system_definition_path(&self) -> PathBuf {
        format!("/Library/LaunchAgents/{LABEL}.plist").into()
    }

    fn render(&self, definition: &ServiceDefinition) -> Result<String> {
        const CONTEXT: &str = "cannot render the plist";
        let mut arguments = vec![definition.executable.display().to_string()];
        arguments.extend(definition.build_arguments());
        let plist = launchd::Launchd::new(LABEL, &definition.executable)
            .with_code(Code::Internal, CONTEXT)?
            .with_program_arguments(arguments)
            .with_environment_variables(definition.build_environment().into_iter().collect())
            .with_run_at_load(true)
            .with_keep_alive(KeepAliveType::Enabled(true))
            // launchd throttles the CPU and disk I/O of any other type, including every command that the agent runs.
            .with_process_type(ProcessType::Interactive)
            .with_exit_timeout(EXIT_TIMEOUT_SECONDS);
        let mut xml = Vec::new();
        plist
            .to_writer_xml(&mut xml)
            .with_code(Code::Internal, CONTEXT)?;
        String::from_utf8(xml).with_code(Code::Internal, CONTEXT)
    }

    fn is_loaded(&self) -> bool {
        self.run_service_subcommand("print").is_ok()
    }

    fn load(&self) -> Result<()> {
        self.run_service_subcommand("enable")?;
        // `bootstrap` fails for a short time after the previous job has been removed.
        for _ in 0..MAX_BOOTSTRAP_RETRIES {
            if self.bootstrap_service().is_ok() {
                return Ok(());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        self.bootstrap_service()
    }

    fn unload(&self) -> Result<()> {
        let bootout_result = self.run_service_subcommand("bootout");
        // `bootout` returns before the job has been removed.
        for _ in 0..MAX_UNLOAD_POLLS {
            if !self.is_loaded() {
                return Ok(());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        bootout_result?;
        Err(ServiceError::StopTimeout.into())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use tempfile::TempDir;

    use super::*;
    use crate::home::Home;
    use crate::service::{install, uninstall};

    /// A fake `launchctl`. As with the real one, a job stays loaded briefly after `bootout`, and the next
    /// `bootstrap` fails once.
    const FAKE_LAUNCHCTL: &str = r#"#!/bin/sh
cd "$(dirname "$0")"; echo "$1 $2" >> calls
case $1 in
  print) [ -e loaded ] || { [ -e unloading ] && rm unloading; } ;;
  bootout) rm loaded; touch unloading busy ;;
  bootstrap) if [ -e busy ]; then rm busy; exit 5; fi; touch loaded ;;
esac"#;
    const ARA_HOME: &str = "/Users/a & b/<ara>";

    /// Serializes the tests: executing a script fails with `ETXTBSY` if another thread forked while it was open.
    static TEST_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

    fn create_launchd() -> (TempDir, Launchd) {
        let directory = tempfile::tempdir().unwrap();
        let launchctl_path = directory.path().join("launchctl");
        fs::write(&launchctl_path, FAKE_LAUNCHCTL).unwrap();
        fs::set_permissions(&launchctl_path, fs::Permissions::from_mode(0o755)).unwrap();
        let launchd = Launchd::new(directory.path(), 501, launchctl_path);
        (directory, launchd)
    }

    fn install_service(launchd: &Launchd) -> Result<()> {
        install(launchd, &Home::at(ARA_HOME.into()), Vec::new())
    }

    #[test]
    fn install_writes_the_plist() {
        let _guard = TEST_LOCK.lock();
        let (_directory, launchd) = create_launchd();
        install_service(&launchd).unwrap();
        let plist: plist::Dictionary = plist::from_file(launchd.definition_path()).unwrap();
        assert_eq!(plist["Label"].as_string(), Some("ara.agent"));
        assert_eq!(plist["ProcessType"].as_string(), Some("Interactive"));
        assert_eq!(plist["KeepAlive"].as_boolean(), Some(true));
        assert_eq!(plist["ExitTimeOut"].as_unsigned_integer(), Some(30));
        let environment = plist["EnvironmentVariables"].as_dictionary().unwrap();
        assert_eq!(environment["ARA_HOME"].as_string(), Some(ARA_HOME));
    }

    #[test]
    fn second_install_replaces_the_job() {
        let _guard = TEST_LOCK.lock();
        let (directory, launchd) = create_launchd();
        install_service(&launchd).unwrap();
        install_service(&launchd).unwrap();
        assert!(launchd.is_loaded());
        let calls = fs::read_to_string(directory.path().join("calls")).unwrap();
        assert!(calls.contains("bootstrap gui/501"), "{calls}");
    }

    #[test]
    fn uninstall_removes_the_job() {
        let _guard = TEST_LOCK.lock();
        let (_directory, launchd) = create_launchd();
        install_service(&launchd).unwrap();
        assert!(uninstall(&launchd).unwrap());
        assert!(!launchd.is_loaded());
        assert!(!launchd.definition_path().exists());
    }

    #[test]
    fn plist_from_homebrew_is_not_replaced() {
        let _guard = TEST_LOCK.lock();
        let (_directory, launchd) = create_launchd();
        let path = launchd.definition_path();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "homebrew's").unwrap();
        assert_eq!(
            install_service(&launchd).unwrap_err().code,
            Code::AlreadyExists
        );
        assert_eq!(fs::read_to_string(path).unwrap(), "homebrew's");
    }
}
