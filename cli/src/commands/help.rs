//! `ara why` and `ara completions`.

use ara_proto::{Code, Result};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::output::{BOLD, format_table, paint};

#[derive(Args)]
pub struct Why {
    /// Such as ARA1603. Default: list them all
    code: Option<String>,
}

#[derive(Serialize)]
struct CodeDescription {
    code: Code,
    title: &'static str,
    explanation: &'static str,
    fix: String,
}

fn describe_code(code: Code) -> CodeDescription {
    CodeDescription {
        code,
        title: code.title(),
        explanation: code.explanation(),
        fix: code.default_hint().to_string(),
    }
}

impl Why {
    pub fn run(self, context: &Context) -> Result<()> {
        let Some(code) = self.code else {
            let descriptions: Vec<_> = Code::ALL.iter().copied().map(describe_code).collect();
            context.output.print_result(&descriptions, |rows| {
                format_table(rows, &["code", "title"], "")
            });
            return Ok(());
        };
        context
            .output
            .print_result(&describe_code(code.parse()?), |description| {
                let heading = paint(BOLD, format!("{}: {}", description.code, description.title));
                format!(
                    "{heading}\n\n{}\n\nFix: {}.",
                    description.explanation, description.fix
                )
            });
        Ok(())
    }
}

pub fn print_completions(
    context: &Context,
    mut root: clap::Command,
    shell: clap_complete::Shell,
) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "ara", &mut script);
    let script = String::from_utf8_lossy_owned(script);
    context
        .output
        .print_result(&json!({ "script": script }), |_| script);
    Ok(())
}
