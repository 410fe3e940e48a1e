//! Tells credentials from ordinary settings. A credential is masked wherever it occurs, so a false
//! positive hides text in unrelated files.

use super::dotenv::Entry;

const MIN_CREDENTIAL_BYTES: usize = 6;
/// The shortest run of letters and digits that counts as random under any name.
const MIN_RANDOM_BYTES: usize = 20;
/// A word of a credential's name ends in one of these.
const CREDENTIAL_SUFFIXES: &[&str] = &[
    "TOKEN",
    "SECRET",
    "KEY",
    "KEYS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
];
const CREDENTIAL_WORDS: &[&str] = &[
    "PASS",
    "PW",
    "PWD",
    "PAT",
    "AUTH",
    "AUTHORIZATION",
    "SALT",
    "SIG",
    "SIGNATURE",
];
/// A name that ends in one of these describes a credential, or identifies something public.
const SETTING_WORDS: &[&str] = &[
    "URL",
    "URI",
    "ENDPOINT",
    "HOST",
    "DOMAIN",
    "PORT",
    "PATH",
    "FILE",
    "DIR",
    "NAME",
    "USER",
    "USERNAME",
    "EMAIL",
    "TYPE",
    "MODE",
    "METHOD",
    "PROVIDER",
    "DRIVER",
    "ALGORITHM",
    "HEADER",
    "PREFIX",
    "ISSUER",
    "AUDIENCE",
    "REGION",
    "BUCKET",
    "TTL",
    "TIMEOUT",
    "EXPIRY",
    "EXPIRATION",
    "LIFETIME",
    "IN",
    "MS",
    "SECONDS",
    "LENGTH",
    "ENABLED",
    "VERSION",
    "SHA",
    "COMMIT",
    "ID",
];
/// Default passwords and switches, which are also words in source code.
const COMMON_VALUES: &[&str] = &[
    "password",
    "secret",
    "postgres",
    "changeme",
    "example",
    "default",
    "development",
    "production",
    "staging",
    "testing",
    "localhost",
    "enabled",
    "disabled",
    "required",
    "optional",
    "undefined",
];

pub fn list_env_credentials(entries: &[Entry]) -> Vec<String> {
    let mut credentials = Vec::new();
    for Entry { name, value } in entries {
        if value.contains("://") && !value.starts_with('{') {
            credentials.extend(list_url_credentials(value));
        } else if is_credential(name, value) {
            credentials.push(*value);
        } else {
            credentials.extend(list_parameter_credentials(value));
        }
    }
    // A development password is often the name of the project's user or database.
    let is_also_a_setting = |credential: &str| {
        credential
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte))
            && entries
                .iter()
                .any(|entry| entry.value == credential && !is_credential_name(entry.name))
    };
    credentials.retain(|credential| is_distinctive(credential) && !is_also_a_setting(credential));

    let mut spellings = Vec::new();
    for credential in credentials {
        spellings.push(credential.to_owned());
        if credential.contains('\\') {
            spellings.push(credential.replace("\\n", "\n").replace("\\\"", "\""));
        }
    }
    spellings
}

/// Lists the credentials in the URLs and HTTP headers of a git configuration file.
pub fn list_git_credentials(config: &str) -> Vec<String> {
    let mut credentials = Vec::new();
    for line in config.lines() {
        credentials.extend(list_url_credentials(line));
        if line.to_ascii_lowercase().contains("authorization:") {
            credentials.extend(line.trim_end().trim_suffix('"').rsplit(' ').next());
        }
    }
    credentials
        .into_iter()
        .filter(|credential| is_distinctive(credential))
        .map(str::to_owned)
        .collect()
}

fn is_credential(name: &str, value: &str) -> bool {
    let is_path = value.starts_with(['/', '~', '.']) && !is_random(value);
    let is_setting = split_words(name)
        .last()
        .is_some_and(|word| SETTING_WORDS.contains(&word.as_str()));
    if is_credential_name(name) {
        return !is_path && (!is_setting || is_random(value));
    }
    let is_token = value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-+/=.:".contains(&byte));
    value.contains("PRIVATE KEY-----") || (!is_setting && is_token && is_random(value))
}

fn split_words(name: &str) -> impl Iterator<Item = String> {
    name.split(['_', '.', '-', ' '])
        .map(str::to_ascii_uppercase)
}

fn is_credential_name(name: &str) -> bool {
    split_words(name).any(|word| {
        CREDENTIAL_WORDS.contains(&word.as_str())
            || CREDENTIAL_SUFFIXES
                .iter()
                .any(|suffix| word.ends_with(suffix))
    })
}

/// Returns whether `text` contains a long run that mixes letters and digits.
fn is_random(text: &str) -> bool {
    text.split(|character: char| !character.is_ascii_alphanumeric())
        .any(|run| {
            run.len() >= MIN_RANDOM_BYTES
                && run.contains(char::is_numeric)
                && run.contains(char::is_alphabetic)
        })
}

