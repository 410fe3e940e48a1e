//! Methods about people: users, tokens, policy and the audit log.

use super::fleet::DeviceDetails;
use crate::Checksum;
use crate::{
    Author, AuthorKind, DeviceId, Scopes, SessionId, Timestamp, TokenId, TransactionId, UserId,
};

request_types! {
    /// Returns the token's user.
    pub struct Me {}

    /// Adds a user.
    pub struct AddUser {
        /// For sign-in by OIDC, their verified email address.
        pub name: String,
        /// Default: `member`.
        pub role: Option<Role>,
    }

    /// Lists the users.
    pub struct ListUsers {}

    /// Makes a user an admin, or a member.
    pub struct SetRole {
        /// Their name or id.
        pub user: String,
        pub role: Role,
    }

    /// Revokes or ends all of a user's tokens, invitations, devices, sessions and runs.
    pub struct DisableUser {
        /// Their name or id.
        pub user: String,
    }

    /// Lets a disabled user sign in again. Their old tokens and devices stay revoked.
    pub struct EnableUser {
        /// Their name or id.
        pub user: String,
    }

    /// Lists live sessions, most recently used first, without their contents.
    #[derive(Default)]
    pub struct ListSessions {
        /// A name or id. Default: everyone's.
        pub user: Option<String>,
    }

    /// Ends a session of any user's, with its run and its commands. Its changes stay.
    pub struct EndSession {
        pub session: SessionId,
    }

    /// Issues a token. It is shown once and stored hashed.
    #[derive(Default)]
    pub struct CreateToken {
        /// A note on what it is for.
        pub name: Option<String>,
        /// Whose it is. Default: the caller. Only an admin may name another.
        pub user: Option<String>,
        /// Make it this agent's: it can only work in agent sessions that it began.
        pub agent: Option<String>,
        /// Seconds. Default: 90 days.
        pub expires_in: Option<f64>,
    }

    /// Lists the caller's tokens; for an admin, everyone's.
    pub struct ListTokens {}

    /// Revokes a token and the logins made with it.
    pub struct RevokeToken {
        /// Its id, or the token itself.
        pub token: String,
    }

    /// Reactivates tokens that a restore from backup suspended (state `held`).
    pub struct RestoreTokens {
        /// Default: all that are held.
        pub tokens: Option<Vec<TokenId>>,
    }

    /// Exchanges the caller's token for one to keep on a machine, with the same rights and expiry.
    pub struct LogIn {
        /// The device that will keep it. Revoking the device revokes it.
        pub device: Option<DeviceId>,
    }

    /// Revokes the caller's own token.
    pub struct LogOut {}

    /// Creates a link that signs a browser in, once, within five minutes.
    pub struct CreateSignInLink {}

    /// Sets the scopes that sessions get. The most specific rule wins; a device's own ceiling still holds.
    pub struct SetPolicy {
        /// Default: `agent`.
        pub kind: Option<AuthorKind>,
        /// Default: everyone.
        pub user: Option<String>,
        /// One of that user's projects, or of the caller's. Default: all.
        pub project: Option<String>,
        /// Absent removes the rule, and what the project's owner approved always. Only an admin may give it.
        pub scopes: Option<Vec<String>>,
        /// Nothing beyond these can be approved.
        #[serde(default)]
        pub firm: bool,
    }

    /// Lists the rules that apply to the caller; for an admin, all of them.
    #[derive(Default)]
    pub struct ListPolicies {
        /// Only those for this kind of author.
        pub kind: Option<AuthorKind>,
        /// Only those that apply to this user.
        pub user: Option<String>,
        /// Only those that apply to this project of that user's, or of the caller's.
        pub project: Option<String>,
    }

    /// Reads the audit log, oldest first.
    #[derive(Default)]
    pub struct ListAudit {
        /// A name or id.
        pub user: Option<String>,
        pub author: Option<Author>,
        /// A project's name.
        pub project: Option<String>,
        /// An action, or its start: `device`, `session.begin`.
        pub action: Option<String>,
        /// A name or id.
        pub device: Option<String>,
        pub session: Option<SessionId>,
        #[schemars(with = "Option<crate::schema::DateTime>")]
        pub since: Option<Timestamp>,
        /// Entries before this time.
        #[schemars(with = "Option<crate::schema::DateTime>")]
        pub until: Option<Timestamp>,
        /// Entries that contain this text, such as part of a command, ignoring ASCII case.
        pub text: Option<String>,
        /// Entries before this id: the previous page.
        pub before: Option<u64>,
        /// Entries after this id. Default: the newest entries.
        pub after: Option<u64>,
        /// Default: 100; at most 10,000.
        pub limit: Option<u32>,
    }

    /// Checks the audit log's hash chain from its first entry.
    pub struct VerifyAudit {}
}

