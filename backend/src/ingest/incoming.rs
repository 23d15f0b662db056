//! Reading a report from its request.

use axum::extract::{FromRequest, Request};
use gpuward_protocol::agent::Report;
use gpuward_protocol::agent::limits::{LIST_ITEMS, REPORT_BYTES};

use crate::error::{Error, Result};
use crate::http::{self, Visit};

/// A report that has been parsed and counted against its host, and not yet checked.
pub struct Incoming(pub Report);

impl<S: Sync> FromRequest<S> for Incoming {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let visit: Visit = http::extension(&request)?;
        let report: Report = http::read_json(request, REPORT_BYTES, LIST_ITEMS).await?;
        visit.charge_records(report.events.len() + report.frames.len());
        Ok(Self(report))
    }
}
