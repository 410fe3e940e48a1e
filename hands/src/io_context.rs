//! I/O errors that name the path they concern.

use std::io;
use std::path::Path;

use ara_proto::{Code, Error, Result};

pub trait IoContext<T> {
    /// Converts a failure to "cannot `action` `path`: cause".
    fn with_path(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn with_path(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let context = format!("cannot {action} `{}`", path.display());
            Error::from_cause(Code::for_io_error(&error), context, &error)
        })
    }
}
