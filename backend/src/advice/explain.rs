//! What the GPU errors in a pasted text mean. The text is read as it arrives, and never stored.

use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use futures_util::TryStreamExt;
use gpuward_diagnosis::explain::{self, Explainer};
use gpuward_protocol::api::Explanation;
use utoipa_axum::routes;

use crate::access::Access;
use crate::error::{Error, Result};
use crate::http::{self, Lease, Routes};

const LARGEST_TEXT: usize = 1 << 30;
const DEADLINE: Duration = Duration::from_secs(10 * 60);
/// What an explainer can grow to, with as many findings as it keeps.
const FOOTPRINT: usize = 8 << 20;

pub fn routes(routes: &mut Routes) {
    routes.add(Access::VIEWER, routes!(explain_text));
}

/// Explain a log or an error message
///
/// The body is the text itself, in any encoding or wrapper, and up to 1 GiB.
#[utoipa::path(post, path = "/api/v1/explain", tag = "advice",
    request_body(content = String, content_type = "text/plain"), responses((status = OK, body = Explanation)))]
async fn explain_text(request: Request) -> Result<Json<Explanation>> {
    http::extension::<Lease>(&request)?.hold(FOOTPRINT, LARGEST_TEXT)?;
    let mut chunks = std::pin::pin!(http::chunks(request, LARGEST_TEXT, DEADLINE)?);
    let mut explainer = Explainer::default();
    let mut is_first = true;
    while let Some(chunk) = chunks.try_next().await? {
        if let Some(program) = explain::decompressor(&chunk).filter(|_| is_first) {
            return Err(Error::invalid(format!(
                "The text is compressed. Unpack it first, as with {program}."
            )));
        }
        is_first = false;
        explainer.feed(&chunk);
        // A fast sender must not keep this thread from other requests.
        tokio::task::yield_now().await;
    }
    Ok(Json(explainer.finish()))
}
