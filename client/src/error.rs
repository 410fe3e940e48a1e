//! Failures to exchange a request with a Hub, and their conversion to [`ara_proto::Error`].

use std::error::Error as StdError;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use ara_proto::{Code, Error, Execution};
use reqwest::StatusCode;
use rustls::CertificateError;

use crate::config::ConnectionConfig;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("invalid token: it must contain only printable ASCII characters, without spaces")]
    InvalidToken,
    #[error("{address} is not encrypted: the URL of a remote Hub must use https")]
    UnencryptedUrl { address: String },
    #[error("invalid proxy URL")]
    InvalidProxy(#[source] reqwest::Error),
    #[error("cannot read the CA certificates in {}", path.display())]
    ReadCaFile { path: PathBuf, source: io::Error },
    #[error("cannot parse the CA certificates in {}", path.display())]
    ParseCaFile {
        path: PathBuf,
        source: reqwest::Error,
    },
    #[error("cannot create the HTTP client")]
    BuildHttpClient(#[source] reqwest::Error),
    #[error("cannot reach the Hub at {}", config.address())]
    Unreachable {
        config: Box<ConnectionConfig>,
        source: reqwest::Error,
    },
    #[error("the Hub at {address} did not respond to the call, or to a health check within {} s", timeout.as_secs())]
    Unresponsive { address: String, timeout: Duration },
    /// An error status whose body is not a Hub's error, typically from a reverse proxy.
    #[error("{address} responded with {status}, and the response is not from a Hub")]
    UnexpectedResponse { address: String, status: StatusCode },
}

impl ClientError {
    fn to_code(&self) -> Code {
        match self {
            Self::InvalidToken => Code::NotSignedIn,
            Self::UnencryptedUrl { .. } => Code::NeedsTls,
            Self::InvalidProxy(_) | Self::ReadCaFile { .. } | Self::ParseCaFile { .. } => {
                Code::BadSettings
            }
            Self::UnexpectedResponse {
                status: StatusCode::PAYLOAD_TOO_LARGE,
                ..
            } => Code::TooLarge,
            Self::BuildHttpClient(_)
            | Self::Unreachable { .. }
            | Self::Unresponsive { .. }
            | Self::UnexpectedResponse { .. } => Code::HubUnreachable,
        }
    }
}

impl From<ClientError> for Error {
    fn from(cause: ClientError) -> Self {
        let mut error =
            Self::from_error(cause.to_code(), &cause).with_execution(Execution::NotStarted);
        match cause {
            ClientError::Unreachable { config, source } => {
                let is_sent = !source.is_connect();
                error.details.sent = Some(is_sent);
                if is_sent {
                    error.execution = Execution::MayHaveRun;
                }
                match select_hint(classify_failure(&source), &config) {
                    Some(hint) => error.with_hint(hint),
                    None => error,
                }
            }
            ClientError::Unresponsive { .. } => {
                error.details.sent = Some(true);
                error.with_execution(Execution::MayHaveRun).with_hint(
                    "Check the network, and restart the Hub if it is suspended or overloaded",
                )
            }
            ClientError::UnexpectedResponse { status, .. } => {
                error.details.sent = Some(true);
                error.details.status = Some(status.as_u16());
                if status == StatusCode::PAYLOAD_TOO_LARGE {
                    return error.with_hint(
                        "Raise the request body limit of the proxy in front of the Hub",
                    );
                }
                error
                    .with_execution(Execution::MayHaveRun)
                    .with_hint("Check the address, and any proxy in front of the Hub")
            }
            _ => error,
        }
    }
}

/// The causes of a connection failure that have a specific remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FailureKind {
    CaUsedAsServerCertificate,
    CertificateExpired,
    CertificateInvalid,
    HostUnreachable,
    /// The response is not HTTP, as when a TLS server receives a plain request.
    MalformedHttp,
    Other,
}

fn classify_failure(error: &(dyn StdError + 'static)) -> FailureKind {
    for cause in std::iter::successors(Some(error), |&cause| get_source(cause)) {
        if let Some(rustls::Error::InvalidCertificate(certificate_error)) = cause.downcast_ref() {
            return classify_certificate_error(certificate_error);
        }
        if cause
            .downcast_ref::<hyper::Error>()
            .is_some_and(hyper::Error::is_parse)
        {
            return FailureKind::MalformedHttp;
        }
        if cause.downcast_ref::<io::Error>().map(io::Error::kind)
            == Some(io::ErrorKind::HostUnreachable)
        {
            return FailureKind::HostUnreachable;
        }
    }
    FailureKind::Other
}

/// Returns the source of `error`. For an `io::Error`, returns the error that it wraps, which `source` skips.
fn get_source<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(io_error) => Some(io_error.get_ref()?),
        None => error.source(),
    }
}

fn classify_certificate_error(error: &CertificateError) -> FailureKind {
    match error {
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            FailureKind::CertificateExpired
        }
        CertificateError::Other(other)
            if matches!(
                other.0.downcast_ref(),
                Some(webpki::Error::CaUsedAsEndEntity)
            ) =>
        {
            FailureKind::CaUsedAsServerCertificate
        }
        _ => FailureKind::CertificateInvalid,
    }
}

/// Returns the remedy for a failure, or `None` if the error code's default hint applies.
fn select_hint(kind: FailureKind, config: &ConnectionConfig) -> Option<&'static str> {
    let hint = match kind {
        FailureKind::CaUsedAsServerCertificate => {
            "The Hub's certificate is marked as a CA certificate. Create it again, with `-addext basicConstraints=CA:FALSE`"
        }
        FailureKind::CertificateExpired => {
            "Check this machine's clock, or have the Hub's admin renew the certificate"
        }
        FailureKind::CertificateInvalid => {
            "If a private CA signed the certificate, pass its PEM file as `--ca` to `ara login`, `enroll` or `server`"
        }
        FailureKind::HostUnreachable if cfg!(target_os = "macos") => {
            "Allow `ara` under System Settings > Privacy & Security > Local Network"
        }
        FailureKind::MalformedHttp if config.is_plain_http() => "Try https:// in place of http://",
        _ if config.is_loopback() => return None,
        _ => {
            "Check the network, or ask the Hub's admin. If the Hub has moved, run `ara enroll NEW_URL`"
        }
    };
    Some(hint)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// Classifies `error` wrapped in two I/O errors, as the HTTPS connector returns it.
    fn classify_tls_failure(error: CertificateError) -> FailureKind {
        let tls_error = io::Error::new(
            io::ErrorKind::InvalidData,
            rustls::Error::InvalidCertificate(error),
        );
        classify_failure(&io::Error::other(tls_error))
    }

    #[test]
    fn certificate_errors_are_classified_by_type() {
        let ca_error = rustls::OtherError(Arc::new(webpki::Error::CaUsedAsEndEntity));
        for (error, expected) in [
            (CertificateError::Expired, FailureKind::CertificateExpired),
            (
                CertificateError::UnknownIssuer,
                FailureKind::CertificateInvalid,
            ),
            (
                CertificateError::Other(ca_error),
                FailureKind::CaUsedAsServerCertificate,
            ),
        ] {
            assert_eq!(classify_tls_failure(error), expected);
        }
    }

    #[test]
    fn unreachable_host_is_classified_by_kind() {
        let error = io::Error::from(io::ErrorKind::HostUnreachable);
        assert_eq!(classify_failure(&error), FailureKind::HostUnreachable);
    }

    #[test]
    fn display_text_does_not_affect_classification() {
        assert_eq!(
            classify_failure(&io::Error::other("certificate expired")),
            FailureKind::Other
        );
    }
}
