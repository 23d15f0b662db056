//! A list that can be sorted by any of its columns, and read a page at a time or whole as CSV.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use futures_util::stream;
use gpuward_protocol::PciAddress;
use gpuward_protocol::api::Page;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::app::App;
use crate::census::{self, Census};
use crate::error::{Error, Result};
use crate::http::{Paging, download};

/// An export holds this many rows' text at a time.
const EXPORTED_AT_ONCE: usize = 250;

pub trait Table: Send + 'static {
    /// Where in a census a row is. Their order is that of their names.
    type Spot: Copy + Ord + Send;
    type Row: Send;

    const NAME: &str;
    const HEADINGS: &[&str];

    /// The rows that pass the filters. A key is null for what is not known, and for [`Column::Host`].
    fn keyed<'a>(&self, census: &'a Census, column: Column) -> impl Iterator<Item = Keyed<'a, Self::Spot>>;
    /// What finds a row again in a later census.
    fn name(census: &Census, spot: Self::Spot) -> (&str, Option<PciAddress>);
    fn row(&self, census: &Census, spot: Self::Spot) -> Self::Row;
    fn cells(row: Self::Row) -> Vec<String>;
}

pub type Keyed<'a, Spot> = (Option<Key<'a>>, Spot);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Column {
    Host,
    State,
    Model,
    Driver,
    Utilization,
    Temperature,
    Power,
    Free,
}

const COLUMNS: [(&str, Column); 8] = [
    ("host", Column::Host),
    ("state", Column::State),
    ("model", Column::Model),
    ("driver", Column::Driver),
    ("utilization", Column::Utilization),
    ("temperature", Column::Temperature),
    ("power", Column::Power),
    ("free", Column::Free),
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key<'a> {
    Number(i64),
    Version([u32; 4]),
    Text(Cow<'a, str>),
}

impl Key<'_> {
    pub fn number(number: impl Into<i64>) -> Self {
        Self::Number(number.into())
    }

    /// As numbers, so that 550.127 follows 550.54.
    pub fn version(version: &str) -> Option<Self> {
        let digits = version.split(|letter: char| letter != '.' && !letter.is_ascii_digit()).next()?;
        let mut numbers = digits.split('.').map_while(|number| number.parse().ok()).peekable();
        numbers.peek()?;
        Some(Self::Version(std::array::from_fn(|_| numbers.next().unwrap_or(0))))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Sorting {
    /// `host` (the default), `state`, `model`, `driver`, `utilization`, `temperature`, `power` or `free`, with `-`
    /// before it for the reverse. What is not known comes last either way.
    sort: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Order {
    column: Column,
    is_reversed: bool,
}

/// The order that it belongs to, and the key and the name of the last row.
type Cursor<'a> = (Order, Option<Key<'a>>, Cow<'a, str>, Option<PciAddress>);

impl Sorting {
    pub async fn page<T: Table>(&self, app: &App, table: T, paging: Paging) -> Result<Page<T::Row>> {
        let (order, after) = (self.order()?, paging.after::<Cursor>()?);
        if after.as_ref().is_some_and(|(sorted_by, ..)| *sorted_by != order) {
            return Err(Error::invalid("The cursor came from a list with another `sort`."));
        }
        census::examine(app, move |census| {
            let rows = order.first(&table, census, after, paging.limit() + 1);
            let Page { items, next } = paging.page_of(rows, |(key, spot)| -> Cursor {
                let (host, pci) = T::name(census, *spot);
                (order, key.clone(), host.into(), pci)
            })?;
            Ok(Page { items: items.into_iter().map(|(_, spot)| table.row(census, spot)).collect(), next })
        })
        .await
    }

    /// From one census, so that no row is missed or repeated as readings change. The text is made as it is taken.
    pub async fn csv<T: Table>(&self, app: &App, table: T) -> Result<Response> {
        let order = self.order()?;
        let sort = move |census: &Arc<Census>| {
            let spots = order.first(&table, census, None, usize::MAX).into_iter().map(|(_, spot)| spot);
            Ok((census.clone(), Vec::from_iter(spots), table))
        };
        let (census, spots, table) = census::examine(app, sort).await?;
        let name = format!("{}-{}.csv", T::NAME, census.at.format("%Y%m%dT%H%MZ"));
        let mut rows = spots.into_iter().map(move |spot| T::cells(table.row(&census, spot))).peekable();
        let parts = std::iter::from_fn(move || {
            rows.peek()?;
            Some(download::csv(rows.by_ref().take(EXPORTED_AT_ONCE)))
        });
        let text = stream::iter(std::iter::once(download::csv([T::HEADINGS])).chain(parts));
        Ok(download::attachment(&name, download::CSV, Body::from_stream(text)))
    }

    fn order(&self) -> Result<Order> {
        let sort = self.sort.as_deref().unwrap_or("host");
        let (name, is_reversed) = sort.strip_prefix('-').map_or((sort, false), |name| (name, true));
        let Some(&(_, column)) = COLUMNS.iter().find(|(known, _)| *known == name) else {
            return Err(Error::invalid(format!(
                "`sort` must be one of {}.",
                COLUMNS.map(|(name, _)| name).join(", ")
            )));
        };
        Ok(Order { column, is_reversed })
    }
}

impl Order {
    /// Up to `count` rows that follow a cursor, in this order.
    fn first<'a, T: Table>(
        self,
        table: &T,
        census: &'a Census,
        after: Option<Cursor>,
        count: usize,
    ) -> Vec<Keyed<'a, T::Spot>> {
        let is_beyond = |(key, spot): &Keyed<T::Spot>| {
            after.as_ref().is_none_or(|(_, last_key, host, pci)| {
                self.compare(key, last_key, || T::name(census, *spot).cmp(&(host.as_ref(), *pci))).is_gt()
            })
        };
        let rows = table.keyed(census, self.column).filter(is_beyond);
        least(rows, count, |one, other| self.compare(&one.0, &other.0, || one.1.cmp(&other.1)))
    }

    fn compare(self, one: &Option<Key>, other: &Option<Key>, by_name: impl FnOnce() -> Ordering) -> Ordering {
        let directed = |ordering: Ordering| if self.is_reversed { ordering.reverse() } else { ordering };
        match self.column {
            Column::Host => directed(by_name()),
            _ => {
                one.is_none().cmp(&other.is_none()).then_with(|| directed(one.cmp(other))).then_with(by_name)
            }
        }
    }
}

/// The `count` least items, in order. It holds about twice that many, and most items cost one comparison.
fn least<T>(items: impl Iterator<Item = T>, count: usize, compare: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
    let (mut kept, mut has_bound) = (Vec::new(), false);
    items.for_each(|item| {
        if has_bound && compare(&item, &kept[count]).is_ge() {
            return;
        }
        kept.push(item);
        if kept.len() / 2 > count {
            kept.select_nth_unstable_by(count, &compare);
            kept.truncate(count + 1);
            has_bound = true;
        }
    });
    kept.sort_unstable_by(compare);
    kept.truncate(count);
    kept
}

/// What is not known is an empty cell, and never a zero.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn the_least_are_the_first_of_a_full_sort(mut items: Vec<u8>, count in 0..20_usize) {
            let found = least(items.iter().copied(), count, u8::cmp);
            items.sort_unstable();
            items.truncate(count);
            assert_eq!(found, items);
        }
    }
}
