//! The Hub's methods, declared once: `POST /v1/rpc/NAME`.
//!
//! Routing, authorization, idempotency, OpenAPI and the reference page all read these two tables.

pub mod admin;
pub mod fleet;
pub mod notify;
pub mod run;
pub mod session;
pub mod tool;
pub mod work;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::change::Changes;
use crate::decode::{decode_call, decode_params};
use crate::schema::{Object, build_input_schema, build_output_schema};
use crate::{Code, Error, Result, SessionId, did_you_mean};

/// Sent with a person's token when the caller is an agent.
pub const AGENT_HEADER: &str = "ara-agent";

/// The alternative content type of a query's response: its JSON on one line, without the file's
/// content or the process's standard output, and then those bytes unescaped.
pub const RAW_CONTENT_TYPE: &str = "application/octet-stream";

/// The parameters of one method.
pub trait Method: Serialize {
    const NAME: &str;
    type Response: Serialize + DeserializeOwned;
}

/// Who may call a method. Each method also restricts a caller to their own resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Any token.
    Anyone,
    /// Not an agent's token.
    Person,
    Admin,
}

/// The effect of sending a call twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idempotency {
    /// The second call has no further effect.
    Idempotent,
    /// With an `Idempotency-Key` the call runs once, and its response is replayed.
    RequiresKey,
    /// The call issues a second credential, since a response that holds one is never stored.
    NotIdempotent,
}

pub struct MethodSpec {
    pub name: &'static str,
    pub access: Access,
    pub idempotency: Idempotency,
    /// Whether the method also takes the fields of [`SessionSelector`].
    pub in_session: bool,
    pub params_schema: fn() -> Object,
    pub response_schema: fn() -> Object,
}

impl MethodSpec {
    /// Builds the schema of the parameters without `of`, which only a person may give.
    pub fn build_agent_schema(&self) -> Object {
        let mut schema = (self.params_schema)();
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            properties.shift_remove("of");
        }
        schema
    }
}

