//! Derives a model's endpoint from the URL that an admin gives.

use ara_proto::method::run::{Api, Model};
use ara_proto::{Code, Error, Result, parse_url};
use url::Url;

/// The only query parameter that a base URL may have. Another could be a key.
const VERSION_PARAMETER: &str = "api-version";

/// Where a model's requests go.
#[derive(Debug)]
pub struct Endpoint {
    /// The URL as it was given, without the API's path and a final `/v1`.
    pub base_url: String,
    pub url: Url,
    api: Api,
}

impl Endpoint {
    /// Parses a provider's base URL, or the whole URL of its endpoint.
    pub fn parse(api: Api, text: &str) -> Result<Self> {
        let mut url = parse_url(text).map_err(|error| error.at_parameter("baseUrl"))?;
        if url.password().is_some() || url.query_pairs().any(|(name, _)| name != VERSION_PARAMETER)
        {
            let message = format!(
                "`baseUrl` must not contain a password, or a query other than `{VERSION_PARAMETER}`, \
                 because every user can list it; pass a secret as `key` or in `headers`"
            );
            return Err(Error::new(Code::BadArguments, message).at_parameter("baseUrl"));
        }
        let api_path = get_api_path(api);
        let path = url.path().trim_end_matches('/').to_owned();
        let root = path.trim_suffix(api_path);
        // Anthropic's base URLs exclude the version, and those of OpenAI's APIs include it.
        let has_version =
            api != Api::Anthropic && (url.query().is_some() || root.split('/').any(is_version));
        let is_complete = has_version || root != path || root.ends_with("/v1");
        let version = if is_complete { "" } else { "/v1" };
        url.set_fragment(None);
        url.set_path(&format!("{root}{version}{api_path}"));

        let without_query = text.trim().split(['?', '#']).next().unwrap_or_default();
        let base_url = without_query
            .trim_end_matches('/')
            .trim_suffix(api_path)
            .trim_end_matches("/v1");
        Ok(Self {
            base_url: base_url.to_owned(),
            url,
            api,
        })
    }

    pub fn of_model(model: &Model) -> Result<Self> {
        let default_url = format_default_url(model.api, &model.base_url);
        Ok(Self {
            base_url: model.base_url.clone(),
            url: parse_url(model.endpoint.as_ref().unwrap_or(&default_url))?,
            api: model.api,
        })
    }

    /// Returns the value of [`Model::endpoint`].
    pub fn to_stored_url(&self) -> Option<String> {
        let url = self.url.to_string();
        (url != format_default_url(self.api, &self.base_url)).then_some(url)
    }

    /// Returns the URL of `path` below the API's root, such as `/models`.
    pub fn build_sibling_url(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        let root = self.url.path().trim_suffix(get_api_path(self.api));
        url.set_path(&format!("{root}{path}"));
        url
    }
}

fn get_api_path(api: Api) -> &'static str {
    match api {
        Api::Anthropic => "/messages",
        Api::Responses => "/responses",
        Api::Chat => "/chat/completions",
    }
}

fn format_default_url(api: Api, base_url: &str) -> String {
    format!("{base_url}/v1{}", get_api_path(api))
}

/// Returns whether `segment` is like `v1`, `v4` or `v1beta`.
fn is_version(segment: &str) -> bool {
    segment
        .strip_prefix('v')
        .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documented_base_urls_resolve_to_their_endpoints() {
        #[rustfmt::skip]
        let cases = [
            (Api::Anthropic, "", "/v1/messages"),
            (Api::Anthropic, "/v1/", "/v1/messages"),
            (Api::Anthropic, "/v1/account/gateway/anthropic", "/v1/account/gateway/anthropic/v1/messages"),
            (Api::Responses, "/openai/v1/", "/openai/v1/responses"),
            (Api::Chat, "/api", "/api/v1/chat/completions"),
            (Api::Chat, "/v1beta/openai/", "/v1beta/openai/chat/completions"),
            (Api::Chat, "/api/paas/v4", "/api/paas/v4/chat/completions"),
            (Api::Chat, "/chat/completions", "/chat/completions"),
            (Api::Chat, "/openai/deployments/d?api-version=1", "/openai/deployments/d/chat/completions?api-version=1"),
        ];
        for (api, path, expected) in cases {
            let endpoint = Endpoint::parse(api, &format!("https://host.invalid{path}")).unwrap();
            assert_eq!(
                endpoint.url.as_str(),
                format!("https://host.invalid{expected}")
            );
        }
    }

    #[test]
    fn query_that_could_be_a_key_is_rejected() {
        let error = Endpoint::parse(Api::Chat, "https://host.invalid/v1?key=secret").unwrap_err();
        assert_eq!(error.code, Code::BadArguments);
    }
}
