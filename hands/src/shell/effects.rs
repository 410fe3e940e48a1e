//! The effects that a command may have had and that no undo reverses.

use ara_history::ExcludedPath;
use ara_proto::Scope;
use ara_proto::change::IrreversibleEffect;
use ara_proto::command::process::Run;
use ara_sandbox::Level;

use super::context::CommandContext;
use super::write_set::WriteSet;

pub fn list_irreversible_effects(
    context: &CommandContext,
    run: &Run,
    has_used_proxy: bool,
    write_set: &WriteSet,
    excluded_paths: &[ExcludedPath],
    level: Level,
    has_complete_log: bool,
) -> Vec<IrreversibleEffect> {
    let mut effects = Vec::new();
    let mut add_command_effect = |reason: &str| {
        // Masking comes first: a secret could not be found once it is truncated.
        let command = context.secrets.get_mask().mask_text(&run.command);
        effects.push(IrreversibleEffect {
            what: format!("{:.80}", command.lines().next().unwrap_or_default()),
            reason: reason.to_owned(),
        });
    };
    // Neither the direct connections that `net` allows nor a background command's later ones have
    // been counted.
    let may_have_connected =
        has_used_proxy || run.background || context.caller.scopes.allows(&Scope::Net);
    if context.caller.has_network_access() && may_have_connected {
        add_command_effect("any network request that it made stands");
    }
    if context.can_access_outside_project() {
        add_command_effect("anything that it wrote outside the project stays");
    }
    if run.background && !write_set.is_empty() && !has_complete_log {
        add_command_effect(
            "an undo stops it, but what it wrote without a write log counts as an external edit and stays",
        );
    }
    // Landlock cannot make a path read-only below a writable directory, so only the broker can.
    if level == Level::Landlock && !has_complete_log && !context.caller.is_agent() {
        for excluded in write_set.list_read_only_exclusions(excluded_paths) {
            effects.push(IrreversibleEffect {
                what: excluded.path.to_string(),
                reason: "history excludes it, and without namespaces a command could change it"
                    .to_owned(),
            });
        }
    }
    effects
}
