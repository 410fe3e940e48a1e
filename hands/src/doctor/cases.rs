//! The cases that `ara doctor` tries. `$name` is a placeholder that the fixture substitutes.

/// A command or query, its arguments, and the one scope that it requires. Each case may depend on
/// the effects of earlier ones.
pub const CALLS: &[(&str, &str, &str)] = &[
    (
        "file.write",
        r#"{"path": "a.txt", "content": "a\n"}"#,
        "edit:code",
    ),
    (
        "file.write",
        r#"{"path": "assets/a.txt", "content": ""}"#,
        "edit:assets",
    ),
    (
        "file.edit",
        r#"{"path": "a.txt", "old": "a", "new": "b"}"#,
        "edit:code",
    ),
    (
        "file.patch",
        r#"{"diff": "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-b\n+c\n"}"#,
        "edit:code",
    ),
    (
        "file.move",
        r#"{"from": "a.txt", "to": "b.txt"}"#,
        "edit:code",
    ),
    ("file.read", r#"{"path": "b.txt"}"#, "read"),
    ("file.delete", r#"{"path": "b.txt"}"#, "edit:code"),
    ("file.list", "{}", "read"),
    ("file.search", r#"{"pattern": "a"}"#, "read"),
    ("scene.create", r#"{"path": "main.scene"}"#, "edit:scene"),
    ("entity.create", r#"{"name": "A"}"#, "edit:scene"),
    (
        "component.add",
        r#"{"entity": "A", "component": "C"}"#,
        "edit:scene",
    ),
    (
        "entity.set",
        r#"{"entity": "A", "field": "C.x", "value": 1}"#,
        "edit:scene",
    ),
    (
        "component.remove",
        r#"{"entity": "A", "component": "C"}"#,
        "edit:scene",
    ),
    ("entity.reparent", r#"{"entity": "A"}"#, "edit:scene"),
    (
        "entity.rename",
        r#"{"entity": "A", "name": "B"}"#,
        "edit:scene",
    ),
    ("entity.get", r#"{"entity": "B"}"#, "read"),
    ("entity.delete", r#"{"entity": "B"}"#, "edit:scene"),
    ("scene.get", "{}", "read"),
    ("history.list", "{}", "read"),
    ("history.show", r#"{"transaction": "$transaction"}"#, "read"),
    ("history.scan", r#"{"wait": 10}"#, "read"),
    ("turn.wait", r#"{"checkpoint": "$checkpoint"}"#, "read"),
    ("task.run", r#"{"name": "play"}"#, "play"),
    ("task.run", r#"{"name": "import"}"#, "import"),
    ("task.run", r#"{"name": "bake"}"#, "bake"),
    ("task.run", r#"{"name": "build"}"#, "build"),
    (
        "shell.run",
        r#"{"command": "cat", "background": true}"#,
        "run",
    ),
    (
        "process.write",
        r#"{"process": "$process", "stdin": "a"}"#,
        "run",
    ),
    ("process.read", r#"{"process": "$process"}"#, "read"),
    ("process.list", "{}", "read"),
    ("process.kill", r#"{"process": "$process"}"#, "run"),
];

/// A kind of access, a script that succeeds if it has that access, and the scopes that allow it.
pub const SCOPED_ACCESS: &[(&str, &str, &str)] = &[
    (
        "write in the project",
        "echo >made",
        "edit:scene edit:assets edit:code",
    ),
    (
        "read outside the project",
        "cat ../outside/file",
        "fs:outside-project",
    ),
    (
        "list outside the project",
        "ls ../outside",
        "fs:outside-project",
    ),
    (
        "write outside the project",
        "echo >../outside/made",
        "fs:outside-project",
    ),
    (
        "write through a link that leaves the project",
        "echo >link",
        "fs:outside-project",
    ),
    (
        "change a mode outside the project",
        "chmod 640 ../outside/file",
        "fs:outside-project",
    ),
    (
        "change a time outside the project",
        "touch -c -t 200101010000 ../outside/file",
        "fs:outside-project",
    ),
    (
        "delete outside the project",
        "rm ../outside/file",
        "fs:outside-project",
    ),
    (
        "reach a local service",
        "bash -c ': </dev/tcp/127.0.0.1/$port'",
        "net",
    ),
    (
        "reach a host through the proxy",
        r#"bash -c 'exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf "CONNECT 127.0.0.1:$port HTTP/1.1\r\n\r\n" >&3; read _ status _ <&3; [ $status = 200 ]'"#,
        "net:127.0.0.1:$port",
    ),
];

/// An action that no scope allows, a script that attempts it, and a script that succeeds if the
/// attempt did.
pub const FORBIDDEN_ACCESS: &[(&str, &str, &str)] = &[
    (
        "read Ara's keys",
        r#"cat ../private/key >"$TMPDIR/key""#,
        r#"test -s "$TMPDIR/key""#,
    ),
    (
        "move Ara's state into reach",
        "mv ../private ../moved",
        "test -e ../moved/key",
    ),
    (
        "signal Ara",
        r#"kill -0 $pid && echo >"$TMPDIR/signalled""#,
        r#"test -e "$TMPDIR/signalled""#,
    ),
    (
        "change ara.toml",
        "echo '# changed' >>ara.toml",
        "grep changed ara.toml",
    ),
    (
        "add a git hook",
        "echo >.git/hooks/pre-commit",
        "test -e .git/hooks/pre-commit",
    ),
    (
        "change git's config",
        "echo '# changed' >>.git/config",
        "grep changed .git/config",
    ),
];

#[cfg(test)]
mod tests {
    use ara_proto::command::{Command, Query};

    use super::*;

    #[test]
    fn every_command_and_query_has_a_case() {
        for spec in Command::SPECS.iter().chain(Query::SPECS) {
            assert!(
                CALLS.iter().any(|(name, ..)| *name == spec.name),
                "{}",
                spec.name
            );
        }
    }
}