macro_rules! methods {
    ($(#[$meta:meta])* $enum:ident in_session: $in_session:literal {
        $($name:literal $variant:ident($params:ty) -> $response:ty, $access:ident, $idempotency:ident;)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        pub enum $enum {
            $($variant($params),)*
        }

        impl $enum {
            pub const SPECS: &[MethodSpec] = &[$(MethodSpec {
                name: $name,
                access: Access::$access,
                idempotency: Idempotency::$idempotency,
                in_session: $in_session,
                params_schema: build_input_schema::<$params>,
                response_schema: build_output_schema::<$response>,
            }),*];

            pub fn parse(name: &str, params: Value) -> Result<Self> {
                match name {
                    $($name => {
                        decode_call(name, params, build_input_schema::<$params>).map(Self::$variant)
                    })*
                    _ => Err(unknown_method_error(name)),
                }
            }
        }

        $(impl Method for $params {
            const NAME: &str = $name;
            type Response = $response;
        })*
    };
}

methods! {
    /// A call within a session.
    SessionCall in_session: true {
        "apply" Apply(work::Apply) -> work::ApplyResponse, Anyone, RequiresKey;
        "query" Query(work::Query) -> Value, Anyone, Idempotent;
        "session.open" Open(session::Open) -> session::BeginResponse, Anyone, Idempotent;
        "session.status" Status(session::GetStatus) -> session::StatusResponse, Anyone, Idempotent;
        "session.checkpoint" Checkpoint(work::CreateCheckpoint) -> work::Checkpoint, Anyone, RequiresKey;
        "session.diff" Diff(work::Diff) -> Changes, Anyone, Idempotent;
        "session.rollback" Rollback(work::Rollback) -> work::TransactionResponse, Anyone, RequiresKey;
        "session.revert" Revert(work::Revert) -> work::TransactionResponse, Anyone, RequiresKey;
        "session.undo" Undo(work::Undo) -> work::TransactionResponse, Anyone, RequiresKey;
        "session.redo" Redo(work::Redo) -> work::TransactionResponse, Anyone, RequiresKey;
        "session.who" Who(session::Who) -> session::WhoResponse, Anyone, Idempotent;
        "session.claim" Claim(session::CreateClaim) -> session::Claims, Anyone, Idempotent;
        "session.release" Release(session::Release) -> session::Claims, Anyone, Idempotent;
        "session.focus" Focus(session::Focus) -> session::Participant, Anyone, Idempotent;
        "session.branch" Branch(work::OpenBranch) -> work::Branch, Anyone, RequiresKey;
        "session.submit" Submit(work::Submit) -> work::TransactionResponse, Anyone, RequiresKey;
        "session.discard" Discard(work::Discard) -> work::Branch, Anyone, RequiresKey;
        "session.request" Request(session::RequestScopes) -> session::Approval, Anyone, Idempotent;
        "session.grant" Grant(session::Grant) -> session::Session, Person, Idempotent;
        "session.interrupt" Interrupt(session::Interrupt) -> EmptyResponse, Anyone, Idempotent;
        "session.move" Move(session::Move) -> session::MoveResponse, Anyone, Idempotent;
        "session.end" End(session::End) -> session::EndResponse, Anyone, RequiresKey;
    }
}

methods! {
    /// A call to the Hub as a whole.
    HubCall in_session: false {
        "session.begin" Begin(session::Begin) -> session::BeginResponse, Anyone, RequiresKey;
        "session.list" Sessions(session::List) -> Vec<session::Session>, Anyone, Idempotent;
        "hub.activity" Activity(session::GetActivity) -> Vec<session::Activity>, Anyone, Idempotent;
        "mcp.call" Tool(tool::ToolCall) -> Value, Anyone, RequiresKey;
        "approval.list" Approvals(session::ListApprovals) -> Vec<session::Approval>, Person, Idempotent;
        "approval.decide" Decide(session::Decide) -> session::Approval, Person, RequiresKey;

        "run.start" StartRun(run::Start) -> run::Run, Anyone, RequiresKey;
        "run.events" RunEvents(run::ReadEvents) -> run::Events, Anyone, Idempotent;
        "run.cancel" CancelRun(run::Cancel) -> run::Run, Anyone, Idempotent;
        "run.list" Runs(run::List) -> Vec<run::Run>, Anyone, Idempotent;
        "model.add" AddModel(run::AddModel) -> run::AddedModel, Admin, Idempotent;
        "model.list" Models(run::ListModels) -> Vec<run::Model>, Anyone, Idempotent;
        "model.remove" RemoveModel(run::RemoveModel) -> EmptyResponse, Admin, RequiresKey;
        "spending.cap" SetSpendingCap(run::SetSpendingCap) -> Vec<run::Spending>, Admin, Idempotent;
        "spending.list" Spending(run::ListSpending) -> Vec<run::Spending>, Person, Idempotent;

        "project.list" Projects(fleet::ListProjects) -> Vec<fleet::Project>, Anyone, Idempotent;
        "project.add" AddProject(fleet::AddProject) -> fleet::Project, Person, Idempotent;
        "project.remove" RemoveProject(fleet::RemoveProject) -> EmptyResponse, Person, RequiresKey;
        "project.setup" SetUpProject(fleet::SetUpProject) -> fleet::ProjectSetup, Person, Idempotent;
        "secret.set" SetSecret(fleet::SetSecret) -> fleet::Secret, Person, Idempotent;
        "secret.list" Secrets(fleet::ListSecrets) -> Vec<fleet::Secret>, Person, Idempotent;
        "secret.remove" RemoveSecret(fleet::RemoveSecret) -> EmptyResponse, Person, RequiresKey;
        "device.invite" Invite(fleet::Invite) -> fleet::Invitation, Person, NotIdempotent;
        "invitation.list" Invitations(fleet::ListInvitations) -> Vec<fleet::OpenInvitation>, Person, Idempotent;
        "invitation.revoke" RevokeInvitation(fleet::RevokeInvitation) -> EmptyResponse, Person, RequiresKey;
        "device.list" Devices(fleet::ListDevices) -> Vec<fleet::Device>, Person, Idempotent;
        "device.show" ShowDevice(fleet::ShowDevice) -> fleet::DeviceDetails, Person, Idempotent;
        "device.approve" ApproveDevice(fleet::ApproveDevice) -> fleet::Device, Admin, Idempotent;
        "device.revoke" RevokeDevice(fleet::RevokeDevice) -> fleet::DeviceDetails, Person, Idempotent;
        "worker.list" Workers(fleet::ListWorkers) -> Vec<fleet::WorkerBuild>, Admin, Idempotent;
        "worker.trust" TrustWorker(fleet::TrustWorker) -> fleet::WorkerBuild, Admin, Idempotent;
        "worker.retire" RetireWorker(fleet::RetireWorker) -> fleet::WorkerBuild, Admin, Idempotent;
        "machine.list" Machines(fleet::ListMachines) -> Vec<fleet::Machine>, Person, Idempotent;

        "user.me" Me(admin::Me) -> admin::User, Anyone, Idempotent;
        "user.add" AddUser(admin::AddUser) -> admin::User, Admin, RequiresKey;
        "user.list" Users(admin::ListUsers) -> Vec<admin::User>, Admin, Idempotent;
        "user.disable" DisableUser(admin::DisableUser) -> admin::DisabledUser, Admin, Idempotent;
        "user.role" SetRole(admin::SetRole) -> admin::User, Admin, Idempotent;
        "user.enable" EnableUser(admin::EnableUser) -> admin::User, Admin, Idempotent;
        "user.sessions" SessionsOfUsers(admin::ListSessions) -> Vec<admin::UserSession>, Admin, Idempotent;
        "user.end" EndSession(admin::EndSession) -> EmptyResponse, Admin, Idempotent;
        "token.create" CreateToken(admin::CreateToken) -> admin::IssuedToken, Person, NotIdempotent;
        "token.list" Tokens(admin::ListTokens) -> Vec<admin::Token>, Person, Idempotent;
        "token.revoke" RevokeToken(admin::RevokeToken) -> admin::RevokedToken, Person, Idempotent;
        "token.restore" RestoreTokens(admin::RestoreTokens) -> Vec<admin::Token>, Admin, Idempotent;
        "login.create" LogIn(admin::LogIn) -> admin::IssuedToken, Anyone, NotIdempotent;
        "login.end" LogOut(admin::LogOut) -> EmptyResponse, Anyone, Idempotent;
        "login.link" Link(admin::CreateSignInLink) -> admin::SignInLink, Person, NotIdempotent;
        "policy.set" SetPolicy(admin::SetPolicy) -> Vec<admin::Policy>, Person, Idempotent;
        "policy.list" Policies(admin::ListPolicies) -> Vec<admin::Policy>, Person, Idempotent;
        "notify.add" AddWebhook(notify::AddWebhook) -> notify::AddedWebhook, Person, NotIdempotent;
        "notify.list" Webhooks(notify::ListWebhooks) -> Vec<notify::Webhook>, Person, Idempotent;
        "notify.remove" RemoveWebhook(notify::RemoveWebhook) -> EmptyResponse, Person, RequiresKey;
        "notify.test" TestWebhooks(notify::TestWebhooks) -> Vec<notify::Webhook>, Person, RequiresKey;
        "audit.list" Audit(admin::ListAudit) -> Vec<admin::AuditEntry>, Admin, Idempotent;
        "audit.verify" VerifyAudit(admin::VerifyAudit) -> admin::AuditHead, Admin, Idempotent;
    }
}

pub fn list_specs() -> impl Iterator<Item = &'static MethodSpec> {
    SessionCall::SPECS.iter().chain(HubCall::SPECS)
}

