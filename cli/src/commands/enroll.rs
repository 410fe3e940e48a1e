//! `ara enroll`.

use ara_device_agent::{Device, Enrollment, Home, Settings};
use ara_proto::device::EnrollResponse;
use ara_proto::{Code, Error, Result};
use clap::Args;
use serde_json::json;

use super::hub_args::HubArgs;
use super::login::exchange_and_save;
use crate::context::Context;
use crate::login::Login;
use crate::output::escape_line;
use crate::params::read_text;

#[derive(Args)]
pub struct Enroll {
    #[command(flatten)]
    hub: HubArgs,
    /// The invitation from `ara device invite`; `-` reads it from standard input. Without one, a device that is
    /// enrolled only changes how it reaches its Hub
    #[arg(long)]
    token: Option<String>,
    /// What to call this device. Default: its host name
    #[arg(long, requires = "token")]
    name: Option<String>,
    /// Replace an enrolment that still works
    #[arg(long, requires = "token")]
    force: bool,
}

impl Enroll {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Some(token) = self.token else {
            return update_connection(context, &self.hub).await;
        };
        let home = &context.home;
        let hub = self.hub.resolve(home)?;
        if !self.force {
            check_not_enrolled(home).await?;
        }
        let invitation = if token == "-" { read_text("-")? } else { token };
        let enrollment = Enrollment {
            hub: hub.clone(),
            invitation,
            name: self.name,
        };
        let response = Device::enroll(home, enrollment).await?;
        // Bind an existing login to the new device. An expired one has nothing left to revoke.
        if let Some(login) = Login::load(home)?
            && !login.own_hub
            && login.hub.url == hub.url
            && let Err(error) = exchange_and_save(home, login).await
            && error.code != Code::NotSignedIn
        {
            return Err(error);
        }
        let mut result = serde_json::to_value(&response)?;
        result["id"] = json!(response.device);
        context
            .output
            .print_result(&result, |_| format_next_steps(&response));
        Ok(())
    }
}

/// Fails if `home` has an enrollment that its Hub has not rejected.
async fn check_not_enrolled(home: &Home) -> Result<()> {
    let Some(settings) = Settings::find(home)?.filter(|settings| !settings.revoked) else {
        return Ok(());
    };
    if let Err(error) = Device::report_settings(home).await
        && matches!(error.code, Code::DeviceRevoked | Code::BadSignature)
    {
        return Ok(());
    }
    let message = format!(
        "this machine is enrolled with {} as `{}`",
        settings.hub.address(),
        settings.name
    );
    Err(Error::new(Code::AlreadyExists, message)
        .with_hint("If that Hub has moved, omit `--token`. To become a new device, pass `--force`"))
}

fn format_next_steps(response: &EnrollResponse) -> String {
    let name = escape_line(&response.name);
    let approval_note = if response.awaiting_approval {
        " An admin has yet to approve it."
    } else {
        ""
    };
    if response.pool {
        return format!(
            "Enrolled as the pool host `{name}`.{approval_note}\nNext, offer its sandboxes with \
             `ara agent run --pool`, or from each login on with `ara agent install --pool`."
        );
    }
    let homebrew_option = if cfg!(target_os = "macos") {
        "`brew services start ara` or "
    } else {
        ""
    };
    format!(
        "Enrolled as `{name}`, owned by {}.{approval_note}\nNext, start the agent with \
         {homebrew_option}`ara agent install`, and register a directory with `ara project add DIR`. \
         To review and approve from here, also run `ara login`.",
        escape_line(&response.owner),
    )
}

/// Changes how an enrolled device, and a login with the same Hub, connect.
async fn update_connection(context: &Context, args: &HubArgs) -> Result<()> {
    let home = &context.home;
    let hub = args.apply_to(Settings::load(home)?.hub)?;
    let previous_hub = Device::set_hub_url(home, hub.clone()).await?;
    if let Some(mut login) = Login::load(home)?
        && login.hub.url == previous_hub.url
    {
        login.hub = hub.clone();
        login.save(home)?;
    }
    context
        .output
        .print_result(&json!({"url": hub.address()}), |_| {
            format!("This device now reaches its Hub at {}.", hub.address())
        });
    Ok(())
}
