//! Finds and reads the files.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::FileError;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// `path` itself, or if it is a folder, its definition files by name.
pub(super) fn files(path: &Path) -> Result<Vec<PathBuf>, FileError> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| unreadable(path, error))?;
    files.retain(|file| {
        // Editors and macOS leave hidden files with the same ending.
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        !name.starts_with('.')
            && (name.ends_with(".hcl") || name.ends_with(".json"))
            // Opening a pipe would wait for ever. A broken link is reported when it is read.
            && (file.is_file() || !file.exists())
    });
    files.sort();
    Ok(files)
}

pub(super) fn read(file: &Path) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    let outcome =
        File::open(file).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if outcome.map_err(|error| unreadable(file, error))? as u64 > MAX_FILE_BYTES {
        return Err(unreadable(file, format!("it is over the limit of {MAX_FILE_BYTES} bytes")));
    }
    String::from_utf8(bytes).map_err(|_| unreadable(file, "it is not UTF-8; save it as that"))
}

fn unreadable(path: &Path, why: impl Display) -> FileError {
    FileError(format!("cannot read {}: {why}", path.display()))
}
