//! States as colored labels. The text carries the meaning, and the color only reinforces it.

use std::fmt::Display;

use ara_proto::change::ChangeKind;
use ara_proto::command::process::ProcessStatus;
use ara_proto::format::split_camel_case;
use ara_proto::method::admin::UserState;
use ara_proto::method::fleet::{DeviceState, MachineState};
use ara_proto::method::run::RunState;
use ara_proto::method::session::SessionState;
use ara_proto::method::work::TurnState;
use maud::{Html, html};

#[derive(Clone, Copy)]
pub enum BadgeStyle {
    Success,
    Failure,
    InProgress,
    Warning,
    Neutral,
}

/// A state that is shown as a badge.
pub trait BadgeState: Display {
    fn get_style(&self) -> BadgeStyle;
}

pub fn render_state_badge(state: impl BadgeState) -> Html {
    render_badge(&split_camel_case(&state.to_string()), state.get_style())
}

pub fn render_badge(label: &str, style: BadgeStyle) -> Html {
    let class = match style {
        BadgeStyle::Success => "success",
        BadgeStyle::Failure => "failure",
        BadgeStyle::InProgress => "in-progress",
        BadgeStyle::Warning => "warning",
        BadgeStyle::Neutral => "neutral",
    };
    html! { span class={ "badge " (class) } { (label) } }
}

impl BadgeState for ChangeKind {
    fn get_style(&self) -> BadgeStyle {
        match self {
            Self::Added => BadgeStyle::Success,
            Self::Deleted => BadgeStyle::Failure,
            Self::Modified | Self::Renamed => BadgeStyle::InProgress,
        }
    }
}

impl BadgeState for DeviceState {
    fn get_style(&self) -> BadgeStyle {
        match self {
            Self::Online => BadgeStyle::Success,
            Self::Untrusted | Self::Revoked => BadgeStyle::Failure,
            Self::Paused | Self::Pending => BadgeStyle::Warning,
            Self::Offline => BadgeStyle::Neutral,
        }
    }
}

impl BadgeState for MachineState {
    fn get_style(&self) -> BadgeStyle {
        match self {
            Self::Active | Self::Warm => BadgeStyle::Success,
            Self::Discarded => BadgeStyle::Failure,
            Self::Starting | Self::Closing => BadgeStyle::InProgress,
            Self::Expired => BadgeStyle::Neutral,
        }
    }
}

impl BadgeState for ProcessStatus {
    fn get_style(&self) -> BadgeStyle {
        match self {
            Self::Exited => BadgeStyle::Success,
            Self::Timeout | Self::Interrupted => BadgeStyle::Failure,
            Self::Running => BadgeStyle::InProgress,
            Self::Killed | Self::Skipped => BadgeStyle::Neutral,
        }
    }
}

impl BadgeState for RunState {
    fn get_style(&self) -> BadgeStyle {
        match self {
            Self::Done => BadgeStyle::Success,
            Self::Failed => BadgeStyle::Failure,
            Self::Running => BadgeStyle::InProgress,
            Self::WaitingForDevice | Self::WaitingForApproval => BadgeStyle::Warning,
            Self::Cancelled => BadgeStyle::Neutral,
        }
    }
}

impl BadgeState for SessionState {
    fn get_style(&self) -> BadgeStyle {
        match self {
            Self::Live => BadgeStyle::Success,
            Self::Ended => BadgeStyle::Neutral,
        }
    }
}

impl BadgeState for TurnState {
    fn get_style(&self) -> BadgeStyle {
        match self {
            Self::Done => BadgeStyle::Success,
            Self::Failed | Self::Interrupted => BadgeStyle::Failure,
            Self::Running => BadgeStyle::InProgress,
        }
    }
}

impl BadgeState for UserState {
    fn get_style(&self) -> BadgeStyle {
        match self {
            Self::Active => BadgeStyle::Success,
            Self::Disabled => BadgeStyle::Failure,
        }
    }
}
