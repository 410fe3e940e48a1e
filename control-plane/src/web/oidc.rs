//! An OpenID Connect client for the authorization code flow with PKCE.

use std::time::Duration;

use ara_proto::{Code, Error, Result, ResultExt, is_loopback};
use futures_util::future::BoxFuture;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm, CoreProviderMetadata, CoreUserInfoClaims,
};
use openidconnect::{
    AccessToken, AdditionalClaims, AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret,
    CsrfToken, EndUserEmail, EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest,
    HttpResponse, IdToken, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, Scope, SubjectIdentifier, TokenResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const SIGN_IN_FAILED: &str = "the OIDC sign-in failed";

type DiscoveredClient = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

#[derive(Clone)]
pub struct OidcConfig {
    /// The issuer URL, spelled exactly as in the provider's metadata.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// Whether an address counts as verified when the provider does not say.
    pub trust_email: bool,
}

/// The claim that Entra ID issues instead of `email_verified`.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct EntraClaims {
    /// Whether the owner of the address's domain is verified: a boolean, or one as a string.
    xms_edov: Option<Value>,
}

impl AdditionalClaims for EntraClaims {}

type EntraIdToken = IdToken<
    EntraClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

pub struct Oidc {
    config: OidcConfig,
    issuer_url: IssuerUrl,
    callback_url: Url,
    http_client: HttpClient,
}

/// The values that a callback is verified against. They are kept in a cookie, which binds the flow
/// to the browser that started it.
pub(super) struct FlowState {
    pub csrf_token: String,
    nonce: String,
    pkce_verifier: String,
    /// The page to show after sign-in, relative to the base path.
    pub return_path: String,
}

/// A user as the provider identifies them.
pub(super) struct Identity {
    pub subject: String,
    pub verified_email: Option<String>,
}

impl Oidc {
    pub fn new(config: OidcConfig, hub_url: &Url) -> Result<Self> {
        let issuer = &config.issuer;
        let issuer_url = IssuerUrl::new(issuer.clone()).with_code(
            Code::BadArguments,
            format!("the OIDC issuer must be a URL, got `{issuer}`"),
        )?;
        let is_local = is_loopback(issuer_url.url());
        if issuer_url.url().scheme() != "https" && !is_local {
            let message = format!("the OIDC issuer must use https, got `{issuer}`");
            return Err(Error::new(Code::NeedsTls, message).with_hint("Give its https address"));
        }
        let mut builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT);
        if is_local {
            builder = builder.no_proxy();
        }
        let http_client = HttpClient(
            builder
                .build()
                .with_code(Code::Internal, "cannot build the HTTP client")?,
        );
        let mut callback_url = hub_url.clone();
        callback_url.set_path(&format!(
            "{}/oidc/callback",
            hub_url.path().trim_end_matches('/')
        ));
        Ok(Self {
            config,
            issuer_url,
            callback_url,
            http_client,
        })
    }

    pub(super) fn issuer(&self) -> &str {
        &self.config.issuer
    }

    /// Returns the provider's authorization URL, and the state that [`Self::finish_flow`] needs.
    pub(super) async fn start_flow(&self, return_path: &str) -> Result<(Url, FlowState)> {
        let client = self.discover_client().await?;
        let (pkce_challenge, pkce_verifier) = PkceCodeChallenge::new_random_sha256();
        let (authorization_url, csrf_token, nonce) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scope(Scope::new("email".to_owned()))
            .set_pkce_challenge(pkce_challenge)
            .url();
        let flow = FlowState {
            csrf_token: csrf_token.secret().clone(),
            nonce: nonce.secret().clone(),
            pkce_verifier: pkce_verifier.secret().clone(),
            return_path: sanitize_return_path(return_path).to_owned(),
        };
        Ok((authorization_url, flow))
    }

    /// Exchanges the authorization `code` for the user's identity.
    pub(super) async fn finish_flow(&self, code: String, flow: &FlowState) -> Result<Identity> {
        let client = self.discover_client().await?;
        let tokens = client
            .exchange_code(AuthorizationCode::new(code))
            .with_code(Code::NotSignedIn, SIGN_IN_FAILED)?
            .set_pkce_verifier(PkceCodeVerifier::new(flow.pkce_verifier.clone()))
            .request_async(&self.http_client)
            .await
            .with_code(Code::NotSignedIn, SIGN_IN_FAILED)?;
        let Some(id_token) = tokens.id_token() else {
            return Err(Error::new(
                Code::NotSignedIn,
                "the OIDC provider returned no ID token",
            ));
        };
        let id_token: EntraIdToken = id_token
            .to_string()
            .parse()
            .with_code(Code::NotSignedIn, SIGN_IN_FAILED)?;
        let claims = id_token
            .claims(&client.id_token_verifier(), &Nonce::new(flow.nonce.clone()))
            .with_code(Code::NotSignedIn, SIGN_IN_FAILED)?;
        let domain_flag = claims
            .additional_claims()
            .xms_edov
            .as_ref()
            .map(is_true_claim);
        let mut email_claim = EmailClaim {
            address: claims.email().cloned(),
            is_verified: claims.email_verified().or(domain_flag),
        };
        // Okta reports `email_verified` only at its userinfo endpoint.
        if email_claim.address.is_none() || email_claim.is_verified.is_none() {
            let user_info = self
                .fetch_email_claim(&client, tokens.access_token(), claims.subject())
                .await?;
            email_claim = email_claim.merge(user_info);
        }
        let is_verified = email_claim.is_verified.unwrap_or(self.config.trust_email);
        let verified_email = match email_claim.address {
            Some(address) if is_verified => Some(address.to_string()),
            _ => None,
        };
        Ok(Identity {
            subject: claims.subject().to_string(),
            verified_email,
        })
    }

    /// Reads the address of `subject` from the userinfo endpoint, if the provider has one.
    async fn fetch_email_claim(
        &self,
        client: &DiscoveredClient,
        access_token: &AccessToken,
        subject: &SubjectIdentifier,
    ) -> Result<EmailClaim> {
        let Ok(request) = client.user_info(access_token.clone(), Some(subject.clone())) else {
            return Ok(EmailClaim::default());
        };
        let user_info: CoreUserInfoClaims = request
            .request_async(&self.http_client)
            .await
            .with_code(Code::NotSignedIn, SIGN_IN_FAILED)?;
        Ok(EmailClaim {
            address: user_info.email().cloned(),
            is_verified: user_info.email_verified(),
        })
    }

    /// Fetches the provider's metadata. It is not cached, so that rotated keys take effect.
    async fn discover_client(&self) -> Result<DiscoveredClient> {
        let metadata =
            CoreProviderMetadata::discover_async(self.issuer_url.clone(), &self.http_client)
                .await
                .with_code(Code::NotSignedIn, "cannot reach the OIDC provider")?;
        let client_id = ClientId::new(self.config.client_id.clone());
        let client_secret = self.config.client_secret.clone().map(ClientSecret::new);
        Ok(
            CoreClient::from_provider_metadata(metadata, client_id, client_secret)
                .set_redirect_uri(RedirectUrl::from_url(self.callback_url.clone())),
        )
    }
}

