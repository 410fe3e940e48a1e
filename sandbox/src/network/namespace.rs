//! A network namespace, and port forwarding from the host's loopback interface to the servers in it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;

use super::relay::{self, TcpServer};
use crate::error::{IoContext, Result};
use crate::ipc::Job;
use crate::launcher_client::LauncherClient;
use crate::level::Level;
use crate::os;

/// Each published port costs a thread and three file descriptors.
const MAX_PUBLISHED_PORTS: usize = 64;

pub struct NetworkNamespace {
    launcher: Arc<LauncherClient>,
    fd: OwnedFd,
    sock_diag_socket: Mutex<OwnedFd>,
    forwarders: Mutex<BTreeMap<u16, TcpServer>>,
}

impl NetworkNamespace {
    /// Creates a namespace and a listener inside it. Returns `None` if the launcher's level has no namespaces.
    pub fn create(launcher: &Arc<LauncherClient>) -> Result<Option<(Arc<Self>, TcpListener)>> {
        if launcher.config().level != Level::Namespaces {
            return Ok(None);
        }
        let (_, [fd, listener, sock_diag_socket]) =
            launcher.start_job(&Job::CreateNetworkNamespace, None)?;
        let namespace = Self {
            launcher: Arc::clone(launcher),
            fd,
            sock_diag_socket: Mutex::new(sock_diag_socket),
            forwarders: Mutex::default(),
        };
        Ok(Some((Arc::new(namespace), listener.into())))
    }

    fn list_listeners(&self) -> Result<Vec<SocketAddr>> {
        os::network::list_listeners(&self.sock_diag_socket.lock())
            .context("list the network namespace's listeners")
    }

    pub fn connect(&self, port: u16) -> Result<TcpStream> {
        let address = self
            .list_listeners()?
            .into_iter()
            .find(|address| address.port() == port)
            .ok_or(io::ErrorKind::ConnectionRefused)
            .context("connect to a server in the network namespace")?;
        let (_, [stream]) = self
            .launcher
            .start_job(&Job::Connect(address), Some(self.fd.as_fd()))?;
        Ok(stream.into())
    }

    /// Forwards each listening port except `excluded_port`. Returns the ports that cannot be forwarded.
    pub fn publish_ports(self: &Arc<Self>, excluded_port: u16) -> Result<BTreeSet<u16>> {
        let mut forwarders = self.forwarders.lock();
        let mut ports: BTreeSet<_> = self
            .list_listeners()?
            .iter()
            .map(SocketAddr::port)
            .collect();
        ports.remove(&excluded_port);
        forwarders.retain(|port, _| ports.contains(port));
        for &port in &ports {
            if forwarders.contains_key(&port) || forwarders.len() == MAX_PUBLISHED_PORTS {
                continue;
            }
            // Skip a port that another program on the host has bound.
            let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)) else {
                continue;
            };
            let forwarder = TcpServer::new(listener)?;
            let weak_namespace = Arc::downgrade(self);
            forwarder.start_accepting(move |client| {
                let server = weak_namespace
                    .upgrade()
                    .ok_or(io::ErrorKind::ConnectionRefused)?
                    .connect(port)
                    .map_err(io::Error::other)?;
                relay::copy_bidirectional(&client, &server)
            })?;
            forwarders.insert(port, forwarder);
        }
        ports.retain(|port| !forwarders.contains_key(port));
        Ok(ports)
    }
}

impl AsFd for NetworkNamespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
