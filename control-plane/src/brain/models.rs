//! The models that an admin has added.

use std::collections::BTreeMap;
use std::sync::Arc;

use ara_proto::method::run::{AddModel, AddedModel, Model, Prices};
use ara_proto::schema::Object;
use ara_proto::{Clock, Code, Error, Result, is_loopback, limits};
use ara_store::{Sealed, Store, Vault, not_found_error};
use reqwest::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::provider::{Credentials, Endpoint, HttpClients, Provider, TokenLimits};
use crate::service::Caller;

const DEFAULT_CONTEXT_TOKENS: u64 = 128_000;
const MIN_CONTEXT_TOKENS: u64 = 1024;
const MAX_CONTEXT_TOKENS: u64 = 1 << 32;
const DEFAULT_MAX_OUTPUT_TOKENS: u64 = 16_000;
const MAX_EXTRA_BYTES: usize = 64 * 1024;
/// The request fields that carry the conversation, which `extra` must not replace.
const RESERVED_FIELDS: [&str; 7] = [
    "model",
    "stream",
    "system",
    "instructions",
    "tools",
    "messages",
    "input",
];
const RESERVED_HEADERS: [&str; 4] = [
    "host",
    "content-length",
    "content-type",
    "transfer-encoding",
];

/// The plaintext of `models.sealed_key`.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredCredentials {
    Key(String),
    WithHeaders {
        key: Option<String>,
        headers: BTreeMap<String, String>,
    },
}

type KeyAndHeaders = (Option<String>, BTreeMap<String, String>);

/// Stores models with their encrypted API keys, and creates a [`Provider`] for each call.
pub struct Models {
    store: Arc<Store>,
    vault: Arc<Vault>,
    clock: Clock,
    http_clients: HttpClients,
}

impl Models {
    pub fn new(store: Arc<Store>, vault: Arc<Vault>, clock: Clock) -> Self {
        Self {
            store,
            vault,
            clock,
            http_clients: HttpClients::default(),
        }
    }

    /// Adds a model, or updates the model of the same name.
    pub async fn add(&self, caller: &Caller, params: AddModel) -> Result<AddedModel> {
        limits::check_name("a model's name", &params.name)?;
        let endpoint = Endpoint::parse(params.api, &params.base_url)?;
        params.prices.as_ref().map(check_prices).transpose()?;
        params.extra.as_ref().map(check_extra).transpose()?;

        // Matching on `base_url` ensures that a stored key is never sent to another host.
        let stored_models = self.store.list_models().await?;
        let existing = stored_models.iter().find(|stored| {
            stored.model.id == params.name && stored.model.base_url == endpoint.base_url
        });
        let (stored_key, stored_headers) =
            self.unseal(existing.and_then(|stored| stored.sealed_key.as_ref()))?;
        let new_key = params
            .key
            .as_deref()
            .map(str::trim)
            .filter(|key| !key.is_empty());
        let key = new_key.map(str::to_owned).or(stored_key);
        let headers = params.headers.clone().unwrap_or(stored_headers);
        check_credentials(key.as_deref(), &headers, &endpoint)?;

        // The other settings carry over only while the provider's model id is unchanged too.
        let previous = existing
            .map(|stored| &stored.model)
            .filter(|model| model.model == params.model);
        let previous_extra = previous
            .filter(|model| model.api == params.api)
            .map(|model| model.extra.clone());
        let mut model = Model {
            id: params.name.clone(),
            api: params.api,
            endpoint: endpoint.to_stored_url(),
            base_url: endpoint.base_url,
            model: params.model.clone(),
            context: DEFAULT_CONTEXT_TOKENS,
            max_output: DEFAULT_MAX_OUTPUT_TOKENS,
            prices: params.prices.or(previous.and_then(|model| model.prices)),
            effort: params.effort.or(previous.and_then(|model| model.effort)),
            extra: params.extra.clone().or(previous_extra).unwrap_or_default(),
            headers: headers.keys().cloned().collect(),
            has_key: key.is_some(),
            default: params.default,
        };
        let mut reported = None;
        let mut warning = None;
        if previous.is_none() && params.context.is_none() {
            let provider = self.create_provider(model.clone(), (key.clone(), headers.clone()))?;
            match fetch_token_limits(&provider).await {
                Ok(limits) => reported = Some(limits),
                Err(error) => warning = Some(error),
            }
        }
        (model.context, model.max_output) = resolve_token_limits(&params, previous, reported)?;

        let credentials = if headers.is_empty() {
            key.map(StoredCredentials::Key)
        } else {
            Some(StoredCredentials::WithHeaders { key, headers })
        };
        let sealed_key = credentials
            .map(|credentials| self.vault.seal(&credentials))
            .transpose()?;
        let mut transaction = self.store.begin_audited().await?;
        transaction.set_model(&model, sealed_key).await?;
        let subject = format!("{} at {}", model.id, model.base_url);
        transaction
            .commit([caller.build_audit_event("model.add", subject)])
            .await?;
        // Read it back, because the store decides whether it is the default.
        let model = self.get_provider(Some(&model.id)).await?.model;
        Ok(AddedModel { model, warning })
    }

