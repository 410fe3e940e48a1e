//! Fault injection. Code calls [`inject`] before each step that modifies the disk, so that tests
//! can fail or kill the process there.

#[cfg(test)]
pub(crate) use self::test_hook::{inject, set_hook};

#[cfg(not(test))]
pub(crate) fn inject() -> std::io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod test_hook {
    use std::cell::Cell;
    use std::io;

    type Hook = Box<dyn FnMut() -> io::Result<()>>;

    thread_local!(static HOOK: Cell<Option<Hook>> = const { Cell::new(None) });

    /// Sets or clears the function that runs at each injection point on this thread.
    pub(crate) fn set_hook(hook: Option<Hook>) {
        HOOK.set(hook);
    }

    /// Runs the hook. Injection points that the hook itself reaches do nothing.
    pub(crate) fn inject() -> io::Result<()> {
        let Some(mut hook) = HOOK.take() else {
            return Ok(());
        };
        let result = hook();
        HOOK.set(Some(hook));
        result
    }
}
