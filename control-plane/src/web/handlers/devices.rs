//! Devices, invitations, and worker builds that are not yet trusted.

use ara_proto::method::fleet::{
    ApproveDevice, DeviceState, Invitation, Invite, ListDevices, ListInvitations, ListWorkers,
    RevokeDevice, RevokeInvitation, ShowDevice, TrustWorker, WorkerState,
};
use ara_proto::{InvitationId, Result};
use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use maud::Html;

use crate::web::templates::devices::{
    DevicesPage, InvitationForm, describe_revocation, format_device_path, render_device,
    render_invitation,
};
use crate::web::templates::layout::Section;
use crate::web::user::WebUser;

pub async fn list_devices(user: WebUser) -> Response {
    respond_with_devices(user, InvitationForm::default()).await
}

async fn respond_with_devices(user: WebUser, form: InvitationForm) -> Response {
    let content = load_devices_page(&user, form).await;
    user.respond(Some(Section::Devices), "Devices", content)
        .await
}

async fn load_devices_page(user: &WebUser, form: InvitationForm) -> Result<Html> {
    let is_admin = user.caller.is_admin();
    let mut untrusted_builds = Vec::new();
    if is_admin {
        untrusted_builds = user.call(ListWorkers {}).await?;
        untrusted_builds
            .retain(|build| build.state == WorkerState::Waiting && !build.devices.is_empty());
    }
    let page = DevicesPage {
        devices: user.call(ListDevices {}).await?,
        invitations: user.call(ListInvitations {}).await?,
        untrusted_builds,
        user_name: &user.caller.name,
        is_admin,
        form,
    };
    Ok(page.render(user.now()))
}

async fn finish_form(user: WebUser, next_path: &str, notice: Result<String>) -> Response {
    match user.redirect_with_notice(next_path, notice).await {
        Ok(response) => response,
        Err(error) => list_devices(user.with_form_error("devices", error)).await,
    }
}

pub async fn show_device(user: WebUser, Path(device): Path<String>) -> Response {
    let details = user.call(ShowDevice { device }).await;
    let content = details.map(|details| render_device(&details, user.now()));
    user.respond(Some(Section::Devices), "Device", content)
        .await
}

pub async fn create_invitation(user: WebUser, Form(form): Form<InvitationForm>) -> Response {
    let params = Invite {
        user: form.user.clone(),
        uses: form.uses,
        approval: form.approval,
        pool: form.pool,
        expires_in: None,
    };
    let invitation = user.call(params).await;
    match user.redirect_to_result("invitations/new", invitation).await {
        Ok(response) => response,
        Err(error) => respond_with_devices(user.with_form_error("devices", error), form).await,
    }
}

pub async fn show_invitation(user: WebUser, Path(result_id): Path<String>) -> Response {
    let invitation = user.load_result::<Invitation>(&result_id).await;
    let content = invitation.map(|invitation| render_invitation(&invitation));
    user.respond(Some(Section::Devices), "Invitation", content)
        .await
}

pub async fn revoke_invitation(user: WebUser, Path(invitation): Path<InvitationId>) -> Response {
    let notice = format!("Withdrew `{invitation}`. Devices that have used it stay.");
    let result = user.call(RevokeInvitation { invitation }).await;
    finish_form(user, "devices", result.and(Ok(notice))).await
}

pub async fn approve_device(user: WebUser, Path(device): Path<String>) -> Response {
    let approved = user.call(ApproveDevice { device }).await;
    finish_form(
        user,
        "devices",
        approved.map(|device| format!("Approved {}.", device.name)),
    )
    .await
}

pub async fn trust_worker(user: WebUser, Path(checksum): Path<String>) -> Response {
    let trusted = user
        .call(TrustWorker {
            checksum,
            identity: None,
        })
        .await;
    let notice = trusted.map(|build| format!("Trusted `{:.12}`.", build.checksum));
    finish_form(user, "devices", notice).await
}

pub async fn revoke_device(user: WebUser, Path(device): Path<String>) -> Response {
    // The state is read first, because `revoked` replaces it.
    let device = match user.call(ShowDevice { device }).await {
        Ok(details) => details.device,
        Err(error) => return list_devices(user.with_form_error("devices", error)).await,
    };
    let device_path = format_device_path(&device.id);
    if device.state == DeviceState::Revoked {
        return user.redirect_to(&device_path);
    }
    let revoked = user
        .call(RevokeDevice {
            device: device.id.to_string(),
        })
        .await;
    let notice = revoked.map(|details| {
        let mut notice = describe_revocation(device.state).to_owned();
        for token in &details.tokens {
            notice += &format!(" The token `{}` of {} ended with it.", token.id, token.user);
        }
        notice
    });
    finish_form(user, &device_path, notice).await
}
