//! Rolling back and reverting, always after a preview.

use ara_proto::command::process::{self, ProcessInfo, ProcessStatus};
use ara_proto::hands::Action;
use ara_proto::method::run;
use ara_proto::method::session::Interrupt;
use ara_proto::method::work::{Revert, Rollback, Timeline, TransactionResponse};
use ara_proto::{Checksum, Code, Error, Result, SessionId};
use axum::Form;
use axum::extract::{Path, Query};
use axum::response::Response;
use maud::Html;

use crate::web::session_context::SessionContext;
use crate::web::templates::undo::{UndoPreview, UndoTarget, list_unsure_paths, render_undo_result};

/// Keeping a file can expose a conflict in another, so the dry run is repeated up to this often.
const MAX_KEEP_ROUNDS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum UndoMode {
    DryRun,
    Apply,
}

/// An undo, with the conflicting paths that it leaves as they are.
struct Undo<'a> {
    context: &'a SessionContext,
    target: &'a UndoTarget,
    kept_paths: Vec<String>,
}

impl<'a> Undo<'a> {
    fn new(context: &'a SessionContext, target: &'a UndoTarget) -> Self {
        Self {
            context,
            target,
            kept_paths: Vec::new(),
        }
    }

    /// Undoes the target. Of its unsure changes, only `unsure_paths` are undone.
    async fn execute(
        &self,
        mode: UndoMode,
        unsure_paths: Vec<String>,
    ) -> Result<TransactionResponse> {
        let context = self.context;
        let dry_run = mode == UndoMode::DryRun;
        let undo_unsure = Some(unsure_paths);
        let UndoTarget { path, from, .. } = self.target;
        let paths = path
            .as_ref()
            .map(|path| from.iter().chain([path]).cloned().collect());
        let mut keep = None;
        if !self.kept_paths.is_empty() {
            keep = Some(self.kept_paths.clone());
        }
        if let Some(transaction) = self.target.transaction.clone() {
            let revert = Revert {
                transaction,
                paths,
                keep,
                dry_run,
                undo_unsure,
            };
            return context.call_in_project(revert).await;
        }
        let to = self.target.to.clone();
        let mut rollback = Rollback {
            to,
            paths,
            keep,
            dry_run,
            undo_unsure,
            ..Rollback::default()
        };
        if context.has_ended() {
            rollback.of = Some(context.session.id.clone());
            context.call_in_project(rollback).await
        } else {
            context.call_in_session(rollback).await
        }
    }

    /// Returns the dry run that leaves unsure changes. With `target.keep_conflicts`, it adds the
    /// conflicting paths to `kept_paths`.
    async fn build_plan(&mut self) -> Result<TransactionResponse> {
        let mut plan = self.execute(UndoMode::DryRun, Vec::new()).await;
        for _ in 0..MAX_KEEP_ROUNDS {
            let conflicting_paths = plan
                .as_ref()
                .err()
                .and_then(|error| error.details.keep.clone());
            match conflicting_paths {
                Some(paths) if self.target.keep_conflicts => self.kept_paths.extend(paths),
                _ => break,
            }
            plan = self.execute(UndoMode::DryRun, Vec::new()).await;
        }
        plan
    }

    /// Hashes the effect of `plan`. If its diffs omit content, the hash also covers the workspace's
    /// revision, so that any later change invalidates the preview.
    fn compute_fingerprint(&self, plan: &TransactionResponse) -> Result<String> {
        let omits_content = plan.more_changes > 0
            || plan.changes.iter().any(|change| {
                change.truncated
                    || change
                        .diff
                        .as_ref()
                        .is_some_and(|diff| diff.contains("\nBinary files "))
            });
        let revision = if omits_content { plan.revision } else { 0 };
        let json =
            serde_json::to_vec(&(&plan.changes, plan.more_changes, &self.kept_paths, revision))?;
        Ok(Checksum::compute(json).to_string())
    }

    fn check_fingerprint(&self, plan: &TransactionResponse, expected: Option<&str>) -> Result<()> {
        if expected == Some(self.compute_fingerprint(plan)?.as_str()) {
            return Ok(());
        }
        Err(stale_preview_error())
    }

    async fn load_timeline(&self) -> Result<Timeline> {
        self.context
            .execute_as_reviewer(Action::Timeline { cursor: None })
            .await
    }

    /// Lists the running processes that the undo would stop.
    async fn list_affected_processes(&self, timeline: &Timeline) -> Result<Vec<ProcessInfo>> {
        if self.context.has_ended() {
            return Ok(Vec::new());
        }
        let action = Action::from_query(process::List {});
        let process::ListResult { mut processes } =
            self.context.execute_as_reviewer(action).await?;
        let undone_turns = self.target.select_turns(timeline);
        processes.retain(|process| {
            let turn = timeline
                .turns
                .iter()
                .find(|turn| turn.processes.contains(&process.id));
            let is_undone = match turn {
                Some(turn) => undone_turns
                    .iter()
                    .any(|undone| undone.checkpoint == turn.checkpoint),
                // Its turn is older than this page of the timeline.
                None => {
                    self.target.transaction.is_none() && undone_turns.len() == timeline.turns.len()
                }
            };
            is_undone && process.status == ProcessStatus::Running
        });
        Ok(processes)
    }
}

