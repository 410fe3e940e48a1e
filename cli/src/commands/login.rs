//! `ara login` and `ara logout`.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use ara_client::{ConnectionConfig, Transport};
use ara_device_agent::{Home, Settings};
use ara_proto::method::admin::{IssuedToken, LogIn, LogOut, TerminalSignIn};
use ara_proto::{Code, Error, Result, generate_random_text};
use clap::Args;
use serde_json::json;

use super::hub_args::HubArgs;
use super::open::open_in_browser;
use crate::context::Context;
use crate::environment::get_variable;
use crate::login::Login;
use crate::output::{Output, escape_line, format_expiry};
use crate::params::read_text;

const BROWSER_SIGN_IN_TIMEOUT: Duration = Duration::from_secs(600);
const SIGN_IN_POLL_SECONDS: f64 = 20.0;

#[derive(Args)]
pub struct LoginArgs {
    #[command(flatten)]
    hub: HubArgs,
    /// A token from `ara token create`; `-` reads it from standard input. Default: ARA_TOKEN, or else OIDC in a browser
    #[arg(long)]
    token: Option<String>,
}

impl LoginArgs {
    pub async fn run(self, context: &Context) -> Result<()> {
        let hub = self.hub.resolve(&context.home)?;
        let token = match self.token.or_else(|| get_variable("ARA_TOKEN")) {
            Some(token) if token == "-" => read_text("-")?,
            Some(token) => token,
            None => sign_in_with_browser(context, &hub).await?,
        };
        let url = hub.address().to_owned();
        let login = Login {
            token,
            own_hub: false,
            hub,
        };
        let IssuedToken {
            user, expires_at, ..
        } = exchange_and_save(&context.home, login).await?;
        context
            .output
            .print_result(&json!({"url": url, "user": user}), |_| {
                format!(
                    "Signed in to {url} as {}{}.",
                    escape_line(&user),
                    format_expiry(expires_at)
                )
            });
        if let Some(settings) = Settings::find(&context.home)?
            && settings.hub.address() == url
            && settings.owner != user
        {
            let message = format!(
                "this device belongs to {}, whose agents can work here and yours cannot",
                settings.owner
            );
            let hint =
                "Enrol it with `--force` and an invitation of your own, from `ara device invite`";
            context
                .output
                .print_warning(&Error::new(Code::Forbidden, message).with_hint(hint));
        }
        Ok(())
    }
}

pub async fn run_logout(context: &Context) -> Result<()> {
    let Some(login) = Login::load(&context.home)?.filter(|login| !login.own_hub) else {
        return Err(
            Error::new(Code::NotSignedIn, "this home has no login from `ara login`")
                .with_hint("Nothing to do"),
        );
    };
    if let Err(error) = login.create_client()?.call(&LogOut {}).await
        && error.code != Code::NotSignedIn
    {
        return Err(error);
    }
    Login::delete(&context.home)?;
    context
        .output
        .print_result(&json!({"url": login.hub.address()}), |_| {
            "Signed out.".to_owned()
        });
    Ok(())
}

/// Has the person approve this terminal on the Hub's page, and returns the token that results.
async fn sign_in_with_browser(context: &Context, hub: &ConnectionConfig) -> Result<String> {
    let transport = Transport::new(hub.clone())?;
    let deadline = Instant::now() + BROWSER_SIGN_IN_TIMEOUT;
    let mut request = TerminalSignIn {
        secret: generate_random_text(40),
        wait: None,
    };
    while Instant::now() < deadline {
        if let Some(issued) = transport.poll_sign_in(&request).await? {
            return Ok(issued.token);
        }
        // The first poll returns at once, and shows that the Hub supports browser sign-in.
        if request.wait.is_none() {
            show_sign_in_page(context, hub, &request);
            request.wait = Some(SIGN_IN_POLL_SECONDS);
        }
    }
    Err(
        Error::new(Code::NotSignedIn, "nobody signed this terminal in")
            .with_hint("Run `ara login` again"),
    )
}

fn show_sign_in_page(context: &Context, hub: &ConnectionConfig, request: &TerminalSignIn) {
    let request_id = request.compute_request_id();
    let url = format!("{}/terminal/{request_id}", hub.address());
    let code = TerminalSignIn::format_code(request_id);
    // Printed under `--json` too, since the sign-in cannot continue without it.
    Output::TEXT.eprint(format!(
        "Open this page, and check that it shows {code}:\n{url}"
    ));
    if !context.output.json && std::io::stderr().is_terminal() {
        open_in_browser(&url);
    }
}

/// Exchanges the token of `login` for one that is revoked with this device, and saves that.
pub async fn exchange_and_save(home: &Home, mut login: Login) -> Result<IssuedToken> {
    let device = Settings::find(home)?
        .filter(|settings| !settings.revoked)
        .map(|settings| settings.device);
    let issued = login.create_client()?.call(&LogIn { device }).await?;
    login.token = issued.token.clone();
    login.save(home)?;
    Ok(issued)
}
