//! Compiles a policy to a Seatbelt profile. The code is portable, so that it is tested on every system.
//!
//! The last matching rule of a profile wins, and a policy lists each directory before its descendants.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::ipc::LoopbackPorts;
use crate::policy::{Access, Network, Policy, WriteLogging};

/// The entries that Apple's tools create in the user's temporary and cache directories, regardless of `TMPDIR`.
const TOOL_CACHE_NAMES: [&str; 5] = [
    "xcrun_db",
    "TemporaryItems",
    "clang",
    "org.llvm.clang",
    "com.apple.DeveloperTools",
];

/// Allows certificate verification. The service holds no keys but can fetch URLs, so it requires network access.
const TRUST_SERVICE_RULES: &str =
    r#"(allow mach-lookup (global-name "com.apple.trustd" "com.apple.trustd.agent"))"#;
const ANY_NETWORK_RULES: &str = r#"(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.dnssd.service" "com.apple.networkd"
  "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"))"#;
const LOOPBACK_RULES: &str = r#"(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote tcp "localhost:*"))"#;
/// Allows the simulators. They run programs outside the sandbox, so this requires access to every Unix socket.
const SIMULATOR_RULES: &str =
    r#"(allow mach-lookup (global-name-prefix "com.apple.CoreSimulator."))"#;

/// Builds the options for `sandbox-exec`. Paths are passed as parameters, so that no file name is parsed as a rule.
pub fn build_arguments(
    policy: &Policy,
    ports: &LoopbackPorts,
    user_directories: &[PathBuf],
) -> Vec<OsString> {
    let mut profile = Profile {
        lines: vec![include_str!("base.sbpl").to_owned()],
        parameters: Vec::new(),
    };
    for directory in user_directories {
        for name in TOOL_CACHE_NAMES {
            profile.add_path_rule(
                "allow file-read* file-write*",
                "prefix",
                &directory.join(name),
            );
        }
    }
    profile.add_file_rules(policy);
    profile.add_network_rules(policy, ports);
    let mut arguments = vec!["-p".into(), profile.lines.join("\n").into()];
    arguments.extend(profile.parameters);
    arguments
}

struct Profile {
    lines: Vec<String>,
    parameters: Vec<OsString>,
}

impl Profile {
    /// Defines a parameter with the value `path`, and returns the expression that refers to it.
    fn add_parameter(&mut self, path: &Path) -> String {
        let name = format!("P{}", self.parameters.len());
        let mut definition = OsString::from(format!("-D{name}="));
        definition.push(path);
        self.parameters.push(definition);
        format!("(param \"{name}\")")
    }

    fn add_path_rule(&mut self, action: &str, filter: &str, path: &Path) {
        let parameter = self.add_parameter(path);
        self.lines
            .push(format!("({action} ({filter} {parameter}))"));
    }

    fn add_file_rules(&mut self, policy: &Policy) {
        for (path, access) in policy.list_rules() {
            for (required_access, operations) in [
                (Access::Read, "file-read* file-map-executable"),
                (Access::Write, "file-write*"),
            ] {
                let decision = if access >= required_access {
                    "allow"
                } else {
                    "deny"
                };
                self.add_path_rule(&format!("{decision} {operations}"), "subpath", path);
            }
        }
        self.add_report_rules(policy);
        for path in &policy.read_only_paths {
            self.add_path_rule("deny file-write*", "subpath", path);
        }
        for (directory, suffix) in &policy.read_only_patterns {
            let parameter = self.add_parameter(directory);
            let regex = build_case_insensitive_regex(suffix);
            self.lines.push(format!(
                "(deny file-write* (require-all (subpath {parameter}) (regex #\"/{regex}(/|$)\")))"
            ));
        }
        for path in policy.list_pinned_directories().collect::<BTreeSet<_>>() {
            self.add_path_rule("deny file-write-unlink", "literal", path);
        }
    }

