//! What the list of events and the error history both narrow by.

use chrono::{DateTime, Utc};
use gpuward_protocol::Class;
use gpuward_protocol::api::EventKind;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::error::{Error, Result};
use crate::sql::{Conditions, Select};

const SEARCH_BYTES: usize = 500;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// A host's name.
    host: Option<String>,
    kind: Option<EventKind>,
    class: Option<Class>,
    code: Option<i64>,
    /// The card's model.
    model: Option<String>,
    /// The driver's version when the event came.
    driver: Option<String>,
    /// Words, each of which begins a word of the raw line or of its meaning.
    search: Option<String>,
    pub from: Option<DateTime<Utc>>,
    pub to: Option<DateTime<Utc>>,
}

impl Filter {
    /// The conditions that `error_counts` can answer as well as `events`.
    pub fn by_facets(&self, select: &mut Select) -> Result<()> {
        if [&self.host, &self.model, &self.driver].into_iter().flatten().any(|text| text.contains('\0')) {
            return Err(Error::invalid("A host, a model or a driver cannot have a NUL in it."));
        }
        select
            .and("host_id = ANY(ARRAY(SELECT id FROM hosts WHERE name = ?))", self.host.as_deref())
            .and("kind = ?", self.kind)
            .and("class = ?", self.class)
            .and("code = ?", self.code)
            .and("model = ?", self.model.as_deref())
            .and("driver = ?", self.driver.as_deref());
        Ok(())
    }

    /// A probe that passed or was skipped is found only by its host, its kind and its time.
    pub fn leaves_out_routine(&self) -> bool {
        [&self.model, &self.driver, &self.search].into_iter().any(Option::is_some)
            || self.class.is_some()
            || self.code.is_some()
            || self.kind.is_some_and(|kind| kind != EventKind::Probe)
    }

    /// The search, as the text of a `tsquery`.
    pub fn words(&self) -> Result<Option<String>> {
        self.search.as_deref().map(prefixes).transpose()
    }
}

/// Splits as `words_of` does, so nothing of the text is left that a query would read as an operator.
fn prefixes(text: &str) -> Result<String> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words: Vec<_> = words.map(|word| format!("{}:*", word.to_ascii_lowercase())).collect();
    if words.is_empty() || text.len() > SEARCH_BYTES {
        return Err(Error::invalid(format!(
            "Search for words of Latin letters or digits, of up to {SEARCH_BYTES} bytes in all."
        )));
    }
    Ok(words.join(" & "))
}
