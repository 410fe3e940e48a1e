//! Devices, invitations, and worker builds that are not yet trusted.

use ara_proto::method::fleet::{
    Device, DeviceDetails, DeviceState, Invitation, OpenInvitation, WorkerBuild,
};
use ara_proto::{DeviceId, Timestamp};
use maud::{Html, html};
use serde::Deserialize;

use super::account::render_token_table;
use super::badge::render_state_badge;
use super::components::{
    render_breadcrumb, render_copyable_command, render_empty_state, render_form_id,
    render_post_button, render_table, render_time,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InvitationForm {
    pub user: Option<String>,
    pub uses: Option<u32>,
    pub approval: bool,
    pub pool: bool,
}

pub fn format_device_path(device_id: &DeviceId) -> String {
    format!("devices/{device_id}")
}

/// Says when revocation stops the commands of a device that is in `state`.
pub fn describe_revocation(state: DeviceState) -> &'static str {
    match state {
        DeviceState::Offline => {
            "It is offline, so its commands go on until it next reaches the Hub, or they time out."
        }
        DeviceState::Pending => "Any commands that it has stop when it next reaches the Hub.",
        _ => "Its commands stop now.",
    }
}

pub struct DevicesPage<'a> {
    pub devices: Vec<Device>,
    pub untrusted_builds: Vec<WorkerBuild>,
    pub user_name: &'a str,
    pub is_admin: bool,
    pub invitations: Vec<OpenInvitation>,
    pub form: InvitationForm,
}

impl DevicesPage<'_> {
    pub fn render(&self, now: Timestamp) -> Html {
        let device_rows = self
            .devices
            .iter()
            .map(|device| self.render_device_row(device, now));
        let build_rows = self.untrusted_builds.iter().map(render_build_row);
        html! {
            h1 { "Devices" }
            div #devices data-live {
                @if self.devices.is_empty() {
                    (render_empty_state("No devices yet. Invite one below."))
                } @else {
                    (render_table(["Device", "Owner", "State", "Version", "Last seen", "Actions"], device_rows))
                }
                @if !self.untrusted_builds.is_empty() {
                    h2 { "Workers that wait to be trusted" }
                    p {
                        "These builds get no work. "
                        "Trust one only if its checksum is that of a release, or of a build of your own."
                    }
                    (render_table(["SHA-256", "Version", "On", "Actions"], build_rows))
                }
                @if !self.invitations.is_empty() {
                    h2 { "Open invitations" }
                    (render_table(["Invitation", "Owner", "Uses left", "Expires", "Actions"], self.invitations.iter().map(render_invitation_row)))
                }
            }
            h2 { "Invite a device" }
            form.card method="post" action="devices" {
                (render_form_id())
                div.fields {
                    @if self.is_admin { label { "Owner" input name="user" value=(self.form.user.as_deref().unwrap_or(self.user_name)) required; } }
                    label {
                        "Number of devices"
                        input name="uses" type="number" min="1" max="100000" value=(self.form.uses.unwrap_or(1)) required;
                    }
                }
                label.choice {
                    input type="checkbox" name="approval" value="true" checked[self.form.approval];
                    "Each device waits for an admin's approval"
                }
                @if self.is_admin {
                    label.choice {
                        input type="checkbox" name="pool" value="true" checked[self.form.pool];
                        "Each device may offer cloud sandboxes to every user"
                    }
                }
                div.actions { button.primary { "Make an invitation" } }
            }
        }
    }

    fn render_device_row(&self, device: &Device, now: Timestamp) -> [Html; 6] {
        let name = html! {
            a href=(format_device_path(&device.id)) { strong { (device.name) } }
            @if let Some(sandbox_count) = device.sandboxes { " " span.note { "pool of " (sandbox_count) } }
            br; span.note { (device.id) ", enrolled " (device.enrolled_at.strftime("%F")) }
        };
        let last_seen = match device.last_seen {
            Some(time) => render_time(time, now),
            None => html! { "never" },
        };
        let confirmation = format!(
            "Revoke {} ({})? {} Its sessions and logins end. This is final.",
            device.name,
            device.id,
            describe_revocation(device.state)
        );
        let actions = html! {
            @if device.state == DeviceState::Pending && self.is_admin {
                (render_post_button(&format!("devices/{}/approve", device.id), "Approve", None)) " "
            }
            @if device.state != DeviceState::Revoked {
                (render_post_button(&format!("devices/{}/revoke", device.id), "Revoke", Some(&confirmation)))
            }
        };
        [
            name,
            html! { (device.owner) },
            render_state_badge(device.state),
            render_version(device.version.as_deref(), device.platform.as_deref()),
            last_seen,
            actions,
        ]
    }
}

fn render_build_row(build: &WorkerBuild) -> [Html; 4] {
    let confirmation = "Send work to every device that has this build?";
    [
        html! { code { (build.checksum) } },
        render_version(build.version.as_deref(), build.platform.as_deref()),
        html! { (build.devices.join(", ")) },
        render_post_button(
            &format!("workers/{}/trust", build.checksum),
            "Trust",
            Some(confirmation),
        ),
    ]
}

fn render_version(version: Option<&str>, platform: Option<&str>) -> Html {
    html! { (version.unwrap_or("-")) " " span.note { (platform.unwrap_or_default()) } }
}

pub fn render_invitation(invitation: &Invitation) -> Html {
    html! {
        (render_breadcrumb("devices", "Devices"))
        h1 { "Invitation" }
        p {
            "Run this on the device, before " (invitation.expires_at.strftime("%F %R UTC"))
            ". Only this browser can show it, for one hour."
        }
        (render_copyable_command(&invitation.command))
    }
}

fn render_invitation_row(invitation: &OpenInvitation) -> [Html; 5] {
    [
        html! {
            code { (invitation.id) }
            @if invitation.approval { " " span.note { "needs approval" } }
            @if invitation.pool { " " span.note { "pool host" } }
        },
        html! { (invitation.owner) },
        html! { (invitation.uses) },
        html! { (invitation.expires_at.strftime("%F %R UTC")) },
        render_post_button(
            &format!("invitations/{}/revoke", invitation.id),
            "Withdraw",
            None,
        ),
    ]
}

pub fn render_device(details: &DeviceDetails, now: Timestamp) -> Html {
    let device = &details.device;
    html! {
        (render_breadcrumb("devices", "Devices"))
        h1 { (device.name) " is " (device.state) }
        p.meta {
            code { (device.id) } " of " (device.owner) ", enrolled " (render_time(device.enrolled_at, now))
            @if let Some(time) = device.last_seen { ", last seen " (render_time(time, now)) }
        }
        @if !details.projects.is_empty() { p { "Projects: " (details.projects.join(", ")) } }
        (render_device_exposure(details))
        (render_token_table("These tokens end if it is revoked.", &details.tokens))
    }
}

/// Renders the secrets and tokens that a device has had access to, and that outlive it.
pub fn render_device_exposure(details: &DeviceDetails) -> Html {
    html! {
        @if details.secrets.is_empty() {
            p { "It has pulled no secrets." }
        } @else {
            p {
                "It has pulled these secrets."
                @if details.device.state == DeviceState::Revoked { " " strong { "Replace them." } }
            }
            ul { @for secret in &details.secrets { li { code { (secret) } } } }
        }
        (render_token_table("It signed in with these tokens, which outlive it. If it is lost, revoke them.", &details.signed_in_with))
    }
}
