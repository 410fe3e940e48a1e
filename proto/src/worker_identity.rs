//! The version, protocol range and platform that a worker reports.

response_types! {
    /// The output of `ara hands --identify`.
    #[derive(PartialEq, Eq)]
    pub struct WorkerIdentity {
        pub version: String,
        pub min_protocol: u32,
        pub max_protocol: u32,
        /// Such as `aarch64-macos`.
        pub platform: String,
    }
}

impl WorkerIdentity {
    /// Returns the identity of the running executable.
    pub fn current() -> Self {
        Self {
            version: crate::VERSION.to_owned(),
            min_protocol: *crate::PROTOCOL.start(),
            max_protocol: *crate::PROTOCOL.end(),
            platform: format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS),
        }
    }
}
