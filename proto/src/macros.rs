//! Macros that apply one set of serde and schema conventions to every wire type.

/// Serializes a type as a JSON string, through its `Display` and `FromStr` implementations.
macro_rules! serialize_as_string {
    ($type:ty, $schema:tt) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(
                &self,
                serializer: S,
            ) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(
                deserializer: D,
            ) -> std::result::Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

/// Declares structs that a caller sends. An unknown field is rejected, since it is usually a typo.
macro_rules! request_types {
    ($($(#[$meta:meta])* pub struct $name:ident $body:tt)*) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$meta])*
        pub struct $name $body
    )*};
}

/// Declares structs that Ara sends. An unknown field is ignored, so that a newer peer can add some.
macro_rules! response_types {
    ($($(#[$meta:meta])* pub struct $name:ident $body:tt)*) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name $body
    )*};
}

/// Declares the results of commands. An unknown field is rejected, because the fields are what
/// distinguishes the variants of [`CommandResult`](crate::command::CommandResult).
macro_rules! result_types {
    ($($items:tt)*) => { request_types! { $($items)* } };
}

/// Declares enums without data, which are one camelCase word in JSON, databases and terminals.
#[macro_export]
macro_rules! string_enum {
    ($($(#[$meta:meta])* pub enum $name:ident $body:tt)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        pub enum $name $body

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::ParseError;

            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                let deserializer = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(text);
                <Self as serde::Deserialize>::deserialize(deserializer)
                    .map_err(|cause| $crate::ParseError::malformed(format!("{:.600}", cause.to_string())))
            }
        }
    )*};
}

/// Builds a [`Hint`](crate::Hint) from texts, [`Reference`](crate::Reference)s and other hints.
#[macro_export]
macro_rules! hint {
    ($($part:expr),+ $(,)?) => {{
        let mut hint = $crate::Hint::default();
        $(hint.push($part);)+
        hint
    }};
}
