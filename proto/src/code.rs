//! The error table. `ara why`, HTTP statuses and the reference page all come from it.

use std::fmt;
use std::str::FromStr;

use crate::{Hint, ParseError, ParseErrorKind, Reference};

string_enum! {
    /// Whether a call that failed had an effect. Only a call that did not start is safe to resend
    /// as a new operation.
    pub enum Execution {
        /// The call was rejected, or never reached a worker.
        NotStarted,
        /// The call may have reached a worker, and its result is unknown.
        MayHaveRun,
        /// A worker ran at least part of the call.
        Ran,
    }
}

macro_rules! codes {
    ($(
        $number:literal $name:ident $status:literal $execution:ident $title:literal
        [$($hint:expr),+] $explanation:literal;
    )*) => {
        /// The kind of an error. Written as `ARA1603`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $(#[doc = $title] $name = $number,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn http_status(self) -> u16 {
                match self { $(Self::$name => $status,)* }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$name => $title,)* }
            }

            /// Returns the execution state of an error whose source does not set one.
            pub fn default_execution(self) -> Execution {
                match self { $(Self::$name => Execution::$execution,)* }
            }

            /// Returns the hint of an error whose source does not set a more specific one.
            pub fn default_hint(self) -> Hint {
                match self { $(Self::$name => hint![$($hint),+],)* }
            }

            pub fn explanation(self) -> &'static str {
                match self { $(Self::$name => $explanation,)* }
            }
        }
    };
}

