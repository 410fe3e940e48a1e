//! The settings for connecting to a Hub.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use url::Url;

/// How to reach a Hub. This is stored in settings files, because a launchd job does not inherit the shell's
/// environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionConfig {
    pub url: Url,
    /// A PEM file of certificate authorities to trust in addition to the system's.
    pub ca: Option<PathBuf>,
    /// Default: the system's proxy, unless `url` is a loopback address.
    pub proxy: Option<Url>,
    /// Whether to allow plain HTTP to a host other than loopback.
    #[serde(default)]
    pub allow_http: bool,
}

impl ConnectionConfig {
    /// Returns the default settings for `url`.
    pub fn direct(url: Url) -> Self {
        Self {
            url,
            ca: None,
            proxy: None,
            allow_http: false,
        }
    }

    /// Returns `url` without trailing slashes, for display.
    pub fn address(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub(crate) fn is_plain_http(&self) -> bool {
        self.url.scheme() == "http"
    }

    pub(crate) fn is_loopback(&self) -> bool {
        ara_proto::is_loopback(&self.url)
    }
}