    /// Repeats the write rules at and below the reported root, with a report for those that allow.
    fn add_report_rules(&mut self, policy: &Policy) {
        let Some(WriteLogging::Reports { root, tag }) = &policy.write_logging else {
            return;
        };
        let allow_action = format!("allow file-write* (with report) (with message \"{tag}\")");
        let inner_rules = policy
            .list_rules()
            .filter(|(path, _)| path.starts_with(root) && path != root);
        for (path, access) in [(root.as_path(), policy.get_access(root))]
            .into_iter()
            .chain(inner_rules)
        {
            let action = match access {
                Access::Write => &allow_action,
                Access::Read | Access::None => "deny file-write*",
            };
            self.add_path_rule(action, "subpath", path);
        }
    }

    fn add_network_rules(&mut self, policy: &Policy, ports: &LoopbackPorts) {
        match &policy.network {
            Network::Any => {
                self.lines.push(ANY_NETWORK_RULES.to_owned());
                self.lines.push(TRUST_SERVICE_RULES.to_owned());
            }
            Network::Hosts(hosts) => {
                self.lines.push(LOOPBACK_RULES.to_owned());
                for port in &ports.foreign {
                    self.lines.push(format!(
                        "(deny network-outbound (remote tcp \"localhost:{port}\"))"
                    ));
                }
                if !hosts.is_empty() {
                    self.lines.push(TRUST_SERVICE_RULES.to_owned());
                }
            }
        }
        for directory in &policy.socket_directories {
            let parameter = self.add_parameter(directory);
            self.lines.push(format!(
                "(allow network-bind (local unix-socket (subpath {parameter})))"
            ));
            self.lines.push(format!(
                "(allow network-outbound (remote unix-socket (subpath {parameter})))"
            ));
        }
        if policy.allows_all_sockets() {
            self.lines.push(SIMULATOR_RULES.to_owned());
        }
    }
}

/// Builds a regular expression that matches `path` on a case-insensitive volume.
fn build_case_insensitive_regex(path: &str) -> String {
    path.chars()
        .map(|c| match c {
            '/' => c.to_string(),
            _ => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        })
        .collect()
}

/// Parses the listening ports from `netstat -an -p tcp`, whose fourth column has the form `127.0.0.1.8080`.
pub fn parse_netstat_ports(output: &str) -> BTreeSet<u16> {
    let parse_port = |line: &str| {
        let local_address = line.split_whitespace().nth(3)?;
        local_address.rsplit('.').next()?.parse().ok()
    };
    output
        .lines()
        .filter(|line| line.contains("LISTEN"))
        .filter_map(parse_port)
        .collect()
}

