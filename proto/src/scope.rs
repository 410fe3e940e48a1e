//! The permissions of a session.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::format::did_you_mean;
use crate::{ParseError, ParseErrorKind};

/// One permission. Lists of scopes are shown in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Read,
    EditScene,
    EditAssets,
    EditCode,
    Play,
    Run,
    Import,
    Bake,
    Build,
    /// Spending money on a model.
    Generate,
    OutsideProject,
    Net,
    /// `net:HOST` or `net:HOST:PORT`, in lowercase.
    NetHost(String),
}

/// The longest DNS name, with a port.
const MAX_HOST_BYTES: usize = 260;

const SCOPE_NAMES: [(Scope, &str); 12] = [
    (Scope::Read, "read"),
    (Scope::EditScene, "edit:scene"),
    (Scope::EditAssets, "edit:assets"),
    (Scope::EditCode, "edit:code"),
    (Scope::Play, "play"),
    (Scope::Run, "run"),
    (Scope::Import, "import"),
    (Scope::Bake, "bake"),
    (Scope::Build, "build"),
    (Scope::Generate, "generate:$"),
    (Scope::OutsideProject, "fs:outside-project"),
    (Scope::Net, "net"),
];

impl Scope {
    pub const EDITS: [Self; 3] = [Self::EditScene, Self::EditAssets, Self::EditCode];
    /// The scopes that `ara.toml` can assign to a task.
    pub const TASKS: [Self; 5] = [Self::Play, Self::Import, Self::Bake, Self::Build, Self::Run];

    /// Returns the `edit:` scope that writing `path` needs, unless `ara.toml` overrides it.
    pub fn classify_path(path: &str) -> Self {
        const MEDIA_EXTENSIONS: &[&str] = &[
            "aiff", "avif", "blend", "bmp", "exr", "fbx", "flac", "gif", "glb", "gltf", "hdr",
            "heic", "ico", "jpeg", "jpg", "m4a", "mov", "mp3", "mp4", "ogg", "otf", "png", "psd",
            "svg", "tga", "tif", "tiff", "ttf", "usdz", "wav", "webm", "webp", "woff", "woff2",
        ];
        let path = path.trim_start_matches("./").to_ascii_lowercase();
        match path.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "scene" => Self::EditScene,
            extension if path.starts_with("assets/") || MEDIA_EXTENSIONS.contains(&extension) => {
                Self::EditAssets
            }
            _ => Self::EditCode,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::NetHost(host) = self {
            return write!(f, "net:{host}");
        }
        let entry = SCOPE_NAMES.iter().find(|(scope, _)| scope == self);
        let (_, name) = entry.ok_or(fmt::Error)?;
        f.pad(name)
    }
}

impl FromStr for Scope {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some((scope, _)) = SCOPE_NAMES.iter().find(|(_, name)| *name == text) {
            return Ok(scope.clone());
        }
        let is_host_byte = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
        if let Some(host) = text.strip_prefix("net:")
            && (1..=MAX_HOST_BYTES).contains(&host.len())
            && host.bytes().all(is_host_byte)
        {
            return Ok(Self::NetHost(host.to_ascii_lowercase()));
        }
        let suggestion = did_you_mean(text, SCOPE_NAMES.iter().map(|(_, name)| name));
        Err(ParseError {
            kind: ParseErrorKind::UnknownScope,
            message: format!("unknown scope `{text:.80}`{suggestion}"),
        })
    }
}

serialize_as_string!(Scope, { "type": "string" });

/// A set of scopes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Scopes(BTreeSet<Scope>);

impl Scopes {
    /// Returns every scope: the default policy for people.
    pub fn all() -> Self {
        SCOPE_NAMES.into_iter().map(|(scope, _)| scope).collect()
    }

    /// Returns the default policy for agents: no scope that spends money or leaves the project.
    pub fn for_agents() -> Self {
        let excluded = [Scope::Generate, Scope::OutsideProject, Scope::Net];
        Self::all()
            .0
            .into_iter()
            .filter(|scope| !excluded.contains(scope))
            .collect()
    }

    pub fn parse<S: AsRef<str>>(names: &[S]) -> Result<Self, ParseError> {
        names
            .iter()
            .map(|name| name.as_ref().trim().parse())
            .collect()
    }

    pub fn allows(&self, scope: &Scope) -> bool {
        self.0.contains(scope) || matches!(scope, Scope::NetHost(_)) && self.0.contains(&Scope::Net)
    }

    /// Returns the scopes that both sets allow. `net` intersected with `net:HOST` is `net:HOST`.
    #[must_use]
    pub fn intersect(&self, other: &Self) -> Self {
        self.iter()
            .chain(other.iter())
            .filter(|scope| self.allows(scope) && other.allows(scope))
            .cloned()
            .collect()
    }

    /// Returns the scopes in this set that `other` does not allow.
    #[must_use]
    pub fn subtract(&self, other: &Self) -> Self {
        self.iter()
            .filter(|scope| !other.allows(scope))
            .cloned()
            .collect()
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).cloned().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Scope> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Scope> for Scopes {
    fn from_iter<I: IntoIterator<Item = Scope>>(scopes: I) -> Self {
        Self(scopes.into_iter().collect())
    }
}

/// Separates the scopes with commas.
impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(", "),
        )
    }
}

impl FromStr for Scopes {
    type Err = ParseError;

    fn from_str(list: &str) -> Result<Self, ParseError> {
        list.split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(str::parse)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_scopes(list: &str) -> Scopes {
        list.parse().unwrap()
    }

    #[test]
    fn agents_get_the_default_set_in_order() {
        let expected = "read, edit:scene, edit:assets, edit:code, play, run, import, bake, build";
        assert_eq!(Scopes::for_agents().to_string(), expected);
    }

    #[test]
    fn net_covers_every_host_but_no_host_covers_net() {
        assert_eq!(
            parse_scopes("read net").intersect(&parse_scopes("net:a.test run")),
            parse_scopes("net:a.test")
        );
        assert_eq!(
            parse_scopes("net:a.test").intersect(&parse_scopes("net")),
            parse_scopes("net:a.test")
        );
        assert_eq!(
            parse_scopes("net net:b.test").subtract(&parse_scopes("net:B.test")),
            parse_scopes("net")
        );
    }

    #[test]
    fn misspelled_scope_gets_a_suggestion() {
        let error = Scopes::parse(&["edit:scenes"]).unwrap_err();
        assert_eq!(error.kind, ParseErrorKind::UnknownScope);
        assert!(error.message.ends_with("did you mean `edit:scene`?"));
    }
}
