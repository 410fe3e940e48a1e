//! The operating system's paths that every command may read, and the secrets among them.

#[cfg(target_os = "linux")]
pub const READABLE_PATHS: &[&str] = &[
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/usr",
    "/etc",
    "/opt",
    "/nix",
    "/snap",
    "/etc/resolv.conf",
    "/home/linuxbrew/.linuxbrew",
    "/var/lib/dpkg",
    "/var/cache/fontconfig",
];
#[cfg(target_os = "linux")]
pub const SECRET_PATHS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
];

/// `/System` itself is omitted, because `/System/Volumes/Data` contains every user's files.
#[cfg(target_os = "macos")]
pub const READABLE_PATHS: &[&str] = &[
    "/bin",
    "/sbin",
    "/usr",
    "/opt",
    "/nix",
    "/Applications",
    "/Library",
    "/System/Applications",
    "/System/Cryptexes",
    "/System/iOSSupport",
    "/System/Library",
    "/System/Volumes/Preboot/Cryptexes",
    "/private/etc",
    "/private/var/db/dyld",
    "/private/var/db/timezone",
    "/private/var/select",
    "/private/var/run/resolv.conf",
];
#[cfg(target_os = "macos")]
pub const SECRET_PATHS: &[&str] = &["/Library/Keychains"];
