//! `ara open`.

use std::io::IsTerminal;
use std::process::{Command, Stdio};

use ara_proto::method::admin::CreateSignInLink;
use ara_proto::{Code, Result, ResultExt, parse_url};
use clap::Args;

use crate::context::Context;
use crate::output::{escape_line, paint};

#[derive(Args)]
pub struct Open {
    /// Show the link as a QR code, for a phone
    #[arg(long)]
    qr: bool,
}

impl Open {
    pub async fn run(self, context: &Context) -> Result<()> {
        let link = context.call(&CreateSignInLink {}).await?;
        if self.qr {
            let code = qrcode::QrCode::new(&link.url)
                .with_code(Code::TooLarge, "the link does not fit a QR code")?;
            let black_on_white = anstyle::AnsiColor::Black.on(anstyle::AnsiColor::BrightWhite);
            let image = code.render::<qrcode::render::unicode::Dense1x2>().build();
            for row in image.lines() {
                context.output.print(paint(black_on_white, row));
            }
        } else if !context.output.json && std::io::stdout().is_terminal() {
            open_in_browser(&link.url);
        }
        context.output.print_result(&link, |link| {
            format!(
                "This link signs in once, within five minutes:\n{}",
                escape_line(&link.url)
            )
        });
        Ok(())
    }
}

/// Opens `url` in the default browser. Failures are ignored, since callers also print the URL.
pub fn open_in_browser(url: &str) {
    if parse_url(url).is_err() {
        return;
    }
    let opener = if cfg!(target_os = "macos") {
        "open"
    } else {
        "xdg-open"
    };
    let _ = Command::new(opener)
        .arg(url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}
