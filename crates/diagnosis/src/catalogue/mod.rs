//! What each error code means. The facts are in the crate's `data` folder.

pub(crate) mod errors;
mod xid;

pub use xid::{Meaning, Remedy, xid};
pub(crate) use xid::{recovery_advice, sxid};

/// The rows of a data file: cells between bars, with `#` starting a comment line.
pub(crate) fn rows<const CELLS: usize>(file: &'static str) -> impl Iterator<Item = [&'static str; CELLS]> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        cells.try_into().unwrap_or_else(|_| panic!("a built-in row does not have {CELLS} cells: {line}"))
    })
}

/// Reads a cell of a data file. The files are compiled in, and the tests load each of them.
pub(crate) fn cell<T: std::str::FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("a built-in row has the unknown word {text:?}"))
}