impl FlowState {
    pub fn to_cookie_value(&self) -> String {
        let Self {
            csrf_token,
            nonce,
            pkce_verifier,
            return_path,
        } = self;
        format!("{csrf_token}~{nonce}~{pkce_verifier}~{return_path}")
    }

    pub fn from_cookie_value(value: &str) -> Option<Self> {
        let fields: Vec<_> = value.split('~').collect();
        let [csrf_token, nonce, pkce_verifier, return_path] = fields[..] else {
            return None;
        };
        Some(Self {
            csrf_token: csrf_token.to_owned(),
            nonce: nonce.to_owned(),
            pkce_verifier: pkce_verifier.to_owned(),
            return_path: sanitize_return_path(return_path).to_owned(),
        })
    }
}

/// An address, and what the same source says about its verification.
#[derive(Default)]
struct EmailClaim {
    address: Option<EndUserEmail>,
    is_verified: Option<bool>,
}

impl EmailClaim {
    /// Completes the ID token's claim with `user_info`. A positive flag is never paired with an
    /// address from the other source, and a negative one always applies.
    fn merge(self, user_info: Self) -> Self {
        let is_rejected = [self.is_verified, user_info.is_verified].contains(&Some(false));
        let mut claim = if user_info.address.is_some() {
            user_info
        } else {
            self
        };
        if is_rejected {
            claim.is_verified = Some(false);
        }
        claim
    }
}

fn is_true_claim(value: &Value) -> bool {
    *value == true || matches!(value.as_str(), Some("true" | "True" | "1"))
}

/// Returns `url` if it is a plain relative path with an optional query, or else the home page's.
/// This prevents an open redirect.
pub(super) fn sanitize_return_path(url: &str) -> &str {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let is_plain = |text: &str, punctuation: &[u8]| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
    };
    let is_plain_path = path
        .split('/')
        .all(|segment| !segment.is_empty() && is_plain(segment, b"_"));
    if is_plain_path && is_plain(query, b"_-.*%+=&") {
        url
    } else {
        ""
    }
}

/// Adapts `reqwest` to `openidconnect`, whose own adapter requires an older `reqwest`.
struct HttpClient(reqwest::Client);

impl<'c> AsyncHttpClient<'c> for HttpClient {
    type Error = reqwest::Error;
    type Future = BoxFuture<'c, Result<HttpResponse, reqwest::Error>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let response = self.0.execute(request.try_into()?).await?;
            let mut converted = HttpResponse::default();
            *converted.status_mut() = response.status();
            *converted.headers_mut() = response.headers().clone();
            *converted.body_mut() = response.bytes().await?.into();
            Ok(converted)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::sanitize_return_path;

    #[test]
    fn plain_return_path_is_kept() {
        assert_eq!(
            sanitize_return_path("sessions/ses_1/diff"),
            "sessions/ses_1/diff"
        );
    }

    #[test]
    fn return_path_outside_the_hub_becomes_the_home_page() {
        for path in [
            "/other",
            "https://example.com",
            "../other",
            "a~b",
            "\\other",
            "a?b;c",
        ] {
            assert_eq!(sanitize_return_path(path), "", "{path}");
        }
    }
}