// Each row: number, name, HTTP status, default execution state, title; hint; explanation.
codes! {
    1001 Internal 500 NotStarted "internal error"
        ["Try again; if it persists, report it with the Hub's log"]
        "Ara reached an unexpected state. This is a bug in Ara, not in the call.";
    1002 Io 500 NotStarted "operating system error"
        ["Check the path's permissions and the free disk space"]
        "A file, process or socket could not be used. The message has the system's own reason.";
    1003 BadSettings 422 NotStarted "invalid settings file"
        ["Correct the file at the position shown"]
        "`ara.toml` or one of Ara's own settings files cannot be read as written. Nothing was changed.";
    1004 NewerFormat 409 NotStarted "stored by a newer Ara"
        ["Upgrade Ara"]
        "A database, journal or settings file has a format version that this release does not know, so it is not modified.";
    1005 TooLarge 413 NotStarted "over a limit"
        ["Send or request less at a time"]
        "The call exceeds one of the limits on size, count or nesting that the manual lists.";
    1006 Cancelled 409 NotStarted "cancelled"
        ["Start it again if it is still needed"]
        "Someone stopped the work before it finished.";

    1401 OutsideProject 403 NotStarted "the path leaves the project"
        ["Use a path relative to the project's root"]
        "Paths are checked when they are opened, after links are followed. Reading outside the project needs `fs:outside-project`.";
    1402 NoSuchFile 404 NotStarted "no such file"
        ["Look for it with `file.list`"]
        "The path names nothing in the workspace.";
    1403 WrongKindOfPath 409 NotStarted "something else is at that path"
        ["Choose another path, or move what is there"]
        "The path is a directory where a file is needed, a file where a directory is needed, or is already taken.";
    1404 ProtectedPath 403 NotStarted "the path is protected"
        ["Ask the project's owner to make this change"]
        "No agent may change `ara.toml`, git's hooks and configuration, or a client's settings such as `.mcp.json` and `.claude/`, because they run code outside the sandbox.";
    1405 NoMatch 409 NotStarted "the text to replace was not found"
        ["Read the file again and copy the text exactly"]
        "`file.edit` and `file.patch` only replace text that is there. The error shows the nearest text.";
    1406 AmbiguousMatch 409 NotStarted "the text to replace occurs more than once"
        ["Include more of the surrounding text, or pass `all: true`"]
        "`file.edit` replaces one occurrence unless `all` is set. The error lists the lines.";
    1410 BadScene 422 NotStarted "invalid scene"
        ["Correct the scene at the position shown"]
        "The document is not valid JSON or not shaped like a scene. Other files are not affected.";
    1411 NoSuchEntity 404 NotStarted "no such scene, entity or component"
        ["Look for it with `scene.get`"]
        "The document, entity or component does not exist, or a name fits several.";

    1501 NothingToUndo 409 NotStarted "nothing to undo"
        ["See what there is with ", Reference::History]
        "This author has no transaction left to undo or redo.";
    1502 UndoConflict 409 NotStarted "undo conflicts with later work"
        ["Pass `keep` with the paths that conflict, or revert the later transaction first"]
        "Someone changed the same lines or fields afterwards. Ara never overwrites their work, so nothing was changed.";
    1503 NoSuchTransaction 404 NotStarted "no such transaction"
        ["Find its id with ", Reference::History]
        "The transaction is not in this project's history, or has been pruned.";
    1504 HistoryDamaged 500 NotStarted "history is missing content"
        ["Restore Ara's state directory from a backup"]
        "The journal is damaged, or names content that the store lacks or that fails its checksum. Nothing was changed.";
    1505 DiskLow 507 NotStarted "not enough space for history"
        ["Free some disk space; undo still works"]
        "Below the minimum free space, or over history's quota, turns that add data are rejected so that undo still has space.";
    1506 StaleRevision 409 NotStarted "the files changed since that revision"
        ["Read them again, then retry with the new revision"]
        "The turn gave `ifRevision`, and a path that it writes has changed since. Nothing was changed.";
    1508 UnsureChanges 409 NotStarted "undo needs a decision on unsure changes"
        ["Pass `undoUnsure` with the paths to undo, or `DIRECTORY/**` for all in one; the others are kept"]
        "These files changed while a command ran, and Ara cannot tell whether the command or a person wrote them.";

    1601 UnknownCommand 404 NotStarted "unknown command"
        ["List the commands with `ara_describe` or `ara do --help`"]
        "No method, command or query has this name.";
    1602 BadArguments 400 NotStarted "bad arguments"
        ["Correct the argument shown"]
        "An argument is missing, unknown or of the wrong type. Nothing was changed.";
    1603 MissingScope 403 NotStarted "missing scope"
        ["Ask for it with ", Reference::method("session.request"), ", or begin a session that has it"]
        "Scopes are checked before every method and command, so the call was refused before anything happened.";
    1610 MissingWhy 400 NotStarted "an agent gave no `why`"
        ["Add `why`: one line that says what the change is for"]
        "People review an agent's turns by their reasons, so every turn of an agent needs one.";
    1620 SandboxUnavailable 503 NotStarted "commands cannot be confined here"
        ["Run `ara doctor` on the device"]
        "The sandbox failed its self-test. Ara refuses commands rather than run them unconfined.";
    1621 NoSuchProcess 404 NotStarted "no such process"
        ["List this session's processes with `process.list`"]
        "A process belongs to the session that started it, and ends with that session.";
    1622 NoSuchTask 404 NotStarted "no such task"
        ["Name one that `ara.toml` lists under `[tasks]`, or use `shell.run`. Only a person may add one"]
        "`task.run` runs only the tasks that the project's `ara.toml` names.";
    1623 SetupFailed 409 NotStarted "the setup script failed"
        ["Correct it with `ara project setup`"]
        "A machine runs its project's setup script before its first command, and that script did not exit with 0.";

    1701 MergeConflict 409 NotStarted "merge conflict"
        ["Make the branch agree with the live files at the positions shown, then submit again"]
        "Both sides changed the same lines or fields. Nothing was changed.";
    1702 NoSuchBranch 404 NotStarted "no such branch"
        ["Open one with ", Reference::method("session.branch")]
        "A branch belongs to the session that opened it, and ends when it is submitted or discarded.";

    1801 NotSignedIn 401 NotStarted "not signed in"
        ["Run `ara login URL`, or set `ARA_TOKEN`"]
        "The token is missing, unknown, expired or revoked.";
    1802 Forbidden 403 NotStarted "not allowed"
        ["Ask an admin, or the device's owner"]
        "The caller is known, but may not do this. Agents' tokens cannot administer or approve.";
    1803 NoSession 404 NotStarted "no live session"
        ["Begin a session"]
        "The session has ended, never existed, or belongs to another user or project.";
    1804 UnknownScope 400 NotStarted "unknown scope"
        ["Use read, edit:scene, edit:assets, edit:code, play, run, import, bake, build, generate:$, fs:outside-project, net or net:HOST"]
        "No scope has this name.";
    1805 ScopeDenied 403 NotStarted "scope denied"
        ["Ask a person for it with ", Reference::method("session.request")]
        "A warning: the session began, but policy or the device's own ceiling withheld a scope that it asked for.";
    1806 KeyReused 409 NotStarted "idempotency key reused"
        ["Use a new key for each distinct call"]
        "The key was first sent with another method or other parameters.";
    1807 RateLimited 429 NotStarted "too many calls"
        ["Wait a moment, then retry"]
        "The caller exceeded a rate limit that the manual lists.";
    1808 Moved 409 NotStarted "the session is moving"
        ["Call again once ", Reference::method("session.status"), " no longer shows the move"]
        "The call reached a target that the session has left, or the session's move could not be completed yet.";
    1809 CannotMove 409 NotStarted "the session cannot move there"
        ["Do what the message says, then move again"]
        "A session moves with no branch open, between the cloud and devices that have a project of the same name.";
    1810 NoSuchCheckpoint 404 NotStarted "no such checkpoint"
        ["List this session's checkpoints with ", Reference::method("session.status")]
        "A checkpoint belongs to the session that made it.";

    1901 NoSuchProject 404 NotStarted "no such project"
        ["List projects with `ara project list`, or register this directory with `ara project add`"]
        "The caller has no project of this name, or has several and named none.";
    1902 BadProject 400 NotStarted "this directory cannot be a project"
        ["Choose the directory of a single project"]
        "A project is never `/`, a home directory, or a directory that holds or lies within another project.";
    1903 NotFound 404 NotStarted "not found"
        ["List what there is with the matching `list` command"]
        "No device, user, token, model, secret, run or request has this name or id.";
    1904 AlreadyExists 409 NotStarted "already exists"
        ["Choose another name"]
        "The name is taken.";

    2001 HubUnreachable 503 NotStarted "the Hub cannot be reached"
        ["Check `ARA_URL` and the network, or ask the Hub's admin. If the Hub is your own, start it with `ara up`"]
        "No Hub is configured, or the connection to it failed.";
    2002 AddressInUse 409 NotStarted "the address cannot be used"
        ["Choose another with `--listen`; port 0 picks a free one"]
        "Another program listens there, or the address is not this machine's.";
    2003 NeedsTls 400 NotStarted "plain HTTP beyond loopback"
        ["Use TLS, or pass `--allow-http` on a network that you trust"]
        "Tokens and files would cross the network unencrypted.";
    2004 Database 503 MayHaveRun "the database failed"
        ["Check the database and the `--database` URL"]
        "The Hub could not read or write its database.";
    2005 AlreadyRunning 409 NotStarted "already running"
        ["Stop the other one with `ara down`, or use another `ARA_HOME`"]
        "One home has one Hub and one agent, and one workspace has one worker.";
    2006 AuditBroken 409 NotStarted "the audit log was altered"
        ["Compare it with a backup or an export, and find who had access to the database"]
        "An entry no longer matches the hash chain, so it was changed or removed after it was written.";

    2007 WebhookFailed 502 MayHaveRun "a webhook did not accept a notification"
        ["Check its URL, and that the Hub can reach it"]
        "The webhook's server could not be reached, or responded with a status other than 2xx. Redirects are not followed.";
    2101 WorkerNotTrusted 409 NotStarted "worker not trusted"
        ["If this build is yours, an admin runs `ara worker trust CHECKSUM`"]
        "The device's worker does not match a trusted version and checksum, so the Hub sent it nothing.";
    2102 DeviceOffline 503 NotStarted "device offline"
        ["Wake the device, and check `ara agent status` on it"]
        "The device is not polling, or did not take the call in time. The call did not run.";
    2103 DeviceRevoked 403 NotStarted "device revoked"
        ["Enrol it again with a new invitation: `ara enroll URL --token TOKEN`"]
        "An admin or the owner revoked the device. This is final.";
    2104 DevicePaused 503 NotStarted "device paused"
        ["Its owner runs `ara agent resume`"]
        "The owner paused the device. The call did not run.";
    2105 OutcomeUnknown 504 MayHaveRun "outcome unknown"
        ["Check ", Reference::History, " once the device is back, or repeat the call with the same idempotency key"]
        "The device took the call, then stopped responding. It may have run, so Ara never retries it by itself.";
    2106 Interrupted 409 Ran "interrupted"
        ["Check ", Reference::method("session.diff"), ", then decide whether to run it again"]
        "The worker stopped during the call. Its turn is rolled back, except for the changes that are marked unsure.";
    2107 BadSignature 401 NotStarted "bad signature"
        ["Check that `--public-url` is the address that devices use"]
        "The device's request was unsigned, altered or replayed.";
    2108 ClockSkew 401 NotStarted "the device's clock is off"
        ["Nothing: the agent corrects for it"]
        "The signature's time is too far from the Hub's. The error carries the Hub's time.";
    2109 Superseded 409 NotStarted "a newer agent uses this key"
        ["Run one agent per enrolment; enrol the other machine by itself"]
        "Of two agents with one key, only the one that started last is served.";
    2110 BadInvitation 401 NotStarted "bad invitation"
        ["Ask for a new one: `ara device invite`"]
        "The invitation is unknown, used up or expired.";
    2111 NotEnrolled 409 NotStarted "this machine is not enrolled"
        ["Run `ara enroll URL --token TOKEN`, or `ara up` to do everything here"]
        "This home has no enrolment.";
    2112 KeyUnavailable 503 NotStarted "the device's key cannot be read"
        ["Unlock the keychain, then run `ara doctor`"]
        "The key store is locked, unresponsive or empty. Ara waits; it never generates a new key by itself.";
    2113 AwaitingApproval 403 NotStarted "the device awaits approval"
        ["An admin runs `ara device approve DEVICE`"]
        "Its invitation asked for approval, or the Hub was restored from a backup.";
    2114 LinkLost 401 NotStarted "the Hub does not know this connection"
        ["Nothing: the agent connects again"]
        "The Hub restarted since the agent last connected.";
    2115 NoCapacity 503 NotStarted "no cloud sandbox"
        ["Try again later, or have an admin add a pool host: `ara device invite --pool`"]
        "No pool host had free capacity in time. A session that asks for the cloud never runs on someone's device instead.";
    2116 FetchFailed 502 NotStarted "the repository could not be fetched"
        ["Check the project's URL, ref and token, and set them again with `ara project add URL`"]
        "A pool host could not get the files of a project that is a git URL.";

    2201 ProviderFailed 502 NotStarted "model provider failed"
        ["Check the model with `ara model list`, then send the message again"]
        "The provider refused, or kept failing after retries. Ara never switches to another.";
    2202 NoModel 409 NotStarted "no model is set"
        ["Add one: `ara model add NAME --api anthropic|responses|chat --base-url URL --model ID --key-env VAR`"]
        "The brain needs a model, and Ara has no default provider.";
    2203 BudgetSpent 402 NotStarted "the run's budget is spent"
        ["Send a follow-up, with a larger `--budget` if you like"]
        "Every run has a finite budget, which is checked before each model call.";
    2204 RunActive 409 NotStarted "the session already has a run"
        ["Wait for it, or cancel it with `run.cancel`"]
        "A session has one transcript, so it has one active run at a time. A message to that run cannot change its model, budget or effort.";
    2205 SpendingCapReached 402 NotStarted "the spending cap is reached"
        ["Wait until it resets, or ask an admin to raise it with `ara spending cap`"]
        "An admin has capped what your runs spend in a day or a month. The cap is checked before each model call.";
    2206 RunStuck 409 NotStarted "the model keeps repeating a call that fails"
        ["Send a follow-up that says what to do instead, or use a stronger model"]
        "The model was told that its call keeps failing, and went on making it.";

    2503 Overwrite 200 NotStarted "overwrite notice"
        ["Get the earlier value back with `ara revert TRANSACTION`"]
        "A notice: a write replaced what another author changed in the last 10 minutes, or had claimed. It succeeded.";
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ARA{}", *self as u16)
    }
}

impl FromStr for Code {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let uppercase = text.trim().to_ascii_uppercase();
        let number = uppercase.trim_prefix("ARA").parse::<u16>().ok();
        let code = Self::ALL.iter().find(|code| Some(**code as u16) == number);
        code.copied().ok_or_else(|| ParseError {
            kind: ParseErrorKind::UnknownErrorCode,
            message: format!("`{text}` is not an error code"),
        })
    }
}

serialize_as_string!(Code, { "type": "string", "pattern": "^ARA[0-9]{4}$" });
