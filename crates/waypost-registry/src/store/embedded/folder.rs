//! The data folder: who may use it, and what can be wrong with it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

/// Why the store could not be opened. Nothing that was stored has been changed.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Another server has the folder.
    #[error("another waypost server is using {0}; stop it, or choose another --data-dir")]
    InUse(PathBuf),
    /// A later release wrote the file.
    #[error(
        "{path} has format version {found}, and this waypost reads up to {known}; upgrade waypost"
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its format version.
        found: u32,
        /// The latest that this release reads.
        known: u32,
    },
    /// The file is not a whole waypost store.
    #[error(
        "{path} is damaged or is not waypost's ({reason}); restore it, or move the folder away to start empty"
    )]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What gave it away.
        reason: String,
    },
    /// etcd refuses this server, or holds something that it cannot read.
    #[error("cannot use etcd: {0}")]
    Etcd(String),
    /// The file system refused.
    #[error("cannot use {path} ({reason}); mend that, or choose another --data-dir")]
    Inaccessible {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        reason: String,
    },
}

impl OpenError {
    pub(super) fn inaccessible(path: &Path, reason: impl ToString) -> Self {
        Self::Inaccessible { path: path.to_owned(), reason: reason.to_string() }
    }
}

/// The exclusive right to a data folder. The system takes it back when the process ends.
///
/// The file also holds an index to start from, for when changes were published that the database
/// had no room for. Overwriting its eight bytes takes no new space, so it works on a full disk.
pub(super) struct Lock {
    file: File,
    pub reserved_index: u64,
}

impl Lock {
    pub fn acquire(folder: &Path) -> Result<Self, OpenError> {
        let mut builder = fs::DirBuilder::new();
        // Checks' headers may hold secrets.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder).map_err(|it| OpenError::inaccessible(folder, it))?;

        let path = folder.join("lock");
        let failed = |error| OpenError::inaccessible(&path, error);
        let options = File::options().read(true).write(true).create(true).truncate(false).clone();
        let mut file = options.open(&path).map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(folder.to_owned()),
            TryLockError::Error(error) => failed(error),
        })?;
        let mut bytes = [0; 8];
        match file.read_exact(&mut bytes) {
            Ok(()) => Ok(Self { file, reserved_index: u64::from_be_bytes(bytes) }),
            Err(_) => {
                let mut lock = Self { file, reserved_index: 0 };
                lock.reserve(0).map_err(failed)?;
                Ok(lock)
            }
        }
    }

    pub fn reserve(&mut self, index: u64) -> io::Result<()> {
        self.file.rewind()?;
        self.file.write_all(&index.to_be_bytes())?;
        self.file.sync_data()
    }
}
