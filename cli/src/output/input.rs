//! Reading lines from the terminal.

use tokio::sync::{Mutex, oneshot};

/// The read that is in progress. A blocking read cannot be cancelled, so the next caller takes it over.
static PENDING_READ: Mutex<Option<oneshot::Receiver<String>>> = Mutex::const_new(None);

/// Reads one line of standard input, or returns `None` at its end. Dropping the future loses no line.
pub async fn read_line() -> Option<String> {
    let mut pending_read = PENDING_READ.lock().await;
    let receiver = pending_read.get_or_insert_with(|| {
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(|| {
            if let Some(Ok(line)) = std::io::stdin().lines().next() {
                let _ = sender.send(line.trim().to_owned());
            }
        });
        receiver
    });
    let line = receiver.await.ok();
    *pending_read = None;
    line
}

/// Returns whether this process may read the terminal. A background job that reads it is stopped.
pub fn is_foreground_job() -> bool {
    rustix::termios::tcgetpgrp(std::io::stdin()) == Ok(rustix::process::getpgrp())
}