fn stale_preview_error() -> Error {
    Error::new(
        Code::StaleRevision,
        "nothing was undone: there has been more work since the preview",
    )
}

pub async fn preview_undo(context: SessionContext, Query(target): Query<UndoTarget>) -> Response {
    let content = load_preview(&context, &target).await;
    context.respond(target.get_label(), content).await
}

async fn load_preview(context: &SessionContext, target: &UndoTarget) -> Result<Html> {
    let mut undo = Undo::new(context, target);
    let timeline = undo.load_timeline().await?;
    let processes = undo.list_affected_processes(&timeline).await?;
    let plan = undo.build_plan().await;
    let mut fingerprint = None;
    let mut unsure_fingerprint = None;
    let mut plan_with_unsure = None;
    if let Ok(plan) = &plan {
        fingerprint = Some(undo.compute_fingerprint(plan)?);
        // Users need to see an unsure change to decide whether it is their own.
        let unsure_paths = list_unsure_paths(plan);
        if !unsure_paths.is_empty() {
            plan_with_unsure = Some(undo.execute(UndoMode::DryRun, unsure_paths).await);
        }
    }
    if let Some(Ok(plan)) = &plan_with_unsure {
        unsure_fingerprint = Some(undo.compute_fingerprint(plan)?);
    }
    let filter = run::List {
        session: Some(context.session.id.clone()),
        project: None,
    };
    let preview = UndoPreview {
        target,
        session_path: context.get_path(),
        runs: context.user.call(filter).await?,
        timeline,
        processes,
        kept_paths: undo.kept_paths,
        plan,
        fingerprint,
        plan_with_unsure,
        unsure_fingerprint,
    };
    Ok(preview.render())
}

/// Stops the session's foreground commands, so that the preview can list their changes.
pub async fn stop_commands(context: SessionContext, Query(target): Query<UndoTarget>) -> Response {
    let preview_url = target.format_url(&context.get_path(), "undo");
    match context.call_in_session(Interrupt {}).await {
        Ok(_) => context.user.redirect_to(&preview_url),
        Err(error) => {
            preview_undo(context.with_form_error(&preview_url, error), Query(target)).await
        }
    }
}

pub async fn apply_undo(
    context: SessionContext,
    Query(target): Query<UndoTarget>,
    Form(fields): Form<Vec<(String, String)>>,
) -> Response {
    let session_path = context.get_path();
    let response = apply_previewed_undo(&context, &target, &UndoForm(fields)).await;
    match context
        .user
        .redirect_to_result(&format!("{session_path}/undone"), response)
        .await
    {
        Ok(response) => response,
        Err(error) => {
            let preview_url = target.format_url(&session_path, "undo");
            preview_undo(context.with_form_error(&preview_url, error), Query(target)).await
        }
    }
}

/// The fields of the preview's form, in which names repeat.
struct UndoForm(Vec<(String, String)>);

impl UndoForm {
    fn list_values(&self, name: &str) -> impl Iterator<Item = &str> {
        let fields = self.0.iter().filter(move |(field, _)| field == name);
        fields.map(|(_, value)| value.as_str())
    }

    /// Returns whether the checkbox of `path`, or of a directory that contains it, is selected.
    fn selects(&self, path: &str) -> bool {
        self.list_values("unsure").any(|selected| selected == path)
            || self
                .list_values("unsure_prefix")
                .any(|prefix| path.starts_with(prefix))
    }
}

/// Applies `target`, unless its effect differs from the preview's.
async fn apply_previewed_undo(
    context: &SessionContext,
    target: &UndoTarget,
    form: &UndoForm,
) -> Result<TransactionResponse> {
    let mut undo = Undo::new(context, target);
    // A dry run lacks the changes of a command that is still running.
    let processes = undo
        .list_affected_processes(&undo.load_timeline().await?)
        .await?;
    if processes.iter().any(|process| !process.background) {
        return Err(stale_preview_error());
    }
    let plan = undo.build_plan().await?;
    undo.check_fingerprint(&plan, form.list_values("previewed").next())?;
    let unsure_paths = list_unsure_paths(&plan);
    let mut selected_paths = unsure_paths.clone();
    selected_paths.retain(|path| form.selects(path));
    if !selected_paths.is_empty() {
        let plan_with_unsure = undo.execute(UndoMode::DryRun, unsure_paths).await?;
        undo.check_fingerprint(
            &plan_with_unsure,
            form.list_values("previewed_unsure").next(),
        )?;
    }
    undo.execute(UndoMode::Apply, selected_paths).await
}

pub async fn show_undo_result(
    context: SessionContext,
    Path((_, result_id)): Path<(SessionId, String)>,
) -> Response {
    let response = context.user.load_result(&result_id).await;
    let content = response.map(|response| render_undo_result(&context.get_path(), &response));
    context.respond("Undo", content).await
}
