//! Optional conditions for the queries behind lists.

use sqlx::{Encode, Postgres, QueryBuilder, Type};

/// Begins a transaction whose queries all see the same moment.
pub const ONE_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// The same, for a page's many reads by key. Planning is most of their cost, so their plans are kept.
pub const LOOKUPS: &str =
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL plan_cache_mode = force_generic_plan";

pub type Select = QueryBuilder<Postgres>;

pub trait Value: for<'t> Encode<'t, Postgres> + Type<Postgres> {}

impl<T: for<'t> Encode<'t, Postgres> + Type<Postgres>> Value for T {}

/// With no value these append nothing. The planner then gets a query without the filter, which
/// `$1 IS NULL OR …` would not give it.
pub trait Conditions {
    /// Appends `AND condition`, with `value` bound at its `?`.
    fn and(&mut self, condition: &'static str, value: Option<impl Value>) -> &mut Self;

    /// Appends `AND comparison (first, second)`, for a list that is ordered by two columns.
    fn and_pair(&mut self, comparison: &'static str, pair: Option<(impl Value, impl Value)>) -> &mut Self;
}

impl Conditions for Select {
    fn and(&mut self, condition: &'static str, value: Option<impl Value>) -> &mut Self {
        if let Some(value) = value {
            let (before, after) = condition.split_once('?').expect("a condition has a place for its value");
            self.push(" AND ").push(before).push_bind(value).push(after);
        }
        self
    }

    fn and_pair(&mut self, comparison: &'static str, pair: Option<(impl Value, impl Value)>) -> &mut Self {
        if let Some((first, second)) = pair {
            self.push(" AND ")
                .push(comparison)
                .push("(")
                .push_bind(first)
                .push(", ")
                .push_bind(second)
                .push(")");
        }
        self
    }
}