    pub async fn list(&self) -> Result<Vec<Model>> {
        let models = self.store.list_models().await?;
        Ok(models.into_iter().map(|stored| stored.model).collect())
    }

    pub async fn remove(&self, caller: &Caller, name: &str) -> Result<()> {
        let mut transaction = self.store.begin_audited().await?;
        if !transaction.remove_model(name).await? {
            return Err(model_not_found_error(name));
        }
        transaction
            .commit([caller.build_audit_event("model.remove", name)])
            .await?;
        Ok(())
    }

    /// Returns a client for the model `name`, or for the default model if `name` is `None`.
    pub(super) async fn get_provider(&self, name: Option<&str>) -> Result<Provider> {
        let models = self.store.list_models().await?;
        if models.is_empty() {
            return Err(Error::new(Code::NoModel, "no model is set"));
        }
        let mut models = models.into_iter();
        let stored = match name {
            Some(name) => models
                .find(|stored| stored.model.id == name)
                .ok_or_else(|| model_not_found_error(name))?,
            None => models.find(|stored| stored.model.default).ok_or_else(|| {
                Error::new(
                    Code::NoModel,
                    "`model` is required: there are several models and no default",
                )
                .with_hint("Name one with `--model`")
            })?,
        };
        self.create_provider(stored.model, self.unseal(stored.sealed_key.as_ref())?)
    }

    fn create_provider(&self, model: Model, (key, headers): KeyAndHeaders) -> Result<Provider> {
        let credentials = Credentials {
            api_key: key.map(Into::into),
            headers: headers
                .into_iter()
                .map(|(name, value)| (name, value.into()))
                .collect(),
        };
        Provider::new(model, credentials, &self.http_clients, self.clock.clone())
    }

    fn unseal(&self, sealed: Option<&Sealed>) -> Result<KeyAndHeaders> {
        Ok(
            match sealed.map(|sealed| self.vault.unseal(sealed)).transpose()? {
                Some(StoredCredentials::Key(key)) => (Some(key), BTreeMap::new()),
                Some(StoredCredentials::WithHeaders { key, headers }) => (key, headers),
                None => (None, BTreeMap::new()),
            },
        )
    }
}

/// Asks the provider for the model's limits. The error is a warning for the admin.
async fn fetch_token_limits(provider: &Provider) -> Result<TokenLimits> {
    let cause = match provider.fetch_token_limits().await {
        Ok(limits) if (MIN_CONTEXT_TOKENS..=MAX_CONTEXT_TOKENS).contains(&limits.context) => {
            return Ok(limits);
        }
        Ok(limits) => format!("the provider reports {} tokens", limits.context),
        Err(error) => provider.mask_credentials(&error.message),
    };
    let message = format!(
        "the model's context window is assumed to be {DEFAULT_CONTEXT_TOKENS} tokens: {cause:.300}"
    );
    Err(Error::new(Code::ProviderFailed, message)
        .with_hint("If it has another size, add it again with `--context`"))
}

