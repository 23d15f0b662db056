//! A webhook's receiver, which keeps every request.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use axum::extract::State;
use axum::http::HeaderMap;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

#[derive(Debug, Clone)]
pub struct Notice {
    /// Its `webhook-id`.
    pub id: String,
    pub body: String,
}

#[derive(Default)]
pub struct Inbox {
    pub notices: Vec<Notice>,
    /// Whether the next request gets no answer.
    pub is_stalling: bool,
    /// The ids of those that got none.
    pub unanswered: Vec<String>,
}

pub struct Receiver {
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    pub async fn start() -> Result<Self> {
        let (listener, inbox) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<Mutex<Inbox>>::default());
        let url = format!("http://{}/", listener.local_addr()?);
        let router = axum::Router::new().fallback(receive).with_state(inbox.clone());
        let _serving = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
        Ok(Self { url, inbox, _serving })
    }

    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn receive(State(inbox): State<Arc<Mutex<Inbox>>>, headers: HeaderMap, body: String) {
    let id = headers.get("webhook-id").and_then(|id| id.to_str().ok()).unwrap_or_default().to_owned();
    let stalls = {
        let mut inbox = inbox.lock().unwrap_or_else(PoisonError::into_inner);
        let stalls = std::mem::take(&mut inbox.is_stalling);
        inbox.unanswered.extend(stalls.then(|| id.clone()));
        inbox.notices.push(Notice { id, body });
        stalls
    };
    if stalls {
        std::future::pending::<()>().await;
    }
}
