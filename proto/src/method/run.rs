//! Methods of the brain: runs, and the models that they use.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fleet::MachineRef;
use super::session::Approval;
use crate::schema::Object;
pub use crate::usage::Usage;
use crate::{CheckpointId, Error, RunId, SessionId, Timestamp};

request_types! {
    /// Starts a run of the brain on a message. The run continues if the caller disconnects. If the session has an active
    /// run, that run is returned, and its model gets the message at its next step.
    #[derive(Default)]
    pub struct Start {
        pub prompt: String,
        /// Send a follow-up in this session. Default: begin an agent session, which stays open.
        pub session: Option<SessionId>,
        /// For a new session, as in `session.begin`.
        pub project: Option<String>,
        /// For a new session, as in `session.begin`.
        pub target: Option<String>,
        /// For a new session, as in `session.begin`.
        pub scopes: Option<Vec<String>>,
        /// A name from `model.list`. Default: the session's last model, or else the default one.
        pub model: Option<String>,
        pub budget: Option<Budget>,
        /// How much the model reasons. Default: the model's own `effort`.
        pub effort: Option<Effort>,
    }

    /// What a run may spend. It is checked before each model call.
    #[derive(Copy, Default)]
    pub struct Budget {
        /// Input and output together, without input read from a cache. Default: 2,000,000.
        pub tokens: Option<u64>,
        /// In dollars, by the model's prices. Default: 10, if it has prices.
        pub cost: Option<f64>,
    }

    /// Reads a run's events.
    pub struct ReadEvents {
        pub run: RunId,
        /// If given, it must be the run's.
        pub session: Option<SessionId>,
        /// From the previous response. Default: the start.
        pub cursor: Option<String>,
        /// Seconds to wait for new events. At most 40.
        pub wait: Option<f64>,
    }

    /// Stops a run and the command that it waits for. Its changes stay. An admin may stop anyone's.
    pub struct Cancel {
        pub run: RunId,
        /// If given, it must be the run's.
        pub session: Option<SessionId>,
    }

    /// Lists the caller's newest runs.
    #[derive(Default)]
    pub struct List {
        /// Only this session's.
        pub session: Option<SessionId>,
        /// Only this project's.
        pub project: Option<String>,
    }

    /// Adds or changes a model. Its key is encrypted at rest and never leaves the Hub. If they are not given again, the
    /// key and the headers stay while `baseUrl` does, and the other settings while `model` does too.
    pub struct AddModel {
        pub name: String,
        pub api: Api,
        /// The base URL that the provider documents, or the endpoint's whole URL.
        pub base_url: String,
        /// The provider's id for it.
        pub model: String,
        pub key: Option<String>,
        /// Its context window, in tokens. Default: what the provider reports, or else 128,000.
        pub context: Option<u64>,
        /// The most tokens in one response. Default: what the provider reports, or else 16,000; at most a quarter of the context.
        pub max_output: Option<u64>,
        pub prices: Option<Prices>,
        /// How much it reasons. Default: `medium` on the Responses API, and otherwise the provider's own.
        pub effort: Option<Effort>,
        /// Fields to merge into each request, as a JSON merge patch. Every user can list them.
        pub extra: Option<Object>,
        /// Headers to send with each request. Their values are encrypted like the key.
        pub headers: Option<BTreeMap<String, String>>,
        /// Use it when a run names none. A sole model is the default anyway.
        #[serde(default)]
        pub default: bool,
    }

    /// Dollars per million tokens.
    #[derive(Copy)]
    pub struct Prices {
        pub input: f64,
        pub output: f64,
        /// Default: as `input`.
        pub cache_read: Option<f64>,
        /// Default: as `input`.
        pub cache_write: Option<f64>,
    }

    /// Lists the models.
    pub struct ListModels {}

    /// Removes a model and its key.
    pub struct RemoveModel {
        pub name: String,
    }

    /// Caps what a user's runs spend in a day or a month, in UTC. With neither `tokens` nor `cost`, removes the cap.
    pub struct SetSpendingCap {
        /// Default: each user who has no cap of their own for that period.
        pub user: Option<String>,
        pub period: Period,
        /// Input and output together, without input read from a cache.
        pub tokens: Option<u64>,
        /// In dollars, by the models' prices.
        pub cost: Option<f64>,
    }

    /// Lists the spending and the caps of the current day and month: every user's for an admin, or else the caller's.
    pub struct ListSpending {}
}

string_enum! {
    pub enum Api { Anthropic, Responses, Chat }

    pub enum Effort { None, Minimal, Low, Medium, High, Xhigh, Max }

    pub enum Period { Day, Month }

    pub enum RunState { Running, WaitingForDevice, WaitingForApproval, Done, Failed, Cancelled }
}

impl RunState {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

response_types! {
    pub struct Model {
        /// The name that it was added under.
        pub id: String,
        pub api: Api,
        pub base_url: String,
        /// The URL that requests go to. Absent if that is `baseUrl`, then `/v1`, then the API's path.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub endpoint: Option<String>,
        pub model: String,
        pub context: u64,
        pub max_output: u64,
        pub prices: Option<Prices>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub effort: Option<Effort>,
        #[serde(default, skip_serializing_if = "Object::is_empty")]
        pub extra: Object,
        /// The names of its extra headers.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub headers: Vec<String>,
        pub has_key: bool,
        pub default: bool,
    }

    pub struct AddedModel {
        #[serde(flatten)]
        pub model: Model,
        /// Present if the provider did not report the model's sizes, so that Ara assumed them.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub warning: Option<Error>,
    }

    /// What one user's runs have spent in the current day or month.
    pub struct Spending {
        pub user: String,
        pub period: Period,
        /// Input and output together, without input read from a cache.
        pub tokens: u64,
        /// In dollars, for the models that have prices.
        pub cost: f64,
        pub cap: Option<Budget>,
        #[schemars(with = "crate::schema::DateTime")]
        pub resets_at: Timestamp,
    }

    pub struct Run {
        pub id: RunId,
        /// The same as `id`.
        pub run: RunId,
        pub session: SessionId,
        pub state: RunState,
        pub prompt: String,
        pub model: String,
        pub answer: Option<String>,
        pub error: Option<Error>,
        /// Roll back to this to undo the run.
        pub checkpoint: Option<CheckpointId>,
        pub machine: Option<MachineRef>,
        pub usage: Usage,
        #[schemars(with = "crate::schema::DateTime")]
        pub started_at: Timestamp,
    }

    pub struct Events {
        pub events: Vec<Event>,
        pub cursor: String,
        /// The run, as of the last event. A terminal state is returned only with its last events.
        #[serde(flatten)]
        pub run: Run,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Event {
    /// The next part of the model's output.
    Text { text: String },
    /// The next part of the model's reasoning, or of the provider's summary of it.
    Thinking { text: String },
    /// A message that was sent during the run, at the point where the model gets it.
    Message { text: String },
    /// The run waits for its provider: until a retry, or for a response that is slow to come.
    Wait {
        text: String,
        /// The time of the retry.
        #[schemars(with = "Option<crate::schema::DateTime>")]
        until: Option<Timestamp>,
    },
    /// The next part of the output of the running tool call `id`. It is not stored: `toolResult` replaces it.
    ToolOutput { id: String, text: String },
    ToolCall {
        id: String,
        name: String,
        args: Value,
    },
    ToolResult {
        id: String,
        name: String,
        ok: bool,
        /// The plain text that the model gets.
        output: String,
    },
    /// The run waits for a person to decide this request.
    Approval { approval: Approval },
    /// A message from the brain: a restart, a compaction or a discarded response.
    Note { text: String },
}
