//! Checks on names, and small helpers for sentences.

use gpuward_protocol::agent::limits::NAME_BYTES;

use crate::error::{Error, Result};

/// Refuses a name that is empty, too long, or would not show as what it is.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    if name.trim().is_empty() {
        Err(Error::invalid(format!("The {what} is empty.")))
    } else if name.len() > NAME_BYTES {
        Err(Error::invalid(format!("The {what} is longer than {NAME_BYTES} bytes.")))
    } else if name.chars().any(char::is_control) || name.trim() != name {
        Err(Error::invalid(format!("The {what} has a control character, or a space at one end.")))
    } else {
        Ok(())
    }
}

pub fn check_label(key: &str, value: &str) -> Result<()> {
    check_name("label's key", key)?;
    if key.contains('=') {
        return Err(Error::invalid("A label's key cannot hold `=`. Give the key and the value apart."));
    }
    check_name("label's value", value)
}

/// Such as "1 GPU" or "8 GPUs".
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// An error with all its causes, on one line.
pub fn with_causes(error: impl std::error::Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}
