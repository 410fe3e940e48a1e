//! Projects that are a git URL. They have no device, so their sessions begin in the cloud.

use ara_proto::hands::Origin;
use ara_proto::method::fleet::{self, AddProject};
use ara_proto::{Code, Error, Result, is_loopback, limits};
use ara_store::not_found_error;
use percent_encoding::percent_decode_str;
use url::Url;

use super::Projects;
use crate::service::Caller;

/// Git hosts accept any user name with a token, and GitHub documents this one.
const TOKEN_USER_NAME: &str = "x-access-token";
const MAX_REFERENCE_BYTES: usize = 255;
const USE_HTTPS_HINT: &str = "Use its https:// address";

impl Projects {
    /// Handles `project.add`.
    pub async fn add_repository(
        &self,
        caller: &Caller,
        params: AddProject,
    ) -> Result<fleet::Project> {
        let mut origin = parse_origin(&params)?;
        let name = match &params.name {
            Some(name) => name.clone(),
            None => get_repository_name(&origin.url).to_owned(),
        };
        limits::check_name("a project's name", &name)
            .map_err(|error| error.at_parameter("name"))?;
        if let Some(existing) = self.find_origin(caller, &name).await? {
            if existing.url == origin.url {
                origin.credential = origin.credential.or(existing.credential);
            } else if params.name.is_none() {
                let message = format!("the project `{name}` already exists, for {}", existing.url);
                return Err(Error::new(Code::AlreadyExists, message).with_hint(format!(
                    "Choose another name with `--name`, or pass `--name {name}` to point that \
                     project, and its secrets, at this URL"
                )));
            }
        }
        let path = match &origin.reference {
            Some(reference) => format!("{}#{reference}", origin.url),
            None => origin.url.to_string(),
        };
        let sealed_origin = self.vault.seal(&origin)?;
        let mut transaction = self.store.begin_audited().await?;
        let id = transaction
            .set_repository(&caller.user, &name, &path, &sealed_origin)
            .await?;
        let event = caller.build_project_event(&name, "project.add", path);
        transaction.commit([event]).await?;
        let projects = self.list_projects(caller).await?;
        let project = projects.into_iter().find(|project| project.id == id);
        project.ok_or_else(|| not_found_error("project", name, "project list"))
    }

    /// Returns the origin of the caller's repository `name`. An origin that was sealed with a lost
    /// key counts as absent, so that it can be replaced.
    async fn find_origin(&self, caller: &Caller, name: &str) -> Result<Option<Origin>> {
        for project in self.store.list_projects(&caller.user).await? {
            if project.name == name
                && let Some(sealed_origin) = &project.sealed_origin
            {
                return Ok(self.vault.unseal(sealed_origin).ok());
            }
        }
        Ok(None)
    }

    /// Handles `project.remove`.
    pub async fn remove_repository(&self, caller: &Caller, name: String) -> Result<()> {
        let mut transaction = self.store.begin_audited().await?;
        if transaction
            .remove_repository(&caller.user, &name)
            .await?
            .is_none()
        {
            let message = format!("no project named `{name:.100}` is a git URL");
            return Err(Error::new(Code::NoSuchProject, message)
                .with_hint("A directory is removed on its device, with `ara project remove`"));
        }
        let event = caller.build_project_event(&name, "project.remove", &name);
        transaction.commit([event]).await?;
        self.terminator.end_expired_sessions().await
    }
}

fn get_repository_name(url: &Url) -> &str {
    let path = url.path().trim_end_matches('/');
    let last_segment = path.rsplit('/').next().unwrap_or_default();
    last_segment.trim_suffix(".git")
}

/// Validates the parameters, and moves any credential out of the URL.
fn parse_origin(params: &AddProject) -> Result<Origin> {
    let mut url = parse_repository_url(&params.url)?;
    let reference = params.reference.as_deref().map(str::trim);
    if let Some(reference) = reference
        && !is_valid_reference(reference)
    {
        let message = format!("`ref` must name a branch, a tag or a commit, got `{reference:.80}`");
        return Err(Error::new(Code::BadArguments, message).at_parameter("ref"));
    }
    let credential = build_credential(&url, params.token.as_deref());
    // These fail only for a URL without a host.
    let _ = url.set_password(None);
    let _ = url.set_username("");
    Ok(Origin {
        url,
        reference: reference.map(str::to_owned),
        credential,
    })
}

/// The errors do not repeat `text`, which can contain a credential.
fn parse_repository_url(text: &str) -> Result<Url> {
    // A path or an SSH URL would give any user the files or the keys of the pool host's operator.
    let url = match Url::parse(text.trim()) {
        Ok(url) if ["https", "http", "git"].contains(&url.scheme()) && url.has_host() => url,
        _ => {
            let message =
                "`url` must be an HTTPS URL: a pool host does not fetch by SSH or from a path";
            return Err(Error::new(Code::BadArguments, message)
                .at_parameter("url")
                .with_hint(USE_HTTPS_HINT));
        }
    };
    // The host of a `git:` URL is opaque text, so it is parsed again as an HTTP host.
    let host = url.host_str().unwrap_or_default();
    let is_local = Url::parse(&format!("http://{host}")).is_ok_and(|url| is_loopback(&url));
    if url.scheme() != "https" && !is_local {
        let message = "the repository would be fetched unencrypted";
        return Err(Error::new(Code::NeedsTls, message).with_hint(USE_HTTPS_HINT));
    }
    Ok(url)
}

fn is_valid_reference(name: &str) -> bool {
    let is_forbidden = |character: char| {
        character.is_whitespace() || character.is_control() || "~^:?*[\\".contains(character)
    };
    (1..=MAX_REFERENCE_BYTES).contains(&name.len())
        && !name.starts_with('-')
        && !name.contains(is_forbidden)
}

/// Returns `USER:PASSWORD` for HTTP basic authentication. `token` overrides the URL's password.
fn build_credential(url: &Url, token: Option<&str>) -> Option<String> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let user_name = decode(url.username());
    let password = match token {
        Some(token) => Some(token.trim().to_owned()),
        None => url.password().map(decode),
    };
    match password {
        Some(password) if user_name.is_empty() => Some(format!("{TOKEN_USER_NAME}:{password}")),
        Some(password) => Some(format!("{user_name}:{password}")),
        None if user_name.is_empty() => None,
        // A token is often written as the URL's user name.
        None => Some(format!("{user_name}:")),
    }
}
