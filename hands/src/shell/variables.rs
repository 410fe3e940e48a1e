//! Separates the owner's settings from their credentials.

use std::collections::BTreeMap;

pub type Variables = BTreeMap<String, String>;

/// A credential can have any name, so only names that are known to be settings are passed on.
const SETTING_NAMES: &[&str] = &[
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "TZ",
    "CC",
    "CXX",
    "AR",
    "LD",
    "CI",
    "SDKROOT",
    "VIRTUAL_ENV",
    "MACOSX_DEPLOYMENT_TARGET",
    "GOROOT",
    "GOPROXY",
    "GOPRIVATE",
    "GOSUMDB",
    "GOTOOLCHAIN",
    "GOOS",
    "GOARCH",
    "NIX_SSL_CERT_FILE",
    "GIT_SSL_CAINFO",
];
const SETTING_PREFIXES: &[&str] = &[
    "LC_",
    "CARGO_",
    "RUST",
    "PYTHON",
    "PYENV_",
    "PIP_",
    "UV_",
    "CONDA_",
    "NODE_",
    "NPM_CONFIG_",
    "NVM_",
    "COREPACK_",
    "JAVA_",
    "CGO_",
    "CMAKE_",
    "HOMEBREW_",
    "SSL_CERT_",
    "RBENV_",
    "GIT_AUTHOR_",
    "GIT_COMMITTER_",
];
const SETTING_SUFFIXES: &[&str] = &[
    "PATH",
    "FLAGS",
    "_HOME",
    "_ROOT",
    "_DIR",
    "_CA_BUNDLE",
    "_PROXY",
];
/// These point to the owner's own directories, which a command cannot use.
const EXCLUDED_PREFIXES: [&str; 3] = ["ARA_", "XDG_", "CARGO_TARGET_DIR"];
const CREDENTIAL_WORDS: [&str; 7] = [
    "TOKEN",
    "SECRET",
    "PASS",
    "KEY",
    "CREDENTIAL",
    "_AUTH",
    "COOKIE",
];

/// Returns whether the environment variable `name` may be passed to a command.
pub fn is_setting_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_known = SETTING_NAMES.contains(&name.as_str())
        || SETTING_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
        || SETTING_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    let is_excluded = EXCLUDED_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix));
    is_known && !is_excluded && !is_credential_name(&name)
}

pub fn is_credential_name(name: &str) -> bool {
    // `GIT_AUTHOR_NAME` must not match `_AUTH`.
    let name = name.to_ascii_uppercase().replace("_AUTHOR", "");
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
}

/// Returns whether `text` contains a URL such as `https://name:password@host/`.
pub fn contains_url_credentials(text: &str) -> bool {
    text.split("://").skip(1).any(|after_scheme| {
        let authority = after_scheme.split(['/', ' ']).next().unwrap_or_default();
        authority.contains('@')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_settings_are_passed() {
        for name in [
            "PATH",
            "LC_ALL",
            "JAVA_HOME",
            "RUSTFLAGS",
            "GIT_AUTHOR_NAME",
            "https_proxy",
        ] {
            assert!(is_setting_name(name), "{name}");
        }
    }

    #[test]
    fn credentials_and_unknown_names_are_withheld() {
        for name in [
            "CARGO_REGISTRY_TOKEN",
            "npm_config__auth",
            "DATABASE_URL",
            "SSH_AUTH_SOCK",
            "ARA_HOME",
            "ODD",
        ] {
            assert!(!is_setting_name(name), "{name}");
        }
    }

    #[test]
    fn only_an_at_sign_in_the_authority_is_a_credential() {
        assert!(contains_url_credentials("https://me:pw@a.test/x"));
        assert!(!contains_url_credentials("https://a.test/@scope"));
    }
}
