//! The crate's errors.

/// Why a profile could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The file does not start as a profile does.
    #[error("it is no profile; make one with `pmuctl record`")]
    NotAProfile,
    /// A later pmuctl wrote the file.
    #[error("it has format version {0}, from a newer pmuctl; use that one")]
    Newer(u32),
}
