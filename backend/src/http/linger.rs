//! Letting a client finish sending a body that has been refused unread.
//!
//! Closing a socket with unread data resets it, and a client that sends before it reads would then see a
//! broken connection in place of the reason.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::Request;
use axum::http::{Version, header};
use futures_util::{StreamExt, stream};

const LONGEST: Duration = Duration::from_secs(5);

/// Makes the request's body read on and discard its rest, for a short time, if it is dropped early.
pub fn on_refusal(request: Request) -> Request {
    // HTTP/2 ends the one stream, and a client that waits to be told to go on has sent nothing yet.
    let is_unharmed = request.version() == Version::HTTP_2 || request.headers().contains_key(header::EXPECT);
    if is_unharmed || request.method().is_safe() {
        return request;
    }
    request.map(|body| {
        let mut body = Unread(Some(body.into_data_stream()));
        Body::from_stream(stream::poll_fn(move |context| body.poll_chunk(context)))
    })
}

/// It holds the body until that has ended.
struct Unread(Option<BodyDataStream>);

impl Unread {
    fn poll_chunk(&mut self, context: &mut Context) -> Poll<Option<Result<Bytes, axum::Error>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let chunk = ready!(body.poll_next_unpin(context));
        if !matches!(chunk, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(chunk)
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(rest) = self.0.take() {
            tokio::spawn(tokio::time::timeout(LONGEST, rest.all(async |chunk| chunk.is_ok())));
        }
    }
}
