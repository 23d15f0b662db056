//! Reading words that only a newer program knows, so that they cost no more than themselves.
//!
//! An enum that a report cannot do without has a variant `Unknown` instead, which no agent sends.

use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use super::{Loss, Lost, Observation};

/// Such a word is null, like any reading that could not be had.
pub fn known_or_null<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|word| word.parse().ok()))
}

/// Such words are left out of a list.
pub fn known_only<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Ok(Vec::<String>::deserialize(deserializer)?.iter().filter_map(|word| word.parse().ok()).collect())
}

/// An event with any other such word in it is read as the loss of one event.
pub fn known_or_lost<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Observation, D::Error> {
    let json = serde_json::Value::deserialize(deserializer)?;
    Observation::deserialize(&json).or_else(|error| {
        let complaint = error.to_string();
        let Some(word) = complaint.strip_prefix("unknown variant `").and_then(|rest| rest.split('`').next())
        else {
            return Err(serde::de::Error::custom(complaint));
        };
        let reason = format!("only a newer gpuward knows `{word:.64}`. Upgrade the server.");
        Ok(Observation::Loss(Loss { what: Lost::Events, count: 1, reason }))
    })
}