fn model_not_found_error(name: &str) -> Error {
    not_found_error("model", name, "model list")
}

fn check_credentials(
    key: Option<&str>,
    headers: &BTreeMap<String, String>,
    endpoint: &Endpoint,
) -> Result<()> {
    if key.is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
        let message = "`key` must contain only printable ASCII characters, without spaces";
        return Err(Error::new(Code::BadArguments, message).at_parameter("key"));
    }
    for (name, value) in headers {
        let is_allowed =
            HeaderName::try_from(name).is_ok_and(|name| !RESERVED_HEADERS.contains(&name.as_str()));
        if !is_allowed || HeaderValue::try_from(value).is_err() {
            let message = format!(
                "the header `{name:.80}` must have a valid name and a one-line value, and must not be one of {}",
                RESERVED_HEADERS.join(", ")
            );
            return Err(Error::new(Code::BadArguments, message).at_parameter("headers"));
        }
    }
    if (key.is_some() || !headers.is_empty())
        && endpoint.url.scheme() == "http"
        && !is_loopback(&endpoint.url)
    {
        let parameter = if key.is_some() { "key" } else { "headers" };
        let message = format!(
            "`{parameter}` must not be sent unencrypted to {}",
            endpoint.base_url
        );
        return Err(Error::new(Code::NeedsTls, message).with_hint("Use an https base URL"));
    }
    Ok(())
}

fn check_extra(extra: &Object) -> Result<()> {
    let byte_count = serde_json::to_string(extra)?.len();
    let message = if let Some(name) = RESERVED_FIELDS
        .iter()
        .find(|name| extra.contains_key(**name))
    {
        format!("`extra` must not set `{name}`, which Ara sets itself")
    } else if byte_count > MAX_EXTRA_BYTES {
        format!("`extra` must be at most {MAX_EXTRA_BYTES} bytes, got {byte_count}")
    } else {
        return Ok(());
    };
    Err(Error::new(Code::BadArguments, message).at_parameter("extra"))
}

/// Returns `(context, max_output)`: from `params`, or else from `previous`, or else as the provider
/// `reported` them, or else the defaults.
fn resolve_token_limits(
    params: &AddModel,
    previous: Option<&Model>,
    reported: Option<TokenLimits>,
) -> Result<(u64, u64)> {
    let known_context = previous
        .map(|model| model.context)
        .or(reported.as_ref().map(|limits| limits.context));
    let context = params
        .context
        .or(known_context)
        .unwrap_or(DEFAULT_CONTEXT_TOKENS);
    let reported_max_output = reported.and_then(|limits| limits.max_output);
    let default_max_output = match previous {
        Some(model) if model.max_output < context => model.max_output,
        _ => reported_max_output
            .unwrap_or(DEFAULT_MAX_OUTPUT_TOKENS)
            .min(context / 4),
    };
    let max_output = params.max_output.unwrap_or(default_max_output);
    let message = if !(MIN_CONTEXT_TOKENS..=MAX_CONTEXT_TOKENS).contains(&context) {
        format!(
            "`context` must be between {MIN_CONTEXT_TOKENS} and {MAX_CONTEXT_TOKENS} tokens, got {context}"
        )
    } else if !(1..context).contains(&max_output) {
        format!(
            "`maxOutput` must be at least 1 and less than `context` ({context}), got {max_output}"
        )
    } else {
        return Ok((context, max_output));
    };
    Err(Error::new(Code::BadArguments, message).at_parameter("context"))
}

fn check_prices(prices: &Prices) -> Result<()> {
    let named_prices = [
        ("input", Some(prices.input)),
        ("output", Some(prices.output)),
        ("cacheRead", prices.cache_read),
        ("cacheWrite", prices.cache_write),
    ];
    for (name, price) in named_prices {
        if let Some(price) = price
            && price < 0.0
        {
            let message = format!("`prices.{name}` must not be negative, got {price}");
            return Err(Error::new(Code::BadArguments, message).at_parameter("prices"));
        }
    }
    Ok(())
}
