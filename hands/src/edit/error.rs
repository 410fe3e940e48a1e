//! The errors of `file.*` commands, and their conversion to API errors.

use ara_proto::{Code, Error};

use super::diagnostics::{AmbiguousMatch, NoMatch};

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("a scene's `path` must end in `.scene`, got `{0:.200}`")]
    NotAScenePath(String),
    #[error("`{0}` already exists")]
    AlreadyExists(String),
    #[error("`{0:.200}` is not in the project")]
    HomeRelativePath(String),
    #[error("`{0:.200}` names a directory, but must name a file")]
    TrailingSlash(String),
    #[error("exactly one of `content` and `base64` must be given")]
    AmbiguousContent,
    #[error("`base64` is not valid base64")]
    InvalidBase64(#[source] base64::DecodeError),
    #[error(
        "`{0}` contains a secret, which is read as asterisks, and `content` would overwrite it \
         with asterisks"
    )]
    OverwritesSecret(String),
    #[error("`old` must not be empty")]
    EmptyOldText,
    #[error(transparent)]
    NoMatch(#[from] NoMatch),
    #[error(transparent)]
    AmbiguousMatch(#[from] AmbiguousMatch),
    #[error(transparent)]
    Encoding(#[from] EncodingError),
}

#[derive(Debug, thiserror::Error)]
pub enum EncodingError {
    #[error("`{0}` has a UTF-16 byte order mark, but is not valid UTF-16")]
    InvalidUtf16(String),
    #[error("the file is not UTF-8, so the new text must be ASCII")]
    NonAsciiInsertion,
}

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error(
        "invalid `diff`: line {number}, `{text:.200}`, is neither in a hunk nor a header that \
         precedes one"
    )]
    StrayLine { number: usize, text: String },
    #[error(
        "invalid `diff`: line {number}, `{text:.200}`, is not valid at that point of a `*** Begin Patch` block"
    )]
    InvalidBlockLine { number: usize, text: String },
    #[error(
        "invalid `diff`: a `*** Begin Patch` block must change a file, and end with `*** End Patch`"
    )]
    IncompleteBlock,
    #[error("invalid `diff`")]
    Syntax(#[source] diffy::patch_set::PatchSetParseError),
    #[error("invalid `diff`: either every file or no file must have a `diff --git` line")]
    MixedFormats,
    #[error("`diff` must not change a binary file, a symbolic link or a submodule")]
    UnsupportedFileType,
    #[error("`{0}` contains more than the diff deletes")]
    IncompleteDeletion(String),
    #[error("`{0}` is a directory, and a patch deletes only files")]
    DeletesDirectory(String),
    #[error("{cause}")]
    Hunk {
        path: String,
        /// Counts from 1 within the file.
        number: usize,
        cause: HunkError,
    },
    #[error(transparent)]
    Encoding(#[from] EncodingError),
}

#[derive(Debug, thiserror::Error)]
pub enum HunkError {
    #[error("invalid `diff`: a hunk without line numbers must have a line of context")]
    NoContext,
    #[error(transparent)]
    NoMatch(NoMatch),
    #[error(transparent)]
    AmbiguousMatch(AmbiguousMatch),
}

const DIFF_FORMAT_HINT: &str = "Give each file a line `--- a/PATH`, a line `+++ b/PATH` and hunks: \
    a line `@@`, then lines that begin with a space, `-` or `+`. \
    Or use `file.edit`, `file.write` and `file.delete`";

impl From<EditError> for Error {
    fn from(error: EditError) -> Self {
        let bad_arguments = Self::from_error(Code::BadArguments, &error);
        match error {
            EditError::NotAScenePath(_) => bad_arguments.at_argument("path"),
            EditError::AlreadyExists(_) => Self::from_error(Code::WrongKindOfPath, &error),
            EditError::HomeRelativePath(_) => bad_arguments.with_hint(
                "Use a path relative to the project's root; a directory named `~` is `./~`",
            ),
            EditError::TrailingSlash(_) => {
                bad_arguments.with_hint("Add the file's name. Missing directories are created")
            }
            EditError::AmbiguousContent => bad_arguments.at("args"),
            EditError::InvalidBase64(_) => bad_arguments.at_argument("base64"),
            EditError::OverwritesSecret(_) => bad_arguments
                .at_argument("content")
                .with_hint("Change the other lines with `file.edit`"),
            EditError::EmptyOldText => bad_arguments
                .at_argument("old")
                .with_hint("Give the text to replace, or use `file.write` for a whole file"),
            EditError::NoMatch(cause) => Self::from(cause).at_argument("old"),
            EditError::AmbiguousMatch(cause) => Self::from(cause).at_argument("old"),
            EditError::Encoding(cause) => cause.into(),
        }
    }
}

impl From<EncodingError> for Error {
    fn from(error: EncodingError) -> Self {
        let hint = match error {
            EncodingError::InvalidUtf16(_) => {
                "Replace the whole file, with `file.write` and `base64`"
            }
            EncodingError::NonAsciiInsertion => {
                "Write the whole file in its own encoding, with `file.write` and `base64`"
            }
        };
        Self::from_error(Code::BadArguments, &error).with_hint(hint)
    }
}

impl From<PatchError> for Error {
    fn from(error: PatchError) -> Self {
        let bad_diff = Self::from_error(Code::BadArguments, &error).at_argument("diff");
        match error {
            PatchError::StrayLine { .. } | PatchError::Syntax(_) | PatchError::MixedFormats => {
                bad_diff.with_hint(DIFF_FORMAT_HINT)
            }
            PatchError::InvalidBlockLine { .. } | PatchError::IncompleteBlock => bad_diff.with_hint(
                "Start each file with `*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`, \
                 each hunk with `@@`, and each of its lines with a space, `-` or `+`",
            ),
            PatchError::UnsupportedFileType => {
                bad_diff.with_hint("Run `git apply` with `shell.run`, and the diff as `stdin`")
            }
            PatchError::DeletesDirectory(_) => bad_diff.with_hint("Use `file.delete`"),
            PatchError::IncompleteDeletion(_) => Self::from_error(Code::NoMatch, &error),
            PatchError::Hunk {
                path,
                number,
                cause,
            } => Self::from(cause).at_argument(format!("diff, hunk {number} of {path}")),
            PatchError::Encoding(cause) => cause.into(),
        }
    }
}

impl From<HunkError> for Error {
    fn from(error: HunkError) -> Self {
        match error {
            HunkError::NoContext => {
                Self::from_error(Code::BadArguments, &error).with_hint(DIFF_FORMAT_HINT)
            }
            HunkError::NoMatch(cause) => cause.into(),
            HunkError::AmbiguousMatch(cause) => Self::from(cause).with_hint(
                "Add lines of context, or start the hunk at one of those lines: \
                 `@@ -LINE +LINE @@`",
            ),
        }
    }
}
