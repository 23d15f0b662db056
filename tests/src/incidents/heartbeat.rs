//! The heartbeat, which stops when alerts would.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};

use axum::http::StatusCode;
use gpuward_protocol::api::Heartbeat;
use gpuward_protocol::api::ProblemCode::Invalid;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Site, eventually};

const PATH: &str = "/api/v1/heartbeat";
const SECRET: &str = "a-secret-path";

#[tokio::test]
async fn two_servers_make_each_call_once_and_none_while_alerts_are_stuck() {
    let site = Site::start().await;
    let _second = site.second_server().await;
    let (calls, status) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicU16::new(200)));
    let (counter, answer) = (calls.clone(), status.clone());
    let receive = async move || {
        counter.fetch_add(1, SeqCst);
        StatusCode::from_u16(answer.load(SeqCst)).unwrap()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let router = axum::Router::new().route(&format!("/{SECRET}"), axum::routing::get(receive));
    let _receiver = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
    let until = async |what: &str, holds: &dyn Fn(&Heartbeat) -> bool| {
        eventually(what, async || Some(site.get(PATH).await.json::<Heartbeat>()).filter(holds)).await
    };
    let says = |words: &'static str| {
        move |it: &Heartbeat| it.last_error.as_ref().is_some_and(|it| it.contains(words))
    };

    let url = format!("{origin}/{SECRET}");
    site.put(PATH, json!({"url": "ftp://127.0.0.1/"})).await.refused(Invalid, "http://");
    site.put(PATH, json!({"url": url, "every_seconds": 0})).await.refused(Invalid, "from 10 to");
    site.put(PATH, json!({"url": url, "every_seconds": 3600})).await.ok();
    let first = until("the first call", &|it| it.last_success_at.is_some()).await;
    assert_eq!((first.destination, calls.load(SeqCst)), (Some(origin), 1));

    // The courier of each server waits for this table.
    let mut jam = site.server.pool().begin().await.unwrap();
    sqlx::query("LOCK TABLE muted_notices").execute(&mut *jam).await.unwrap();
    let waiting = "pg_locks WHERE relation = 'muted_notices'::regclass AND NOT granted";
    eventually("both couriers are stuck", async || (site.count(waiting).await == 2).then_some(())).await;
    site.advance(3600);
    until("the call is withheld", &says("sending alerts")).await;
    assert_eq!(calls.load(SeqCst), 1);

    status.store(503, SeqCst);
    jam.rollback().await.unwrap();
    assert_eq!(until("the call fails", &says("503")).await.last_success_at, first.last_success_at);
    status.store(200, SeqCst);
    site.advance(3600);
    until("the call succeeds", &|it| it.last_error.is_none()).await;
    assert_eq!(calls.load(SeqCst), 3);

    assert!(!site.get(PATH).await.body.contains(SECRET));
    site.delete(PATH).await.ok();
    assert_eq!(site.get(PATH).await.json::<Heartbeat>(), Heartbeat::default());
    assert!(site.dump().await.iter().all(|row| !row.contains(SECRET)));
}
