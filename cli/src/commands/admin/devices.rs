//! `ara device` and `ara machine`.

use std::time::Duration;

use ara_proto::method::fleet::{self, DeviceDetails};
use ara_proto::{InvitationId, Result};
use clap::Subcommand;

use super::users::format_token_section;
use crate::context::Context;
use crate::output::{escape_line, format_table};

const DEVICE_COLUMNS: [&str; 7] = [
    "id",
    "name",
    "owner",
    "state",
    "sandboxes",
    "version",
    "lastSeen",
];

#[derive(Subcommand)]
pub enum Device {
    /// Create an invitation for `ara enroll`
    Invite {
        /// Who will own the device. Default: you
        #[arg(long)]
        user: Option<String>,
        /// How many devices may use it
        #[arg(long, default_value = "1")]
        uses: u32,
        /// How long it can be used
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
        expires_in: Duration,
        /// Have each device wait for `ara device approve`
        #[arg(long)]
        approval: bool,
        /// Let each device offer cloud sandboxes, with `ara agent run --pool`
        #[arg(long)]
        pool: bool,
    },
    /// List the invitations that can still be used
    Invitations,
    /// Revoke an invitation
    Uninvite { invitation: InvitationId },
    /// List devices
    List,
    /// Show a device with its projects and the secrets that it has pulled
    Show { device: String },
    /// Let a device that awaits approval accept work
    Approve {
        #[arg(required_unless_present = "all")]
        device: Option<String>,
        /// Approve every pending device, as after a restore
        #[arg(long, conflicts_with = "device")]
        all: bool,
    },
    /// Revoke a device permanently: its commands stop, and its sessions and logins end
    Revoke { device: String },
}

impl Device {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Invite {
                user,
                uses,
                expires_in,
                approval,
                pool,
            } => {
                let owner = user
                    .as_ref()
                    .map_or("you, unless you pass `--user`".to_owned(), escape_line);
                let invite = fleet::Invite {
                    user,
                    uses: Some(uses),
                    expires_in: Some(expires_in.as_secs_f64()),
                    approval,
                    pool,
                };
                let format_response = |invitation: &fleet::Invitation| {
                    format!(
                        "The device will belong to {owner}. Run this on it, before {}:\n\n  {}{}",
                        invitation.expires_at.strftime("%F %R UTC"),
                        escape_line(&invitation.command),
                        if pool { "\n  ara agent run --pool" } else { "" }
                    )
                };
                context.call_and_print(&invite, format_response).await
            }
            Self::List => {
                context
                    .call_and_print_table(
                        &fleet::ListDevices {},
                        &DEVICE_COLUMNS,
                        "No devices. Add one with `ara device invite`.",
                    )
                    .await
            }
            Self::Invitations => {
                let columns = ["id", "owner", "uses", "approval", "pool", "expiresAt"];
                context
                    .call_and_print_table(
                        &fleet::ListInvitations {},
                        &columns,
                        "No invitation is open.",
                    )
                    .await
            }
            Self::Uninvite { invitation } => {
                context
                    .call_and_print(&fleet::RevokeInvitation { invitation }, |_| {
                        "Revoked.".to_owned()
                    })
                    .await
            }
            Self::Show { device } => {
                context
                    .call_and_print(&fleet::ShowDevice { device }, format_device_details)
                    .await
            }
            Self::Approve {
                device: Some(device),
                ..
            } => {
                context
                    .call_and_print(&fleet::ApproveDevice { device }, |device| {
                        format_table(&[device], &DEVICE_COLUMNS, "")
                    })
                    .await
            }
            Self::Approve { device: None, .. } => {
                let mut devices = context.call(&fleet::ListDevices {}).await?;
                devices.retain(|device| device.state == fleet::DeviceState::Pending);
                for device in &mut devices {
                    *device = context
                        .call(&fleet::ApproveDevice {
                            device: device.id.to_string(),
                        })
                        .await?;
                }
                context.output.print_result(&devices, |devices| {
                    format_table(devices, &DEVICE_COLUMNS, "No device waits for approval.")
                });
                Ok(())
            }
            Self::Revoke { device } => {
                context
                    .call_and_print(&fleet::RevokeDevice { device }, format_device_details)
                    .await
            }
        }
    }
}

pub fn format_device_details(details: &DeviceDetails) -> String {
    let device = &details.device;
    let worker = device
        .worker
        .map_or("unknown".to_owned(), |checksum| checksum.to_string());
    let platform = device.platform.as_deref().unwrap_or("an unknown platform");
    let mut text = format!(
        "{}\nWorker: {worker} on {}\nCeiling: {}\nProjects: {}\nSecrets that it has pulled: {}",
        format_table(&[device], &DEVICE_COLUMNS, ""),
        escape_line(platform),
        device.ceiling,
        format_names(&details.projects),
        format_names(&details.secrets),
    );
    if device.state == fleet::DeviceState::Revoked && !details.secrets.is_empty() {
        text += ". Replace them.";
    }
    text += &format_token_section("Tokens that end with it:", &details.tokens);
    text += &format_token_section(
        "It signed in with these, which outlive it. If it is lost, revoke them:",
        &details.signed_in_with,
    );
    text
}

fn format_names(names: &[String]) -> String {
    if names.is_empty() {
        return "none".to_owned();
    }
    escape_line(names.join(", "))
}

#[derive(Subcommand)]
pub enum Machine {
    /// List machines, each with the reason for its state
    List,
}

impl Machine {
    pub async fn run(self, context: &Context) -> Result<()> {
        let columns = [
            "id",
            "session",
            "deviceName",
            "state",
            "changedAt",
            "reason",
        ];
        context
            .call_and_print_table(
                &fleet::ListMachines {},
                &columns,
                "No machines. A session gets one with its first command.",
            )
            .await
    }
}
