//! Methods that the Hub serves itself: the lifecycle of sessions, their scopes, and presence.

use super::fleet::MachineRef;
use super::work::{Overview, Timeline};
use crate::change::{Change, Notice, Revision};
use crate::format::format_elapsed;
use crate::{ApprovalId, Author, AuthorKind, Code, Error, Scopes, SessionId, Target, Timestamp};

/// The name of the target that is a cloud sandbox.
pub const CLOUD: &str = "cloud";

request_types! {
    /// Begins a session, which keeps an author's turns together so that they can be reviewed and rolled back.
    #[derive(Default)]
    pub struct Begin {
        /// The name of the agent or program. With neither this nor `author`, the session is the caller's own.
        #[serde(default)]
        pub client: String,
        /// What the session is for, for people to read.
        pub label: Option<String>,
        /// Default: all that policy allows. Those that it does not are listed as `denied`.
        pub scopes: Option<Vec<String>>,
        /// A project's name. Default: the only one, or the first that a call names.
        pub project: Option<String>,
        /// A device's name or id, or `cloud`. Default: the device that has the project.
        pub target: Option<String>,
        /// `agent:NAME` or `human:NAME`. Default: `agent:CLIENT`.
        pub author: Option<Author>,
        /// Respond without contacting the device, and so with no `revision` or `documents`.
        #[serde(default)]
        pub brief: bool,
    }

    /// Binds the session to `project` and, over MCP, makes it this connection's. A session never crosses projects.
    pub struct Open {}

    /// Shows the session's scopes, turns and checkpoints, and what history excludes.
    #[derive(Default)]
    pub struct GetStatus {
        /// From the previous page, for earlier turns.
        pub cursor: Option<String>,
    }

    /// Stops the commands that this session's turns are waiting for.
    pub struct Interrupt {}

    /// Moves the session, with its turns and checkpoints. Moving to a device is a merge, and a conflict changes nothing.
    pub struct Move {
        /// A device's name or id, or `cloud`.
        pub target: String,
        /// Seconds after which to return `done: false` while the move continues. Default: wait for it.
        pub wait: Option<f64>,
    }

    /// Ends the session and stops its processes. Its changes stay, and can still be undone or reverted. Submit a branch
    /// first: afterwards only a person can, and in the cloud it is deleted.
    #[derive(Default)]
    pub struct End {
        /// Respond without waiting for the machine's outcome.
        #[serde(default)]
        pub brief: bool,
    }

    /// Lists the caller's sessions, newest first.
    #[derive(Default)]
    pub struct List {
        /// Only this project's.
        pub project: Option<String>,
        /// Also those that changed something, and have ended.
        #[serde(default)]
        pub ended: bool,
    }

    /// Lists who is in the project, what they look at, what they last did and what they claim.
    pub struct Who {}

    /// Marks what you are working on. Others see it; it never blocks them.
    pub struct CreateClaim {
        /// Each is `PATH`, `PATH#ENTITY` or `PATH#ENTITY/COMPONENT`.
        pub targets: Vec<Target>,
        /// Seconds. Default: 600 for a claim, 60 for a gesture.
        pub expires_in: Option<f64>,
    }

    /// Releases claims.
    pub struct Release {
        /// Default: all of this session's.
        pub targets: Option<Vec<Target>>,
    }

    /// Tells others what an editor shows.
    pub struct Focus {
        /// What is selected or open.
        #[serde(default)]
        pub targets: Vec<Target>,
        /// A person is dragging or typing there, so others' writes to it wait, for 2 s at most.
        #[serde(default)]
        pub gesture: bool,
        /// Documents with changes that the editor has not saved.
        #[serde(default)]
        pub unsaved: Vec<String>,
        /// Seconds after which a gesture expires. Default: 60.
        pub expires_in: Option<f64>,
    }

    /// Lists the agents and editors in each of the caller's projects.
    pub struct GetActivity {}

    /// Asks the device's owner for more scopes. Repeat the call to get the decision.
    pub struct RequestScopes {
        /// Such as `net:example.com`.
        pub scopes: Vec<String>,
        /// What they are needed for.
        pub why: Option<String>,
        /// Seconds to wait for the decision. At most 40.
        pub wait: Option<f64>,
    }

    /// Gives a session more scopes. Only the device's owner can.
    pub struct Grant {
        /// Default: all that the session has asked for.
        pub scopes: Option<Vec<String>>,
        /// For the audit log.
        pub why: Option<String>,
        /// Also for later sessions of agents in this project.
        #[serde(default)]
        pub always: bool,
    }

    /// Lists the requests for scopes that wait for the caller.
    pub struct ListApprovals {}

    /// Decides a request for scopes.
    pub struct Decide {
        /// From `approval.list`.
        pub approval: ApprovalId,
        pub decision: Decision,
    }
}

string_enum! {
    pub enum SessionState { Live, Ended }

    pub enum ApprovalState { Pending, Granted, Denied }

    pub enum Decision { Once, Always, Deny }
}

