//! Evaluates `.gitignore` files.
//!
//! [`IgnoreRules`] are the patterns of one directory. An [`IgnoreStack`] chains the rules of nested
//! directories, and an [`IgnoreCache`] builds those stacks on demand. [`OuterIgnores`] are the rules
//! that apply to a project from files outside it. Callers supply an [`IgnoreFileReader`], and so
//! choose where the files come from, how large they may be and whether symlinks are followed.

mod cache;
mod outer;
mod rules;
mod stack;

pub use self::cache::IgnoreCache;
pub use self::outer::OuterIgnores;
pub use self::rules::{IgnoreFileReader, IgnoreMatch, IgnoreRules, PathKind, PatternError};
pub use self::stack::IgnoreStack;
