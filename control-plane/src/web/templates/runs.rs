//! The list of runs, and the runs of one session as a conversation.

use ara_proto::format::pluralize;
use ara_proto::method::fleet::Project;
use ara_proto::method::run::{Event, Model, Run, Usage};
use ara_proto::method::session::{Approval, CLOUD, Session, SessionState};
use ara_proto::{RunId, Timestamp};
use maud::{Html, html};
use serde::Deserialize;

use super::approvals::{ApprovalOrigin, render_approval_form};
use super::badge::render_state_badge;
use super::components::{
    render_breadcrumb, render_empty_state, render_error, render_form_id, render_post_button,
    render_table, render_time,
};
use super::session::{format_run_path, format_session_path, render_session_summary};
use super::transcript::render_transcript;
use crate::brain::{add_usage, format_usage};

/// The fields of the forms that start a run and that follow one up.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PromptForm {
    pub prompt: String,
    pub project: Option<String>,
    pub target: Option<String>,
    pub model: Option<String>,
    /// In dollars.
    pub budget: Option<String>,
    /// The run that a follow-up continues.
    pub run: Option<RunId>,
}

impl PromptForm {
    /// Renders the choice of model and budget. `default_model` is selected unless the form has one.
    fn render_options(&self, models: &[Model], default_model: Option<&str>) -> Html {
        let selected_model = self.model.as_deref().or(default_model);
        html! {
            label {
                "Model"
                select name="model" {
                    @for model in models { option selected[selected_model == Some(model.id.as_str())] { (model.id) } }
                }
            }
            label {
                "Budget ($)"
                input name="budget" type="number" min="0.01" step="0.01" placeholder="default" value=[&self.budget];
            }
        }
    }
}

pub struct RunsPage {
    pub runs: Vec<Run>,
    pub models: Vec<Model>,
    pub projects: Vec<Project>,
    pub has_cloud: bool,
    pub form: PromptForm,
}

impl RunsPage {
    pub fn render(&self, now: Timestamp) -> Html {
        let rows = self.runs.iter().map(|run| {
            [
                html! { a href=(format_run_path(&run.id)) { (format!("{:.140}", run.prompt)) } },
                render_state_badge(run.state),
                html! { (format_usage(&run.usage)) },
                render_time(run.started_at, now),
            ]
        });
        html! {
            h1 { "Runs" }
            @if self.models.is_empty() {
                (render_empty_state("No model is set. An admin adds one with `ara model add`."))
            } @else if self.projects.is_empty() {
                (render_empty_state("You have no project yet. Run `ara project add` on an enrolled device."))
            } @else {
                (self.render_start_form())
            }
            div #runs data-live {
                @if !self.runs.is_empty() { (render_table(["Prompt", "State", "Used", "Started"], rows)) }
            }
        }
    }

    fn render_start_form(&self) -> Html {
        let form = &self.form;
        let default_model = self.models.iter().find(|model| model.default);
        html! {
            form.card method="post" action="runs" {
                (render_form_id())
                label { "What should the agent do?" textarea name="prompt" rows="3" required { (form.prompt) } }
                div.fields {
                    label {
                        "Project"
                        select name="project" {
                            @for project in &self.projects {
                                option value=(project.id) selected[form.project.as_deref() == Some(project.id.as_str())] {
                                    (project.name) " (" (project.device_name) ")"
                                }
                            }
                        }
                    }
                    @if self.has_cloud {
                        label {
                            "Where"
                            select name="target" {
                                option value="" { "Where the project is" }
                                option value=(CLOUD) selected[form.target.as_deref() == Some(CLOUD)] { "In a cloud sandbox" }
                            }
                        }
                    }
                    (form.render_options(&self.models, default_model.map(|model| model.id.as_str())))
                    button.primary { "Start" }
                }
            }
        }
    }
}

/// A run with all of its events so far.
pub struct RunTranscript {
    pub run: Run,
    pub events: Vec<Event>,
}

/// The newest run of a session.
pub struct RunProgress {
    pub transcript: RunTranscript,
    pub pending_approvals: Vec<Approval>,
    /// The sum over the session's other runs, if it has any.
    pub earlier_usage: Option<Usage>,
}

