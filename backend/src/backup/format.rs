//! What a backup holds, once gzip is undone:
//!
//! ```text
//! gpuward backup 1
//! {"made_at": …, "tables": […], …}
//! the first table's rows, in the text format of COPY
//! \.
//! the second table's rows, and so on
//! \.
//! ```

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use gpuward_protocol::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::layout::Table;
use super::schema::Schema;

const TITLE: &str = "gpuward backup ";
const FORMAT: &str = "1";
const MANIFEST_BYTES: u64 = 16 << 20;
/// Without it, a small file could unpack into one endless line. The longest row that a server writes is a
/// full chunk of noise: a little over 8 bytes for each value, and twice that in hex.
const ROW_BYTES: u64 = 32 * gpuward_chunks::MOST_CELLS as u64;
/// No row looks like this, since `COPY` doubles a backslash in a value.
pub const END_OF_TABLE: &[u8] = b"\\.\n";
/// How much is read, written or sent at a time.
pub const BATCH_BYTES: usize = 256 << 10;

pub const NOT_A_BACKUP: &str = "this is not a file that `gpuward backup` wrote";
pub const CUT_SHORT: &str = "the backup is damaged: it ends too soon";

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub made_at: Timestamp,
    /// The version of gpuward that wrote it.
    pub made_by: String,
    pub has_telemetry: bool,
    pub schema: Schema,
    /// The last id that each sequence gave out.
    pub sequences: BTreeMap<String, i64>,
    pub tables: Vec<Table>,
}

impl Manifest {
    pub async fn write(&self, output: &mut (impl AsyncWrite + Unpin)) -> std::io::Result<()> {
        output.write_all(format!("{TITLE}{FORMAT}\n{}\n", serde_json::to_string(self)?).as_bytes()).await
    }

    /// Refuses a backup that this program cannot restore.
    pub async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> anyhow::Result<Self> {
        let mut head = input.take(MANIFEST_BYTES);
        let (mut title, mut json) = (Vec::new(), Vec::new());
        head.read_until(b'\n', &mut title).await?;
        match title.trim_ascii_end().strip_prefix(TITLE.as_bytes()) {
            Some(format) if format == FORMAT.as_bytes() => {}
            Some(_) => bail!("the backup is in a format from a newer gpuward: upgrade this server"),
            None => bail!(NOT_A_BACKUP),
        }
        head.read_until(b'\n', &mut json).await?;
        let manifest: Self = serde_json::from_slice(&json).context("the backup is damaged")?;
        ensure!(manifest.schema.is_gpuwards(), NOT_A_BACKUP);
        manifest.schema.check("the backup")?;
        Ok(manifest)
    }
}

/// The rows of one table.
pub struct Rows<'a, R> {
    input: &'a mut R,
    batch: Vec<u8>,
    has_ended: bool,
    count: u64,
}

impl<'a, R: AsyncBufRead + Unpin> Rows<'a, R> {
    pub fn next_in(input: &'a mut R) -> Self {
        Self { input, batch: Vec::new(), has_ended: false, count: 0 }
    }

    pub async fn batch(&mut self) -> anyhow::Result<Option<&[u8]>> {
        self.batch.clear();
        while !self.has_ended && self.batch.len() < BATCH_BYTES {
            let start = self.batch.len();
            let read = self.input.take(ROW_BYTES).read_until(b'\n', &mut self.batch).await?;
            ensure!(
                (read as u64) < ROW_BYTES,
                "the backup is damaged: a row has {} MiB or more",
                ROW_BYTES >> 20
            );
            let line = &self.batch[start..];
            ensure!(line.ends_with(b"\n"), CUT_SHORT);
            self.has_ended = line == END_OF_TABLE;
            match self.has_ended {
                true => self.batch.truncate(start),
                false => self.count += 1,
            }
        }
        Ok(Some(self.batch.as_slice()).filter(|batch| !batch.is_empty()))
    }

    /// Reads past them, and says how many there were.
    pub async fn skip(mut self) -> anyhow::Result<u64> {
        while self.batch().await?.is_some() {}
        Ok(self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_row_that_never_ends_is_refused() {
        let mut endless = tokio::io::BufReader::new(tokio::io::repeat(b'a'));
        let error = Rows::next_in(&mut endless).skip().await.unwrap_err();
        assert_eq!(error.to_string(), "the backup is damaged: a row has 256 MiB or more");
    }
}