response_types! {
    pub struct Session {
        pub id: SessionId,
        pub author: Author,
        pub label: Option<String>,
        pub project: Option<String>,
        /// A device's id, or `cloud`.
        pub target: Option<String>,
        /// That device's name, or `cloud`.
        pub device_name: Option<String>,
        /// Present while it moves, or waits for a sandbox.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub progress: Option<String>,
        pub granted: Scopes,
        pub denied: Scopes,
        /// `policy`, or the person who granted more.
        pub approved_by: String,
        pub state: SessionState,
        #[schemars(with = "crate::schema::DateTime")]
        pub began_at: Timestamp,
        #[schemars(with = "crate::schema::DateTime")]
        pub active_at: Timestamp,
    }

    pub struct BeginResponse {
        pub session: SessionId,
        pub author: Author,
        pub granted: Scopes,
        pub denied: Scopes,
        pub approved_by: String,
        #[serde(flatten)]
        pub overview: Overview,
        pub project: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub warnings: Vec<Error>,
        pub hint: String,
    }

    pub struct StatusResponse {
        /// The same as `id`.
        pub session: SessionId,
        #[serde(flatten)]
        pub info: Session,
        #[serde(flatten)]
        pub timeline: Timeline,
        pub machine: Option<MachineRef>,
        /// Its requests for scopes that wait for a decision.
        pub requests: Vec<Approval>,
        pub notices: Vec<Notice>,
    }

    pub struct MoveResponse {
        /// The same as `id`.
        pub session: SessionId,
        #[serde(flatten)]
        pub info: Session,
        /// False while the move continues. Repeat the call to wait for it.
        pub done: bool,
        /// What the merge changed in the device's files.
        pub changes: Vec<Change>,
        /// How many more changes there are than are listed.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        pub more_changes: usize,
    }

    pub struct EndResponse {
        pub machine: Option<MachineRef>,
    }

    pub struct Approval {
        pub id: ApprovalId,
        pub session: SessionId,
        pub author: Author,
        pub project: String,
        pub scopes: Scopes,
        pub why: String,
        pub state: ApprovalState,
        pub approved_by: Option<String>,
        #[schemars(with = "crate::schema::DateTime")]
        pub asked_at: Timestamp,
    }

    pub struct Claim {
        pub target: Target,
        #[schemars(with = "crate::schema::DateTime")]
        pub expires_at: Timestamp,
    }

    pub struct Claims {
        /// All that this session now claims.
        pub claims: Vec<Claim>,
        /// The claims of other sessions that overlap them.
        pub others: Vec<OthersClaim>,
    }

    pub struct OthersClaim {
        pub author: Author,
        pub target: Target,
    }

    pub struct Participant {
        pub author: Author,
        pub label: Option<String>,
        pub you: bool,
        pub looking_at: Vec<Target>,
        /// What they last did, such as `entity.create "Test"`.
        pub doing: Option<String>,
        #[schemars(with = "crate::schema::DateTime")]
        pub at: Timestamp,
        pub claims: Vec<Claim>,
        pub gesture: bool,
        pub unsaved: Vec<String>,
    }

    pub struct WhoResponse {
        /// The other fields, as lines of text.
        pub summary: String,
        pub revision: Revision,
        pub participants: Vec<Participant>,
        pub notices: Vec<Notice>,
    }

    pub struct Activity {
        pub project: String,
        pub participants: Vec<Participant>,
    }
}

/// Returns the error for a session `handle` that has ended, never existed or is another user's.
pub fn no_session_error(handle: impl std::fmt::Display) -> Error {
    let message = format!(
        "no live session `{handle:.80}`; begin one with `session.begin` and pass its handle"
    );
    Error::new(Code::NoSession, message).at_parameter("session")
}

/// Returns the error for a call that reached a target after its `session` had moved to another.
pub fn stale_epoch_error(session: &SessionId) -> Error {
    let message = format!("session `{session}` has moved to another target");
    Error::new(Code::Moved, message)
}

impl Participant {
    /// Formats a line such as `- level-designer (agent, you): doing entity.create "Test" 0 s ago`.
    pub fn format_line(&self, now: Timestamp) -> String {
        let role = match self.author.kind {
            AuthorKind::External => "outside Ara".to_owned(),
            kind if self.you => format!("{kind}, you"),
            kind => kind.to_string(),
        };
        let activity = match &self.doing {
            Some(command) => format!("doing {command}"),
            None => "arrived".to_owned(),
        };
        let focus_label = if self.gesture {
            "in a gesture on"
        } else {
            "looking at"
        };
        format!(
            "- {} ({role}): {activity} {}{}{}{}",
            self.author.name(),
            format_elapsed(self.at, now),
            format_clause(focus_label, &self.looking_at),
            format_clause("claims", self.claims.iter().map(|claim| &claim.target)),
            format_clause("unsaved", &self.unsaved),
        )
    }
}

/// Formats `; LABEL a, b`, or nothing if there are no `items`.
fn format_clause(label: &str, items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        return String::new();
    }
    format!("; {label} {}", items.join(", "))
}