impl RunProgress {
    /// Renders `#events` and `#status`. While the run is open, `data-next` is the URL to poll.
    pub fn render(&self, now: Timestamp) -> Html {
        let RunTranscript { run, events } = &self.transcript;
        let run_path = format_run_path(&run.id);
        let mut next_url = None;
        if !run.state.is_terminal() {
            next_url = Some(format!("{run_path}/events"));
        }
        html! {
            div #events.transcript role="log" aria-label="What the agent says and does" data-next=[&next_url] {
                (render_transcript(events))
            }
            div #status {
                @for approval in &self.pending_approvals {
                    (render_approval_form(approval, ApprovalOrigin::RunPage(&run.id), now))
                }
                (render_run_status(run, now))
                @if let Some(earlier_usage) = self.earlier_usage {
                    p.meta { "In all: " (format_usage(&add_usage(earlier_usage, &run.usage))) }
                }
                div.actions {
                    a.button href=(format_session_path(&run.session)) { "Review its turns" }
                    @if next_url.is_some() {
                        (render_post_button(&format!("{run_path}/cancel"), "Cancel the run", None))
                    } @else {
                        (render_rollback_link(run, 0))
                    }
                }
            }
        }
    }
}

pub struct ConversationPage {
    pub session: Session,
    /// The runs before the newest one that the page shows, oldest first.
    pub earlier_runs: Vec<RunTranscript>,
    /// The run before `earlier_runs`, if the page omits any.
    pub previous_run: Option<RunId>,
    /// The number of runs that the page omits between `earlier_runs` and the newest.
    pub skipped_run_count: usize,
    pub progress: RunProgress,
    pub models: Vec<Model>,
    pub form: PromptForm,
}

impl ConversationPage {
    pub fn render(&self, now: Timestamp) -> Html {
        let run = &self.progress.transcript.run;
        html! {
            (render_breadcrumb("runs", "Runs"))
            h1 { "Run" }
            p.meta { (render_session_summary(&self.session)) }
            @if let Some(run_id) = &self.previous_run { p { a href=(format_run_path(run_id)) { "Earlier messages" } } }
            @for (index, RunTranscript { run, events }) in self.earlier_runs.iter().enumerate() {
                p.prompt { (run.prompt) }
                div.transcript { (render_transcript(events)) }
                (render_run_status(run, now))
                p { (render_rollback_link(run, self.earlier_runs.len() - index + self.skipped_run_count)) }
            }
            @if self.skipped_run_count > 0 {
                p { a href=(format_run_path(&run.id)) { (pluralize(self.skipped_run_count, "later message")) } }
            }
            p.prompt { (run.prompt) }
            (self.progress.render(now))
            @if self.session.state == SessionState::Live {
                (self.render_follow_up_form(run))
            } @else {
                p.note { "Its session has ended, so it takes no follow-up. " a href="runs" { "Start a new run" } "." }
            }
        }
    }

    /// A message to an active run steers it, and cannot change its model or budget.
    fn render_follow_up_form(&self, run: &Run) -> Html {
        html! {
            form.card method="post" action="runs" {
                (render_form_id())
                input type="hidden" name="run" value=(run.id);
                label { "Follow up" textarea name="prompt" rows="2" required { (self.form.prompt) } }
                div.fields {
                    fieldset #run-options.fields disabled[!run.state.is_terminal()] {
                        (self.form.render_options(&self.models, Some(&run.model)))
                    }
                    button.primary { "Send" }
                }
            }
        }
    }
}

fn render_run_status(run: &Run, now: Timestamp) -> Html {
    html! {
        @if let Some(error) = &run.error { (render_error(error)) }
        p.meta {
            (render_state_badge(run.state)) " " (run.model) ", " (format_usage(&run.usage))
            ", started " (render_time(run.started_at, now))
        }
    }
}

fn render_rollback_link(run: &Run, follow_up_count: usize) -> Html {
    html! {
        @if let Some(checkpoint) = &run.checkpoint {
            a.button href={ (format_session_path(&run.session)) "/undo?to=" (checkpoint) } {
                "Roll this run back"
                @if follow_up_count > 0 { ", with its " (pluralize(follow_up_count, "follow-up")) }
                "…"
            }
        }
    }
}
