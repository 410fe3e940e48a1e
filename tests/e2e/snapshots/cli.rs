//! The CLI's main stories, as a person sees them in a terminal.

use super::assert_snapshot;
use crate::harness::*;

/// Records command lines with their output and exit status.
struct Terminal {
    ara: Ara,
    transcript: String,
}

impl Terminal {
    fn start() -> Self {
        let ara = Ara::start();
        ara.write_file("notes.txt", "one\ntwo\nthree\nfour\nfive\n");
        Self {
            ara,
            transcript: String::new(),
        }
    }

    /// Runs `ara` with `arguments`, which are split as a shell would. Returns its standard output.
    fn run(&mut self, arguments: &str) -> String {
        let words = shlex::split(arguments).unwrap();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let output = self.ara.device.run(&words);
        self.transcript += &format!("$ ara {arguments}\n{}", output.stdout);
        for line in output.stderr.lines() {
            self.transcript += &format!("! {line}\n");
        }
        self.transcript += &format!("[exit {}]\n\n", output.status);
        output.stdout
    }

    /// Begins an agent's session, and selects it for the commands that follow.
    fn begin_session(&mut self) {
        let output = self.run("session begin -p client=coder");
        let (_, session) = output.trim().rsplit_once('=').unwrap();
        self.ara.device.set_env("ARA_SESSION", session);
    }

    fn assert_snapshot(&self, name: &str) {
        assert_snapshot(
            &format!("cli-{name}"),
            &self.ara.device.root_dir,
            &self.transcript,
        );
    }
}

#[test]
fn edit_review_and_undo() {
    let mut terminal = Terminal::start();
    terminal.run("diff");
    terminal.run("do file.edit -p path=notes.txt -p old=one -p new=ONE --why 'Shout'");
    terminal.run("diff");
    terminal.run("history");
    terminal.run("undo --dry-run");
    terminal.run("undo");
    terminal.run("redo");
    terminal.run("query file.read -p path=notes.txt -p lines=2");
    terminal.run("query file.search -p pattern=t");
    terminal.run("query file.list");
    terminal.run("do shell.run -p 'command=echo out; echo err >&2; exit 3'");
    terminal.assert_snapshot("edit");
}

#[test]
fn rollback_stops_at_a_conflict() {
    let mut terminal = Terminal::start();
    terminal.begin_session();
    terminal.run("do file.edit -p path=notes.txt -p old=one -p new=agent --why 'Edit a line'");
    terminal.run("do file.write -p path=new.txt -p content=new --why 'Add a file'");
    terminal
        .ara
        .write_file("notes.txt", "person\ntwo\nthree\nfour\nfive\n");
    terminal.run("diff");
    terminal.run("session rollback");
    terminal.run("session rollback --keep notes.txt");
    terminal.run("session status");
    terminal.run("session end");
    terminal.assert_snapshot("conflict");
}

#[test]
fn agent_requests_a_scope() {
    let mut terminal = Terminal::start();
    terminal.begin_session();
    terminal.run("session request -p scopes=net:example.com --why 'Fetch a package'");
    terminal.run("approve --deny");
    terminal.run("session grant -p scopes=net:example.com");
    terminal.run("session who");
    terminal.assert_snapshot("scopes");
}

#[test]
fn mistakes_are_explained() {
    let mut terminal = Terminal::start();
    terminal.run("do file.wirte");
    terminal.run("do file.write -p path");
    terminal.run("do file.edit -p path=notes.txt -p old=thre3 -p new=3");
    terminal.run("do file.write -p path=a -p content=a --author agent:coder");
    terminal.run("session begin -p scopes=edit:scenes");
    terminal.run("session rollback");
    terminal.run("diff --session ses_missing");
    terminal.run("undo");
    terminal.run("why ARA1603");
    terminal.assert_snapshot("mistakes");
}

#[test]
fn admin_manages_users_and_devices() {
    let mut terminal = Terminal::start();
    terminal.run("user add member");
    terminal.run("user list");
    terminal.run("token create --user member");
    terminal.run("policy set --user member read,run");
    terminal.run("device invite --user member");
    terminal.run("audit --action user.add");
    terminal.run("user disable member");
    terminal.run("agent pause");
    terminal.run("agent resume");
    terminal.assert_snapshot("admin");
}
