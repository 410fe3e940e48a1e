//! Spawns threads. An overloaded machine may refuse one, which fails one call and not the worker.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{process, thread};

use ara_proto::{Code, Error, Result};

/// The exit code of a Rust program whose main thread panics.
const PANIC_EXIT_CODE: i32 = 101;

/// Runs `task` on a detached thread, within the current `tracing` span.
pub fn spawn_thread(task: impl FnOnce() + Send + 'static) -> Result<()> {
    let span = tracing::Span::current();
    let run_task = move || {
        let _entered = span.enter();
        // No state can be trusted after a panic. The next worker recovers from the journal.
        if catch_unwind(AssertUnwindSafe(task)).is_err() {
            process::exit(PANIC_EXIT_CODE);
        }
    };
    thread::Builder::new()
        .spawn(run_task)
        .map_err(thread_spawn_error)?;
    Ok(())
}

pub fn thread_spawn_error(cause: impl std::error::Error) -> Error {
    Error::from_cause(Code::Io, "the device cannot start another thread", &cause).with_hint(
        "Try again once other calls have finished, or stop a command with `process.kill`",
    )
}
