//! Why a calibration, or a part of one, could not be made, saved or loaded.

use std::io;
use std::path::PathBuf;

use crate::report::size;

/// A failure of [`calibrate`](crate::calibrate) or of a [`Store`](crate::Store).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The progress callback asked to stop.
    #[error("the calibration was interrupted")]
    Interrupted,
    /// Not even memory on 4 KiB pages could be allocated.
    #[error("cannot calibrate: {0}")]
    Memory(Shortage),
    /// The clock measured as zero or infinite.
    #[error("cannot calibrate: the core clock could not be timed")]
    Clock,
    /// A file could not be read.
    #[error("cannot read {}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        source: io::Error,
    },
    /// A file could not be written.
    #[error("cannot write {}", path.display())]
    Write {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        source: io::Error,
    },
    /// A file is invalid, or describes another CPU than its name does.
    #[error("{} is damaged ({reason}); run `pmuctl calibrate` to replace it", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file comes from a later release.
    #[error(
        "{} has format version {version}, which is newer than this pmuctl reads; \
         upgrade, or run `pmuctl calibrate` to replace it",
        path.display()
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its format version.
        version: u64,
    },
}

/// Why a region of memory could not be allocated.
#[doc(alias = "AllocationError")]
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Shortage {
    /// The machine offers no huge pages.
    #[error("there are no transparent huge pages")]
    NoHugePages,
    /// The kernel backed too little of the region with huge pages.
    #[error("the kernel granted huge pages for only {} of {}", size(*granted), size(*wanted))]
    NotGranted {
        /// The bytes in huge pages.
        granted: u64,
        /// The bytes of the region.
        wanted: u64,
    },
    /// The region is larger than a calibration may use.
    #[error("{} of memory is needed and {} can be spared", size(*wanted), size(*spare))]
    TooLarge {
        /// The bytes needed.
        wanted: u64,
        /// The bytes allowed.
        spare: u64,
    },
    /// Faulting the region in would break the time limit.
    #[error("the kernel would take too long to supply {}", size(*wanted))]
    TooSlow {
        /// The bytes of the region.
        wanted: u64,
    },
    /// The kernel refused the mapping.
    #[error("memory could not be mapped: {0}")]
    Map(io::Error),
}