/// Parses the ports from `lsof -Fn`, whose name lines have the form `n*:8080`.
pub fn parse_lsof_ports(output: &str) -> BTreeSet<u16> {
    output
        .lines()
        .filter_map(|line| line.strip_prefix('n')?.rsplit(':').next()?.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the profile with its parameters substituted, after checking that its parentheses balance.
    fn render_profile(policy: &Policy, foreign_ports: &[u16]) -> String {
        let ports = LoopbackPorts {
            proxy: None,
            foreign: foreign_ports.iter().copied().collect(),
        };
        let arguments = build_arguments(policy, &ports, &["/var/T".into()]);
        let mut profile = arguments[1].to_str().unwrap().to_owned();
        let code: String = profile
            .lines()
            .filter(|line| !line.starts_with(';'))
            .collect();
        assert_eq!(code.matches('(').count(), code.matches(')').count());
        for definition in &arguments[2..] {
            let (name, path) = definition.to_str().unwrap()[2..].split_once('=').unwrap();
            profile = profile.replace(&format!("(param \"{name}\")"), path);
        }
        profile
    }

    #[test]
    fn inner_rule_follows_the_rule_that_it_overrides() {
        let mut policy = Policy::default();
        policy.set_access(Path::new("/p"), Access::Write);
        policy.set_access(Path::new("/p/state"), Access::None);
        policy.set_access(Path::new("/p/state/tmp"), Access::Write);
        policy.read_only_paths.push("/p/.git/hooks".into());
        policy
            .read_only_patterns
            .push(("/p".into(), ".git/x".into()));
        let profile = render_profile(&policy, &[]);
        let offsets = [
            "(deny default)",
            "(allow file-write* (subpath /p))",
            "(deny file-read* file-map-executable (subpath /p/state))",
            "(allow file-write* (subpath /p/state/tmp))",
            "(deny file-write* (subpath /p/.git/hooks))",
            "(deny file-write* (require-all (subpath /p) (regex #\"/[..][gG][iI][tT]/[xX](/|$)\")))",
            "(deny file-write-unlink (literal /p/.git))",
        ]
        .map(|rule| profile.find(rule).expect(rule));
        assert!(offsets.is_sorted());
    }

    #[test]
    fn reporting_grants_no_additional_access() {
        let mut policy = Policy::default();
        policy.set_access(Path::new("/p"), Access::Read);
        policy.set_access(Path::new("/p/src"), Access::Write);
        policy.set_access(Path::new("/p/src/state"), Access::None);
        policy.read_only_paths.push("/p/src/hooks".into());
        policy.write_logging = Some(WriteLogging::Reports {
            root: "/p".into(),
            tag: "tag-1".into(),
        });
        let profile = render_profile(&policy, &[]);
        assert!(profile.contains(
            "(deny file-write* (subpath /p))\n\
             (allow file-write* (with report) (with message \"tag-1\") (subpath /p/src))\n\
             (deny file-write* (subpath /p/src/state))\n\
             (deny file-write* (subpath /p/src/hooks))"
        ));
    }

    #[test]
    fn paths_are_not_interpolated_into_the_profile() {
        let mut policy = Policy::default();
        policy.set_access(Path::new("/a\")) (allow default"), Access::Read);
        let arguments = build_arguments(&policy, &LoopbackPorts::default(), &[]);
        assert!(!arguments[1].to_str().unwrap().contains("allow default"));
    }

    #[test]
    fn default_network_allows_only_unused_loopback_ports() {
        let profile = render_profile(&Policy::default(), &[5432]);
        assert!(profile.ends_with(
            "\"localhost:*\"))\n(deny network-outbound (remote tcp \"localhost:5432\"))"
        ));
        assert!(!profile.contains("*:*"));
        assert!(!profile.contains("mDNSResponder"));
    }

    #[test]
    fn unrestricted_network_does_not_allow_the_keychain() {
        let mut policy = Policy::default();
        policy.network = Network::Any;
        let profile = render_profile(&policy, &[]);
        assert!(profile.contains("(remote ip \"*:*\")"));
        assert!(!profile.to_lowercase().contains("security"));
    }

    #[test]
    fn only_tool_caches_are_allowed_in_the_user_temporary_directory() {
        let profile = render_profile(&Policy::default(), &[]);
        assert!(profile.contains("(allow file-read* file-write* (prefix /var/T/xcrun_db))"));
        assert!(!profile.contains(" /var/T)"));
    }

    #[test]
    fn simulators_require_access_to_every_socket() {
        for (socket_directory, expected) in [("/project", false), ("/", true)] {
            let mut policy = Policy::default();
            policy.socket_directories.push(socket_directory.into());
            let profile = render_profile(&policy, &[]);
            assert_eq!(profile.contains("com.apple.CoreSimulator."), expected);
        }
    }

    #[test]
    fn listening_ports_are_parsed_from_netstat() {
        let output = "Proto Recv-Q Send-Q  Local Address  Foreign Address  (state)\n\
            tcp4  0  0  127.0.0.1.5432  *.*  LISTEN\ntcp46  0  0  *.80  *.*  LISTEN\n\
            tcp4  0  0  127.0.0.1.50000  127.0.0.1.5432  ESTABLISHED\n";
        assert_eq!(parse_netstat_ports(output), [80, 5432].into());
    }

    #[test]
    fn listening_ports_are_parsed_from_lsof() {
        let output = "p12\ng12\nf3\nn*:3000\nf4\nn[::1]:5173\n";
        assert_eq!(parse_lsof_ports(output), [3000, 5173].into());
    }
}