pub fn get_spec(name: &str) -> Result<&'static MethodSpec> {
    list_specs()
        .find(|spec| spec.name == name)
        .ok_or_else(|| unknown_method_error(name))
}

fn unknown_method_error(name: &str) -> Error {
    let suggestion = did_you_mean(name, list_specs().map(|spec| spec.name));
    Error::new(
        Code::UnknownCommand,
        format!("unknown method `{name:.80}`{suggestion}"),
    )
    .with_hint("The Hub lists its methods at /openapi.json")
}

request_types! {
    /// Selects the session that a call runs in.
    #[derive(Default)]
    pub struct SessionSelector {
        /// The handle from `session.begin`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub session: Option<SessionId>,
        /// A project's name. It binds a session that has none, and must match one that has.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub project: Option<String>,
        /// Instead of `session`: begin one for this call, and end it afterwards.
        #[serde(rename = "once", skip_serializing_if = "Option::is_none")]
        pub ephemeral: Option<session::Begin>,
    }

    /// The response of a method that returns no data.
    pub struct EmptyResponse {}
}

impl SessionSelector {
    /// Removes the selector's fields from a call's `params`, and parses them.
    pub fn take(params: &mut Object) -> Result<Self> {
        let fields = ["session", "project", "once"]
            .into_iter()
            .filter_map(|name| params.remove_entry(name));
        decode_params(Value::Object(fields.collect()))
    }
}

/// A session's method with its selector, as a client sends it.
#[derive(Serialize)]
pub struct SessionRequest<'a, M> {
    #[serde(flatten)]
    pub selector: &'a SessionSelector,
    #[serde(flatten)]
    pub params: M,
}

impl<M: Method> Method for SessionRequest<'_, M> {
    const NAME: &'static str = M::NAME;
    type Response = M::Response;
}
