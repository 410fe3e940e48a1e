//! A threaded TCP server, and copying between two connections.

use std::io::{self, PipeReader, PipeWriter};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use crate::error::{IoContext, Result};

/// The maximum number of connections per listener. Further connections are closed immediately.
const MAX_CONNECTIONS: usize = 512;
/// The delay after a failed `accept`. The usual cause is descriptor exhaustion, which a busy loop would not fix.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(10);

/// A server that listens until it is dropped.
pub struct TcpServer {
    pub port: u16,
    acceptor: Arc<Acceptor>,
    /// Closing this pipe wakes the accept thread.
    _shutdown_writer: PipeWriter,
}

struct Acceptor {
    listener: TcpListener,
    shutdown_reader: PipeReader,
}

impl TcpServer {
    pub fn new(listener: TcpListener) -> Result<Self> {
        listener
            .set_nonblocking(true)
            .context("make a listener non-blocking")?;
        let (shutdown_reader, shutdown_writer) =
            io::pipe().context("create a listener's shutdown pipe")?;
        Ok(Self {
            port: listener
                .local_addr()
                .context("read a listener's address")?
                .port(),
            acceptor: Arc::new(Acceptor {
                listener,
                shutdown_reader,
            }),
            _shutdown_writer: shutdown_writer,
        })
    }

    /// Calls `handler` for each connection, on a new thread. An error from `handler` only closes its connection.
    pub fn start_accepting(
        &self,
        handler: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let acceptor = Arc::clone(&self.acceptor);
        thread::Builder::new()
            .spawn(move || acceptor.accept_until_shutdown(handler))
            .context("spawn a listener's thread")?;
        Ok(())
    }
}

impl Acceptor {
    fn accept_until_shutdown(
        &self,
        handler: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) {
        // Each connection holds a reference, so the reference count bounds the number of connections.
        let handler = Arc::new(handler);
        let mut poll_fds = [
            PollFd::new(&self.listener, PollFlags::IN),
            PollFd::new(&self.shutdown_reader, PollFlags::IN),
        ];
        while poll(&mut poll_fds, None).is_err() || poll_fds[1].revents().is_empty() {
            match self.listener.accept() {
                Ok((client, _)) if Arc::strong_count(&handler) <= MAX_CONNECTIONS => {
                    let handler = Arc::clone(&handler);
                    let _ = thread::Builder::new().spawn(move || {
                        client.set_nonblocking(false)?;
                        handler(client)
                    });
                }
                Ok(_) => {}
                Err(_) => thread::sleep(ACCEPT_RETRY_DELAY),
            }
        }
    }
}

/// Copies in both directions until both peers have closed their side.
pub fn copy_bidirectional(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || copy_until_closed(client, server))?;
        copy_until_closed(server, client);
        Ok(())
    })
}

fn copy_until_closed(mut source: &TcpStream, mut destination: &TcpStream) {
    let result = destination
        .set_nodelay(true)
        .and_then(|()| io::copy(&mut source, &mut destination));
    let direction = match result {
        Ok(_) => Shutdown::Write,
        Err(_) => Shutdown::Both,
    };
    let _ = destination.shutdown(direction);
}
