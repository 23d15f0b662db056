//! Where a spool's files are kept.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use crate::state::{StateDir, private_file};

/// A folder of append-only files.
pub trait Storage: Send + 'static {
    /// Each file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;

    fn read(&self, name: &str, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Adds to a file, making it if need be, and gives the offset at which the bytes begin.
    /// With `sync`, they are on the disk when this returns. A failure may leave some of them behind.
    fn append(&mut self, name: &str, bytes: &[u8], sync: bool) -> io::Result<u64>;

    fn truncate(&mut self, name: &str, length: u64) -> io::Result<()>;

    fn remove(&mut self, name: &str) -> io::Result<()>;
}

/// No file is held open, so that thousands of simulated hosts fit in one process.
impl Storage for StateDir {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        fs::read_dir(self.path())?.map(describe).collect()
    }

    fn read(&self, name: &str, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        File::open(self.path().join(name))?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn append(&mut self, name: &str, bytes: &[u8], sync: bool) -> io::Result<u64> {
        let mut file = private_file().append(true).open(self.path().join(name))?;
        let offset = file.metadata()?.len();
        file.write_all(bytes)?;
        if sync {
            self.sync_file(&file)?;
            if offset == 0 {
                self.sync_names()?;
            }
        }
        Ok(offset)
    }

    fn truncate(&mut self, name: &str, length: u64) -> io::Result<()> {
        File::options().write(true).open(self.path().join(name))?.set_len(length)
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path().join(name))
    }
}
