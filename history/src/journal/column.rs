//! Conversions between Rust values and SQLite columns.

use std::str::FromStr;

use rusqlite::ToSql;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};

use super::{ChangeId, ChangeState, EntryId, TreeId};
use crate::exclusion::ExclusionReason;
use crate::file_state::FileState;
use crate::path::RelPath;

/// A column that holds a value's `Display` form.
pub(super) struct Text<T>(pub T);

impl<T: ToString> ToSql for Text<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.to_string().into())
    }
}

impl<T: FromStr<Err = ara_proto::ParseError>> FromSql for Text<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let parsed = value.as_str()?.parse().map_err(FromSqlError::other)?;
        Ok(Self(parsed))
    }
}

/// A column that holds JSON.
pub(super) struct Json<T>(pub T);

impl<T: serde::Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match serde_json::to_string(&self.0) {
            Ok(text) => Ok(text.into()),
            Err(error) => Err(rusqlite::Error::ToSqlConversionFailure(error.into())),
        }
    }
}

impl<T: serde::de::DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let parsed = serde_json::from_str(value.as_str()?).map_err(FromSqlError::other)?;
        Ok(Self(parsed))
    }
}

/// Implements `ToSql` and `FromSql`. The `decode` expression gives `None` for an invalid value.
macro_rules! impl_column {
    ($type:ty { encode: |$this:ident| $encode:expr, decode: |$value:ident| $decode:expr, }) => {
        impl ToSql for $type {
            fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
                let $this = self;
                Ok($encode.into())
            }
        }

        impl FromSql for $type {
            fn column_result($value: ValueRef<'_>) -> FromSqlResult<Self> {
                let decoded: Option<Self> = $decode;
                decoded.ok_or(FromSqlError::InvalidType)
            }
        }
    };
}

impl_column!(RelPath {
    encode: |path| path.as_bytes(),
    decode: |value| Some(Self::new(value.as_blob()?)),
});
impl_column!(FileState {
    encode: |state| state.encode(),
    decode: |value| Self::decode(value.as_blob()?),
});
impl_column!(ExclusionReason {
    encode: |reason| reason.to_code(),
    decode: |value| Self::from_code(value.as_str()?),
});
impl_column!(TreeId {
    encode: |id| id.0,
    decode: |value| Some(Self(value.as_i64()?)),
});
impl_column!(EntryId {
    encode: |id| id.0,
    decode: |value| Some(Self(value.as_i64()?)),
});
impl_column!(ChangeId {
    encode: |id| id.0,
    decode: |value| Some(Self(value.as_i64()?)),
});
impl_column!(ChangeState {
    encode: |state| *state as i64,
    decode: |value| Self::from_discriminant(value.as_i64()?),
});
