//! Renders hints for an MCP client, whose model calls tools and not methods or the command line.

use ara_proto::change::Notice;
use ara_proto::command::CommandResult;
use ara_proto::method::{Method, session, work};
use ara_proto::{Error, Hint, Reference};

pub fn render_error_hints(error: &mut Error) {
    error.hint = render_hint(&error.hint).into();
    if let Some(results) = &mut error.details.ran {
        render_denial_hints(results);
    }
}

pub fn render_notice_hints(notices: &mut [Notice]) {
    for notice in notices {
        notice.fix = render_hint(&notice.build_hint());
    }
}

/// Completes the hint of each denial that a scope would avoid. Such a hint ends with the advice to
/// request that scope.
pub fn render_denial_hints(results: &mut [CommandResult]) {
    for result in results {
        let CommandResult::Process(process) = result else {
            continue;
        };
        for denial in &mut process.denials {
            if denial.scope.is_some() {
                let request = render_method(session::RequestScopes::NAME);
                denial.fix = format!("{} with {request}", denial.fix);
            }
        }
    }
}

fn render_hint(hint: &Hint) -> String {
    hint.render(|reference| match reference {
        Reference::Method(name) => render_method(name),
        Reference::Signature { name, parameters } => render_signature(name, parameters),
        Reference::Revert(transaction) => {
            format!(
                "{} and transaction {transaction}",
                render_method(work::Revert::NAME)
            )
        }
        Reference::History => "the query history.list".to_owned(),
    })
}

fn render_method(name: &str) -> String {
    match name.strip_prefix("session.") {
        Some(action) => format!("ara_session action \"{action}\""),
        None => format!("`{name}`"),
    }
}

fn render_signature(name: &str, parameters: &[String]) -> String {
    // Only a person may give `of`.
    let parameters: Vec<_> = parameters
        .iter()
        .map(String::as_str)
        .filter(|parameter| *parameter != "of?")
        .collect();
    let parameters = parameters.join(", ");
    match name {
        work::Apply::NAME | work::Query::NAME => format!("ara_{name}({parameters})"),
        _ if name.starts_with("session.") => format!("{} with ({parameters})", render_method(name)),
        _ => format!("{name}({parameters})"),
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::hint;

    use super::*;

    #[test]
    fn session_method_is_rendered_as_an_action() {
        let hint = hint!["Call ", Reference::method("session.diff")];
        assert_eq!(render_hint(&hint), "Call ara_session action \"diff\"");
    }

    #[test]
    fn signature_omits_the_parameter_that_is_for_people() {
        let parameters = ["to?".to_owned(), "of?".to_owned()];
        let expected = "ara_session action \"rollback\" with (to?)";
        assert_eq!(render_signature("session.rollback", &parameters), expected);
    }

    #[test]
    fn text_that_resembles_a_reference_is_unchanged() {
        let text = "Run `ara history`";
        assert_eq!(render_hint(&text.into()), text);
    }
}