request_types! {
    /// `POST /v1/signin`, the one call without a token: a terminal waits for a person to approve it in a browser.
    pub struct TerminalSignIn {
        /// Random. The browser is only shown its hash.
        pub secret: String,
        /// Seconds. At most 40.
        pub wait: Option<f64>,
    }
}

impl TerminalSignIn {
    /// Returns the id of this request, whose page is `/terminal/ID`.
    pub fn compute_request_id(&self) -> Checksum {
        Checksum::compute(&self.secret)
    }

    /// Formats the code that the terminal and the page both show, for the person to compare.
    pub fn format_code(request_id: Checksum) -> String {
        format!("{request_id:.8}").to_uppercase()
    }
}

string_enum! {
    pub enum Role { Admin, Member }

    pub enum UserState { Active, Disabled }

    pub enum TokenState { Active, Held, Expired, Revoked }
}

response_types! {
    pub struct User {
        pub id: UserId,
        pub name: String,
        pub role: Role,
        pub state: UserState,
    }

    pub struct Token {
        pub id: TokenId,
        pub name: Option<String>,
        pub user: String,
        pub agent: Option<String>,
        pub device: Option<DeviceId>,
        /// The token that was used to make it.
        pub made_with: Option<TokenId>,
        pub state: TokenState,
        #[schemars(with = "Option<crate::schema::DateTime>")]
        pub expires_at: Option<Timestamp>,
    }

    pub struct RevokedToken {
        pub id: TokenId,
        /// Tokens that were made with it, and still work. Revoke them too if it leaked.
        pub remaining: Vec<Token>,
    }

    pub struct UserSession {
        pub id: SessionId,
        pub user: String,
        pub author: Author,
        pub project: Option<String>,
        /// Its device's name, or `cloud`.
        pub target: Option<String>,
        pub granted: Scopes,
        /// The run that is active in it.
        pub run: Option<crate::RunId>,
        #[schemars(with = "crate::schema::DateTime")]
        pub active_at: Timestamp,
    }

    pub struct DisabledUser {
        #[serde(flatten)]
        pub user: User,
        /// The devices that were revoked.
        pub devices: Vec<DeviceDetails>,
        /// Tokens that they made for others, and that still work.
        pub remaining: Vec<Token>,
    }

    pub struct IssuedToken {
        pub id: TokenId,
        pub token: String,
        pub user: String,
        #[schemars(with = "Option<crate::schema::DateTime>")]
        pub expires_at: Option<Timestamp>,
    }

    pub struct SignInLink {
        pub url: String,
    }

    pub struct Policy {
        /// `KIND/USER/PROJECT`, with `*` for all.
        pub id: String,
        pub kind: AuthorKind,
        pub user: Option<String>,
        pub project: Option<String>,
        pub scopes: Scopes,
        pub firm: bool,
        /// Present if the project's owner approved these always. They add to the rule that applies.
        pub approved_by: Option<String>,
    }

    /// Who did what, where, why and with whose approval.
    // The hash chain covers this JSON, so the names and order of the fields are a stored format.
    #[derive(Default)]
    pub struct AuditEvent {
        pub user: String,
        pub action: String,
        pub subject: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub author: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub device: Option<DeviceId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub project: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub session: Option<SessionId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub why: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub approved_by: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub outcome: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub transaction: Option<TransactionId>,
        /// The token that the call came with.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub token: Option<TokenId>,
        /// The shell commands that `subject` abbreviates, up to 8 KiB, with secrets masked.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub script: Option<String>,
    }

    pub struct AuditEntry {
        pub id: u64,
        #[schemars(with = "crate::schema::DateTime")]
        pub at: Timestamp,
        #[serde(flatten)]
        pub event: AuditEvent,
        /// Covers this entry and, through the previous hash, all before it.
        pub hash: Checksum,
    }

    /// The end of the chain. Keep a copy elsewhere to detect a log that was truncated or entirely rewritten.
    #[derive(Copy)]
    pub struct AuditHead {
        pub entries: u64,
        pub hash: Checksum,
    }
}