/// Returns whether `value` is unlikely to occur in unrelated text.
fn is_distinctive(value: &str) -> bool {
    let is_reference = value.starts_with("${")
        || value.starts_with("$(")
        || value.strip_prefix('$').is_some_and(|name| {
            name.bytes()
                .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        });
    let is_short_number = value.len() < 8 && value.bytes().all(|byte| byte.is_ascii_digit());
    let is_repetition = value
        .bytes()
        .all(|byte| value.as_bytes().first() == Some(&byte));
    value.len() >= MIN_CREDENTIAL_BYTES
        && !is_reference
        && !is_short_number
        && !is_repetition
        && !COMMON_VALUES.contains(&value.to_ascii_lowercase().as_str())
}

/// Lists each URL's password, its user if that is a token, and the credentials in its parameters
/// and, as in a webhook, its path.
fn list_url_credentials(text: &str) -> Vec<&str> {
    let mut credentials = Vec::new();
    for after_scheme in text.split("://").skip(1) {
        let url = after_scheme
            .split([' ', '"', '\''])
            .next()
            .unwrap_or_default();
        let (authority, path) = url.split_once('/').unwrap_or((url, ""));
        if let Some((user_info, _host)) = authority.rsplit_once('@') {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            if password != user && password != "x-oauth-basic" {
                credentials.push(password);
            }
            let is_sole_credential = password.is_empty() || password == "x-oauth-basic";
            if is_random(user) || (is_sole_credential && user.len() >= MIN_RANDOM_BYTES) {
                credentials.push(user);
            }
        }
        let path = path.split('?').next().unwrap_or_default();
        credentials.extend(path.split('/').filter(|segment| is_random(segment)));
        credentials.extend(list_parameter_credentials(url));
    }
    credentials
}

/// Lists the credentials in a query or a connection string, such as `Server=db;Password=...`.
fn list_parameter_credentials(text: &str) -> impl Iterator<Item = &str> {
    let parameters = text
        .split(['?', '&', ';', ' '])
        .filter_map(|parameter| parameter.split_once('='));
    parameters
        .filter(|(name, value)| is_credential(name, value))
        .map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::super::dotenv::parse_entries;
    use super::*;

    fn classify(text: &str) -> Vec<String> {
        list_env_credentials(&parse_entries(text))
    }

    #[test]
    fn credentials_are_found_by_name_or_form() {
        for (text, expected) in [
            ("OPENAI_API_KEY=sk-abc123", "sk-abc123"),
            ("db.password='two words'", "two words"),
            ("PGPASSWORD=hunter2", "hunter2"),
            ("SECRET_KEY_BASE=supersecret", "supersecret"),
            (
                "STRIPE=sk_test_0a1b2c3d4e5f6g7h8i9j0k",
                "sk_test_0a1b2c3d4e5f6g7h8i9j0k",
            ),
            (
                "DATABASE_URL=postgres://app:p@ss-w0rd@db:5432/app",
                "p@ss-w0rd",
            ),
            ("REDIS_URL=redis://:s3cr3t-pw@cache", "s3cr3t-pw"),
            (
                "HOOK_URL=https://a.test/T0/0a1b2c3d4e5f6g7h8i9j0k",
                "0a1b2c3d4e5f6g7h8i9j0k",
            ),
            (
                "API=https://a.test/v1?page=100000&api_key=abc-123",
                "abc-123",
            ),
            ("DB=Server=db;Password=s3cr3t-pw;", "s3cr3t-pw"),
        ] {
            assert_eq!(classify(text), [expected], "{text}");
        }
    }

    #[test]
    fn settings_and_default_passwords_stay_readable() {
        for text in [
            "NODE_ENV=development",
            "PORT=3000",
            "KEYCLOAK_REALM=customers",
            "AUTH_URL=http://localhost:3000/api/auth",
            "TOKEN_EXPIRES_IN=30 days",
            "SSL_KEY=./certs/server.key",
            "API_KEY=${OTHER_KEY}",
            "GIT_SHA=0a1b2c3d4e5f60718293a4b5c6d7e8f901234567",
            "DATABASE_URL=postgres://postgres:postgres@localhost/app",
            "DB_NAME=bookshop\nDB_PASSWORD=bookshop",
            "MAX_TOKENS=100000",
        ] {
            assert_eq!(classify(text), [""; 0], "{text}");
        }
    }

    #[test]
    fn git_credentials_exclude_user_names() {
        let config = "url = https://oauth2:first-token@a.test/r\nurl = ssh://deployer@a.test/r\n\
            [url \"https://ghp_secondtokenwithoutdigits@a.test/\"]\nextraheader = AUTHORIZATION: basic dGhpcmQ=\n";
        assert_eq!(
            list_git_credentials(config),
            ["first-token", "ghp_secondtokenwithoutdigits", "dGhpcmQ="]
        );
    }
}
