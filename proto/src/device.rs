//! The device protocol: the signed requests that an agent sends. The Hub never calls a device.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::hands::{OperationHeader, SetupKey, WorkerIdentity};
use crate::signature::PublicKey;
use crate::{
    Checksum, Code, ConnectionId, DeviceId, Error, OperationId, ProjectId, Scopes, Timestamp,
};

/// A JSON request to `POST /v1/device/ROUTE`.
pub trait DeviceCall: Serialize + DeserializeOwned {
    const ROUTE: &str;
    type Response: Serialize + DeserializeOwned;
}

macro_rules! routes {
    ($($route:literal $request:ty => $response:ty;)*) => {
        $(impl DeviceCall for $request {
            const ROUTE: &str = $route;
            type Response = $response;
        })*

        /// Every JSON route under `/v1/device/`.
        pub const ROUTES: &[&str] = &[$($route),*];
    };
}

routes! {
    "enroll" EnrollRequest => EnrollResponse;
    "hello" HelloRequest => HelloResponse;
    "report" SettingsReport => ();
    "verify" WorkerReport => ();
    "setup" SetupKey => SealedSetup;
    "rotate" PublicKeys => ();
}

/// The key id of an enrollment request, which is signed by the key that it carries.
pub const NEW_DEVICE_KEY_ID: &str = "new";

/// The Hub responds to a poll within this time, which is below the idle timeout of common proxies.
pub const POLL_SECONDS: u64 = 25;

/// The number of polls that a busy device keeps pending at the Hub, so that a call does not have
/// to wait for the poll that delivered the previous call to be replaced.
pub const MAX_PENDING_POLLS: usize = 3;

/// Formats the route of `POST /v1/device/poll/CONNECTION/SEQUENCE`.
///
/// The request is a [`PollRequest`] frame, then a [`ReplyHeader`](crate::hands::ReplyHeader) frame
/// per result. The response is a [`PollResponse`] frame, then an [`OperationEnvelope`] frame per
/// operation.
pub fn format_poll_route(connection: &ConnectionId, sequence: u64) -> String {
    format!("poll/{connection}/{sequence}")
}

response_types! {
    /// Exchanges an invitation for a registered key.
    pub struct EnrollRequest {
        pub invitation: String,
        pub name: String,
        pub keys: PublicKeys,
    }

    pub struct PublicKeys {
        pub signing: PublicKey,
        /// The age recipient that setup is encrypted to.
        pub recipient: String,
    }

    pub struct EnrollResponse {
        pub device: DeviceId,
        pub name: String,
        pub owner: String,
        pub awaiting_approval: bool,
        /// Whether the device may offer cloud sandboxes.
        pub pool: bool,
    }

    /// The one field that a [`HelloRequest`] has in every protocol version. The Hub reads it
    /// first, so that it can tell an agent of another version to upgrade.
    pub struct ProtocolProbe {
        pub protocol: u32,
    }

    /// Opens a connection, which closes any older one of the same device.
    pub struct HelloRequest {
        pub protocol: u32,
        /// A random id that is fixed for the lifetime of the agent's process.
        pub instance: String,
        /// Identifies the agent's journals: a copy of its home directory has another value.
        pub home: Checksum,
        /// Whether this instance has connected before. If so, and another instance has connected
        /// since, the request is rejected.
        pub resuming: bool,
        pub worker: WorkerReport,
        pub report: SettingsReport,
        /// The number of cloud sandboxes that the device offers: 0 unless it is a pool host.
        #[serde(default)]
        pub sandboxes: u32,
    }

    pub struct HelloResponse {
        pub connection: ConnectionId,
        /// The reason why the Hub will send no operations, if it does not trust the worker.
        pub rejection: Option<Error>,
    }

    /// Describes a worker executable. Sent to `verify` before each start.
    #[derive(PartialEq, Eq)]
    pub struct WorkerReport {
        #[serde(flatten)]
        pub identity: WorkerIdentity,
        pub checksum: Checksum,
    }

    /// The settings of the device's owner, which the Hub obeys and cannot change.
    #[derive(PartialEq)]
    pub struct SettingsReport {
        /// Increases with each change, since reports from the agent and the CLI can be reordered.
        pub revision: u64,
        pub projects: Vec<RegisteredProject>,
        pub ceiling: Scopes,
        pub paused: bool,
    }

    #[derive(PartialEq)]
    pub struct RegisteredProject {
        pub id: ProjectId,
        pub name: String,
        pub path: String,
    }

    pub struct SealedSetup {
        /// A [`Setup`](crate::hands::Setup) as JSON, encrypted with age to the device, in base64.
        pub sealed: String,
    }

    #[derive(Default)]
    pub struct PollRequest {
        /// The operations that the agent has received, and whose results the Hub may lack.
        pub received_operations: Vec<OperationId>,
        /// The sequence numbers of earlier polls that still await a response. An operation that
        /// any other earlier poll carried, and that was not received, is lost and is redelivered.
        pub pending_polls: Vec<u64>,
        /// The rejection that the agent knows of. The Hub responds as soon as it no longer applies.
        pub known_rejection: Option<Code>,
        /// Whether the agent is stopping, in which case the Hub responds at once and sends nothing.
        pub shutting_down: bool,
    }

    /// The header of an operation's frame in a poll. The frame's body is for the worker.
    pub struct OperationEnvelope {
        pub header: OperationHeader,
        pub delivery: Delivery,
    }

    pub struct PollResponse {
        /// When the poll arrived, by the Hub's clock. With the time at which it sent the poll, the
        /// agent converts a deadline to its own clock, and errs early however long it was asleep.
        #[schemars(with = "crate::schema::DateTime")]
        pub arrived_at: Timestamp,
        /// The reason why the Hub sends no operations.
        pub rejection: Option<Error>,
    }

    /// The list of workers that a release publishes, for `ara worker trust`.
    pub struct Manifest {
        pub format: u32,
        pub workers: Vec<WorkerReport>,
    }
}

string_enum! {
    /// Tells an agent that cannot reach its worker whether it may report that nothing ran.
    pub enum Delivery {
        /// The operation changes nothing.
        ReadOnly,
        First,
        /// A worker may have received the operation before, and only its journal can tell.
        Redelivery,
    }
}

/// Returns the error for any call in a project whose root directory is not at `path`.
pub fn missing_root_error(path: impl std::fmt::Display) -> Error {
    let message = format!("the project's directory, {path}, does not exist");
    Error::new(Code::NoSuchProject, message).with_hint(
        "Its owner runs `ara project move PROJECT DIR` if it was moved or renamed, or else \
         `ara project remove PROJECT`",
    )
}

impl OperationEnvelope {
    /// Returns the error to reply with when `cause` prevents delivery to the worker.
    pub fn to_delivery_error(&self, cause: &Error) -> Error {
        if self.delivery != Delivery::Redelivery {
            return cause.clone();
        }
        let message = format!(
            "the call may have run, and its worker is unavailable: {}",
            cause.message
        );
        Error::new(Code::OutcomeUnknown, message).with_hint(cause.hint.clone())
    }
}
