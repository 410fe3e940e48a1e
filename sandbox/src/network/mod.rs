//! The network of commands that may not use the host's network directly.

mod address;
#[cfg(target_os = "linux")]
mod namespace;
mod proxy;
mod relay;
mod request;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use self::relay::TcpServer;
use crate::error::{IoContext, Result};
use crate::ipc::LoopbackPorts;
use crate::launcher_client::LauncherClient;
use crate::policy::{Network, Policy};
use crate::upstream::UpstreamProxy;

const MAX_DENIED_HOSTS: usize = 20;

/// The network that a group of commands shares: each other's servers, and a proxy to the allowed hosts.
pub struct Loopback {
    proxy_server: TcpServer,
    network: Mutex<Network>,
    upstream_proxy: Mutex<Option<Arc<UpstreamProxy>>>,
    /// Whether the commands and the host must not reach each other's servers.
    is_isolated: bool,
    denied_hosts: Mutex<BTreeSet<String>>,
    allowed_request_count: AtomicU64,
    #[cfg(target_os = "linux")]
    namespace: Option<Arc<namespace::NetworkNamespace>>,
    #[cfg(target_os = "macos")]
    process_groups: Mutex<Vec<rustix::process::Pid>>,
}

impl Loopback {
    pub(crate) fn open(launcher: &Arc<LauncherClient>) -> Result<Arc<Self>> {
        #[cfg(target_os = "linux")]
        let (namespace, listener) = namespace::NetworkNamespace::create(launcher)?.unzip();
        #[cfg(target_os = "macos")]
        let listener = None;
        let listener = match listener {
            Some(listener) => listener,
            None => {
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("bind the proxy's listener")?
            }
        };
        let loopback = Arc::new(Self {
            proxy_server: TcpServer::new(listener)?,
            network: Mutex::default(),
            upstream_proxy: Mutex::default(),
            is_isolated: launcher.config().is_isolated,
            denied_hosts: Mutex::default(),
            allowed_request_count: AtomicU64::default(),
            #[cfg(target_os = "linux")]
            namespace,
            #[cfg(target_os = "macos")]
            process_groups: Mutex::default(),
        });
        let weak_loopback = Arc::downgrade(&loopback);
        loopback
            .proxy_server
            .start_accepting(move |client| proxy::serve_connection(client, &weak_loopback))?;
        Ok(loopback)
    }

    /// Returns the hosts that the proxy has denied since the previous call.
    pub fn take_denied_hosts(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.denied_hosts.lock())
    }

    /// Returns how many requests the proxy has allowed, other than to the commands' own servers.
    pub fn get_allowed_request_count(&self) -> u64 {
        self.allowed_request_count.load(Ordering::Relaxed)
    }

    /// Forwards ports on the host's loopback interface to the commands' servers, and stops forwarding to servers
    /// that have exited. Call this periodically while commands run. Returns the ports that cannot be forwarded.
    pub fn publish_ports(&self) -> BTreeSet<u16> {
        #[cfg(target_os = "linux")]
        if let Some(namespace) = &self.namespace
            && !self.is_isolated
        {
            match namespace.publish_ports(self.proxy_server.port) {
                Ok(unavailable_ports) => return unavailable_ports,
                Err(error) => {
                    let error = error.format_with_sources();
                    tracing::warn!(%error, "cannot publish a session's ports");
                }
            }
        }
        BTreeSet::new()
    }

    /// Applies `policy` to the proxy, and sets the proxy variables in a command's `env`.
    pub(crate) fn configure_proxy(
        &self,
        policy: &Policy,
        env: &mut BTreeMap<String, String>,
    ) -> Result<LoopbackPorts> {
        policy.network.clone_into(&mut self.network.lock());
        policy
            .upstream_proxy
            .clone_into(&mut self.upstream_proxy.lock());

        let proxy_url = format!("http://127.0.0.1:{}", self.proxy_server.port);
        // A server on the host's loopback interface is reachable only through the proxy.
        let no_proxy = if self.allows_host_loopback(&policy.network) {
            ""
        } else {
            "localhost,127.0.0.1,::1"
        };
        for (name, value) in [
            ("http_proxy", proxy_url.as_str()),
            ("https_proxy", &proxy_url),
            ("all_proxy", &proxy_url),
            ("no_proxy", no_proxy),
        ] {
            env.insert(name.to_owned(), value.to_owned());
            env.insert(name.to_uppercase(), value.to_owned());
        }
        #[cfg(target_os = "macos")]
        let foreign = &crate::os::list_listening_ports()? - &self.list_own_ports()?;
        #[cfg(target_os = "linux")]
        let foreign = BTreeSet::new();
        Ok(LoopbackPorts {
            proxy: Some(self.proxy_server.port),
            foreign,
        })
    }

    fn allows_host_loopback(&self, network: &Network) -> bool {
        let Network::Hosts(patterns) = network else {
            return false;
        };
        !self.is_isolated
            && patterns.iter().any(|pattern| {
                let (host, _) = proxy::split_host_port(pattern);
                proxy::is_loopback_host(host)
            })
    }

    fn record_allowed_request(&self) {
        self.allowed_request_count.fetch_add(1, Ordering::Relaxed);
    }

    fn record_denied_host(&self, host: String) {
        let mut denied_hosts = self.denied_hosts.lock();
        if denied_hosts.len() < MAX_DENIED_HOSTS {
            denied_hosts.insert(host);
        }
    }
}

#[cfg(target_os = "linux")]
impl Loopback {
    pub(crate) fn namespace_fd(&self) -> Option<BorrowedFd<'_>> {
        self.namespace.as_deref().map(std::os::fd::AsFd::as_fd)
    }

    /// Connects to the server that one of the commands runs on `port`, if there is one.
    fn connect_to_own_server(&self, port: u16) -> Option<TcpStream> {
        self.namespace.as_ref()?.connect(port).ok()
    }
}

#[cfg(target_os = "macos")]
impl Loopback {
    pub(crate) fn namespace_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Receives the process group of a new command from its supervisor.
    pub(crate) fn register_process_group(
        &self,
        supervisor_socket: &std::os::unix::net::UnixStream,
    ) -> Result<()> {
        let (group_id, _) = crate::ipc::channel::receive::<i32>(supervisor_socket)
            .context("receive the command's process group")?;
        if let Some(group) = rustix::process::Pid::from_raw(group_id) {
            self.process_groups.lock().push(group);
        }
        Ok(())
    }

    fn list_own_ports(&self) -> Result<BTreeSet<u16>> {
        let mut process_groups = self.process_groups.lock();
        process_groups.retain(|group| crate::os::has_orphans(*group));
        let mut ports = crate::os::list_process_group_ports(&process_groups)?;
        ports.insert(self.proxy_server.port);
        Ok(ports)
    }

    /// Connects to the server that one of the commands runs on `port`, if there is one.
    fn connect_to_own_server(&self, port: u16) -> Option<TcpStream> {
        if !self.list_own_ports().ok()?.contains(&port) {
            return None;
        }
        TcpStream::connect(("localhost", port)).ok()
    }
}
