//! The encoding of Rust values in `TEXT` and `BIGINT` columns, the two types that SQLite and PostgreSQL share.

use ara_proto::device::WorkerReport;
use ara_proto::hands::{OperationHeader, WorkerIdentity};
use ara_proto::method::{admin, fleet, run, session};
use ara_proto::{Checksum, Error, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Any, Decode, Encode, Type};

use crate::error::BoxError;
use crate::session::{EditorState, TargetKind};
use crate::vault::Sealed;

/// A value that is stored in one column.
pub trait Column: Sized {
    type Raw: for<'q> Encode<'q, Any> + for<'r> Decode<'r, Any> + Type<Any> + 'static;

    fn to_raw(&self) -> Result<Self::Raw, BoxError>;
    fn from_raw(raw: Self::Raw) -> Result<Self, BoxError>;
}

/// Implements [`Column`] for types that are stored in their `Display` form and parsed with `FromStr`.
macro_rules! impl_text_column {
    ($($type:ty),* $(,)?) => {$(
        impl $crate::sql::Column for $type {
            type Raw = String;

            fn to_raw(&self) -> std::result::Result<String, $crate::error::BoxError> {
                Ok(self.to_string())
            }

            fn from_raw(text: String) -> std::result::Result<Self, $crate::error::BoxError> {
                Ok(text.parse()?)
            }
        }
    )*};
}

/// Implements [`Column`] for types that are stored as JSON.
macro_rules! impl_json_column {
    ($($type:ty),* $(,)?) => {$(
        impl $crate::sql::Column for $type {
            type Raw = String;

            fn to_raw(&self) -> std::result::Result<String, $crate::error::BoxError> {
                Ok(serde_json::to_string(self)?)
            }

            fn from_raw(text: String) -> std::result::Result<Self, $crate::error::BoxError> {
                Ok(serde_json::from_str(&text)?)
            }
        }
    )*};
}

pub(crate) use {impl_json_column, impl_text_column};

impl_text_column! {
    ara_proto::ApprovalId, ara_proto::CheckpointId, ara_proto::DeviceId, ara_proto::InvitationId,
    ara_proto::MachineId, ara_proto::OperationId, ara_proto::ProjectId, ara_proto::ReplicaId, ara_proto::RunId,
    ara_proto::SessionId, ara_proto::TokenId, ara_proto::UserId, ara_proto::Author, ara_proto::AuthorKind,
    ara_proto::Scopes, ara_proto::signature::PublicKey, Checksum, admin::Role, admin::TokenState, admin::UserState,
    fleet::MachineState, fleet::WorkerState, run::Effort, run::Period, run::RunState, session::ApprovalState, session::SessionState,
}

impl_json_column! {
    WorkerIdentity, OperationHeader, WorkerReport, EditorState, ara_proto::change::Notice, admin::AuditEvent,
    run::Budget, run::Model, run::Usage, Vec<session::Claim>,
}

impl Column for String {
    type Raw = Self;

    fn to_raw(&self) -> Result<Self, BoxError> {
        Ok(replace_nul(self))
    }

    fn from_raw(text: Self) -> Result<Self, BoxError> {
        Ok(text)
    }
}

/// Replaces each NUL with U+FFFD, because PostgreSQL cannot store a NUL in text.
pub(super) fn replace_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

impl Column for bool {
    type Raw = i64;

    fn to_raw(&self) -> Result<i64, BoxError> {
        Ok(i64::from(*self))
    }

    fn from_raw(number: i64) -> Result<Self, BoxError> {
        Ok(number != 0)
    }
}

impl Column for u64 {
    type Raw = i64;

    /// Saturates at `i64::MAX`, because callers may pass any `u64` as a cursor or a limit.
    fn to_raw(&self) -> Result<i64, BoxError> {
        Ok(i64::try_from(*self).unwrap_or(i64::MAX))
    }

    fn from_raw(number: i64) -> Result<Self, BoxError> {
        Self::try_from(number)
            .map_err(|_| format!("a count must not be negative, got {number}").into())
    }
}

impl Column for Timestamp {
    type Raw = i64;

    fn to_raw(&self) -> Result<i64, BoxError> {
        Ok(self.as_millisecond())
    }

    fn from_raw(milliseconds: i64) -> Result<Self, BoxError> {
        Ok(Self::from_millisecond(milliseconds)?)
    }
}

/// Stored as the flags `sessions.in_cloud` and `machines.cloud`.
impl Column for TargetKind {
    type Raw = i64;

    fn to_raw(&self) -> Result<i64, BoxError> {
        Ok(match self {
            Self::Device => 0,
            Self::Cloud => 1,
        })
    }

    fn from_raw(number: i64) -> Result<Self, BoxError> {
        match number {
            0 => Ok(Self::Device),
            1 => Ok(Self::Cloud),
            _ => Err(format!("a target kind must be 0 or 1, got {number}").into()),
        }
    }
}

impl Column for Sealed {
    type Raw = String;

    fn to_raw(&self) -> Result<String, BoxError> {
        Ok(self.0.clone())
    }

    fn from_raw(text: String) -> Result<Self, BoxError> {
        Ok(Self(text))
    }
}

/// Stored in the internal JSON form, which keeps `execution` and the structure of the hint.
impl Column for Error {
    type Raw = String;

    fn to_raw(&self) -> Result<String, BoxError> {
        Ok(String::from_utf8(self.to_internal_json())?)
    }

    fn from_raw(text: String) -> Result<Self, BoxError> {
        Ok(serde_json::from_str(&text)?)
    }
}

impl<T: Column> Column for Option<T>
where
    Option<T::Raw>: for<'q> Encode<'q, Any>,
{
    type Raw = Option<T::Raw>;

    fn to_raw(&self) -> Result<Self::Raw, BoxError> {
        self.as_ref().map(T::to_raw).transpose()
    }

    fn from_raw(raw: Self::Raw) -> Result<Self, BoxError> {
        raw.map(T::from_raw).transpose()
    }
}

/// Serializes a value of a type that does not implement [`Column`].
pub fn encode_json(value: &(impl Serialize + ?Sized)) -> crate::error::Result<String> {
    serde_json::to_string(value).map_err(|cause| crate::error::StoreError::Encode(cause.into()))
}

/// Parses `text`, which was read from `column`.
pub fn decode_json<T: DeserializeOwned>(column: &str, text: &str) -> crate::error::Result<T> {
    serde_json::from_str(text).map_err(|cause| super::decode_error(column, cause.into()))
}
