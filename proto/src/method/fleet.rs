//! Methods about where work runs: devices, their workers, projects and machines.

use std::collections::BTreeMap;

use super::admin::Token;
use crate::Checksum;
use crate::worker_identity::WorkerIdentity;
use crate::{DeviceId, InvitationId, MachineId, ProjectId, Scopes, SessionId, Timestamp};

request_types! {
    /// Creates an invitation that a device exchanges for a registered key.
    #[derive(Default)]
    pub struct Invite {
        /// Who will own the device. Default: the caller. Only an admin may name another.
        pub user: Option<String>,
        /// How many devices may use it. Default: 1.
        pub uses: Option<u32>,
        /// Seconds. Default: one day.
        pub expires_in: Option<f64>,
        /// Each device waits for `device.approve`.
        #[serde(default)]
        pub approval: bool,
        /// Each device may offer cloud sandboxes, to every user. Only an admin may allow that.
        #[serde(default)]
        pub pool: bool,
    }

    /// Lists the invitations that can still be used: the caller's; for an admin, everyone's.
    pub struct ListInvitations {}

    /// Revokes an invitation. Devices that have used it stay.
    pub struct RevokeInvitation {
        pub invitation: InvitationId,
    }

    /// Lists the caller's devices; for an admin, everyone's.
    pub struct ListDevices {}

    /// Shows a device with its projects and the secrets that it has pulled.
    pub struct ShowDevice {
        /// Its name or id.
        pub device: String,
    }

    /// Lets a device that awaits approval accept work.
    pub struct ApproveDevice {
        /// Its name or id.
        pub device: String,
    }

    /// Revokes a device permanently: its sessions end, its commands stop and the logins made on it are revoked.
    pub struct RevokeDevice {
        /// Its name or id.
        pub device: String,
    }

    /// Lists the worker builds that are trusted, retired or waiting.
    pub struct ListWorkers {}

    /// Lets devices with this worker accept work.
    pub struct TrustWorker {
        /// The SHA-256 of the worker's file, or the start of a listed one.
        pub checksum: String,
        /// The identity that the worker must report. Default: the one that it reported first.
        pub identity: Option<WorkerIdentity>,
    }

    /// Stops sending work to devices with this worker.
    pub struct RetireWorker {
        /// The SHA-256 of the worker's file, or the start of a listed one.
        pub checksum: String,
    }

    /// Lists the newest machines: the caller's; for an admin, everyone's.
    pub struct ListMachines {}

    /// Lists the caller's projects, except those of revoked devices.
    pub struct ListProjects {}

    /// Makes a git repository a project, whose sessions begin in the cloud. Giving its name again changes it,
    /// and keeps its token if the address is the same.
    pub struct AddProject {
        /// An https:// address.
        pub url: String,
        /// Default: the address's last part.
        pub name: Option<String>,
        /// A branch, tag or commit. Default: the repository's default branch.
        #[serde(rename = "ref")]
        pub reference: Option<String>,
        /// For a private repository. It is encrypted at rest, and never reaches commands.
        pub token: Option<String>,
    }

    /// Removes a project that is a git repository, and ends its sessions.
    pub struct RemoveProject {
        pub name: String,
    }

    /// Shows or changes what a project's machines are set up with.
    pub struct SetUpProject {
        pub project: Option<String>,
        /// Variables to set for commands; null removes one.
        #[serde(default)]
        pub env: BTreeMap<String, Option<String>>,
        /// A shell script that runs, confined, before a machine's first command. Empty removes it.
        pub script: Option<String>,
    }

    /// Gives a project's commands a variable whose value is encrypted at rest and masked in output.
    pub struct SetSecret {
        pub project: Option<String>,
        pub name: String,
        pub value: String,
    }

    /// Lists the names of the secrets of the caller's projects.
    pub struct ListSecrets {}

    /// Removes a secret.
    pub struct RemoveSecret {
        pub project: Option<String>,
        pub name: String,
    }
}

string_enum! {
    pub enum DeviceState { Online, Offline, Paused, Untrusted, Pending, Revoked }

    pub enum WorkerState { Trusted, Waiting, Retired }

    pub enum MachineState { Starting, Active, Closing, Warm, Discarded, Expired }
}

response_types! {
    pub struct Invitation {
        pub id: InvitationId,
        pub token: String,
        #[schemars(with = "crate::schema::DateTime")]
        pub expires_at: Timestamp,
        /// The command to run on the device.
        pub command: String,
    }

    pub struct OpenInvitation {
        pub id: InvitationId,
        pub owner: String,
        /// The number of remaining uses.
        pub uses: u64,
        pub approval: bool,
        pub pool: bool,
        #[schemars(with = "crate::schema::DateTime")]
        pub expires_at: Timestamp,
    }

    pub struct Device {
        pub id: DeviceId,
        pub name: String,
        pub owner: String,
        pub state: DeviceState,
        pub version: Option<String>,
        pub platform: Option<String>,
        pub worker: Option<Checksum>,
        pub ceiling: Scopes,
        /// How many cloud sandboxes it offers. Present if it was invited as a pool host.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub sandboxes: Option<u64>,
        #[schemars(with = "Option<crate::schema::DateTime>")]
        pub last_seen: Option<Timestamp>,
        #[schemars(with = "crate::schema::DateTime")]
        pub enrolled_at: Timestamp,
    }

    pub struct DeviceDetails {
        #[serde(flatten)]
        pub device: Device,
        pub projects: Vec<String>,
        /// `PROJECT/NAME` of each secret that it has pulled, after `OWNER: ` for a pool host. Replace them if the device is lost.
        pub secrets: Vec<String>,
        /// The tokens and logins, of any user, that are revoked with the device.
        pub tokens: Vec<Token>,
        /// The tokens that were typed into it to sign in. They outlive it, so revoke them if it is lost.
        pub signed_in_with: Vec<Token>,
    }

    pub struct WorkerBuild {
        /// The same as `checksum`.
        pub id: Checksum,
        pub checksum: Checksum,
        pub version: Option<String>,
        pub platform: Option<String>,
        pub state: WorkerState,
        /// The devices that last reported it.
        pub devices: Vec<String>,
    }

    pub struct MachineRef {
        pub id: MachineId,
        pub state: MachineState,
        /// Why it is in that state.
        pub reason: String,
    }

    pub struct Machine {
        pub id: MachineId,
        pub session: SessionId,
        /// The device, or the pool host.
        pub target: DeviceId,
        /// The name of `target`.
        pub device_name: String,
        pub project: ProjectId,
        /// Whether it is a cloud sandbox.
        pub cloud: bool,
        pub state: MachineState,
        pub reason: String,
        #[schemars(with = "crate::schema::DateTime")]
        pub changed_at: Timestamp,
    }

    pub struct Project {
        pub id: ProjectId,
        pub name: String,
        /// A directory, or `URL#REF`.
        pub path: String,
        /// Null for a git repository, whose `deviceName` is `cloud`.
        pub device: Option<DeviceId>,
        pub device_name: String,
        pub state: DeviceState,
    }

    #[derive(Default, PartialEq)]
    pub struct ProjectSetup {
        pub env: BTreeMap<String, String>,
        pub script: Option<String>,
    }

    pub struct Secret {
        /// `PROJECT/NAME`.
        pub id: String,
        pub project: String,
        pub name: String,
        #[schemars(with = "crate::schema::DateTime")]
        pub changed_at: Timestamp,
    }
}
