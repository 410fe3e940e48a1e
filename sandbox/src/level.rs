//! The confinement mechanisms that an operating system can offer.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The mechanism that confines processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    Seatbelt,
    Namespaces,
    /// Linux without namespaces. Commands have no private loopback interface, and a policy's `read_only_paths`
    /// are not enforced.
    Landlock,
}

impl Level {
    /// The levels that this operating system may support, strongest first.
    pub const CANDIDATES: &[Self] = if cfg!(target_os = "macos") {
        &[Self::Seatbelt]
    } else {
        &[Self::Namespaces, Self::Landlock]
    };
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Seatbelt => "Seatbelt",
            Self::Namespaces => "Landlock, seccomp and namespaces",
            Self::Landlock => "Landlock and seccomp, without namespaces",
        })
    }
}
