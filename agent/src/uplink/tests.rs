use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{StatusCode, header};
use gpuward_protocol::agent::Run;
use rustls::pki_types::PrivateKeyDer;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use uuid::Uuid;

use super::*;
use crate::clock::Clock;
use crate::testing::TestClock;

async fn listen(scheme: &str) -> (TcpListener, Address) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("{scheme}://{}", listener.local_addr().unwrap()).parse().unwrap();
    (listener, Address { server, pin: None, allow_http: false })
}

/// A client of a server that gives one answer to everything.
async fn answering(status: u16, body: &'static str) -> Client {
    let (listener, address) = listen("http").await;
    let answer = (StatusCode::from_u16(status).unwrap(), [(header::LOCATION, "/elsewhere")], body);
    tokio::spawn(axum::serve(listener, Router::new().fallback(move || async { answer })).into_future());
    Client::new(&address).unwrap()
}

async fn report(client: &Client) -> Result<Receipt, Failure> {
    let sent = TestClock::new().now();
    let run = Run { id: Uuid::nil(), started: sent.boottime };
    let (frames, events) = (Vec::new(), Vec::new());
    let report =
        Report { sent, run, sequence: 1, inventory: None, status: None, frames, events, stopping: false };
    client.report("credential", &report).await
}

#[tokio::test]
async fn only_a_receipt_acknowledges() {
    assert!(report(&answering(200, r#"{"wants_state":true}"#).await).await.unwrap().wants_state);
    for (status, body) in [(200, "<html>Sign in</html>"), (200, "{}"), (200, "[]"), (204, "")] {
        let failure = report(&answering(status, body).await).await.unwrap_err();
        assert!(failure.code.is_none() && failure.cause.contains("--server"), "{failure}");
    }
}

#[tokio::test]
async fn a_connection_that_only_fails_is_left_for_a_new_one() {
    let (listener, address) = listen("http").await;
    let name_the_caller = async |ConnectInfo(caller): ConnectInfo<SocketAddr>| {
        (StatusCode::SERVICE_UNAVAILABLE, format!(r#"{{"code":"unavailable","detail":"{caller}"}}"#))
    };
    let service = Router::new().fallback(name_the_caller).into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    let client = Client::new(&address).unwrap();
    let first = report(&client).await;
    tokio::time::pause();
    tokio::time::advance(connections::PATIENCE).await;
    tokio::time::resume();
    assert_eq!(report(&client).await, first);
    let second = report(&client).await;
    assert_ne!(second, first);
    tokio::time::pause();
    tokio::time::advance(connections::PATIENCE).await;
    tokio::time::resume();
    assert_eq!(report(&client).await, second);
    assert_eq!(report(&client).await, second, "it waits twice as long before the next");
}

#[tokio::test]
async fn a_refusal_keeps_its_code_and_its_words() {
    let problem = r#"{"title":"Conflict","status":409,"detail":"Taken.","code":"claimed"}"#;
    for (status, body, code, words) in [
        (409, problem, Some(ProblemCode::Claimed), "409 Conflict: Taken."),
        (400, r#"{"detail":"No.","code":"newer"}"#, Some(ProblemCode::Invalid), "No."),
        (409, r#"{"detail":"No.","code":"newer"}"#, None, "No."),
        (413, "<html>", Some(ProblemCode::TooLarge), "proxy"),
        (401, "<html>", None, "401"),
        (307, "", None, "redirects to /elsewhere"),
    ] {
        let failure = report(&answering(status, body).await).await.unwrap_err();
        assert!(failure.code == code && failure.cause.contains(words), "{failure}");
    }
}

#[tokio::test]
async fn a_newer_servers_command_is_still_known_by_its_id() {
    let body = r#"{"id":"00000000-0000-0000-0000-000000000007","command":{"kind":"levitate"}}"#;
    let poll = ActionPoll { run: Uuid::nil(), except: None };
    let offer = answering(200, body).await.next_action("credential", &poll).await;
    assert_eq!(offer, Ok(Some(Offer::Unknown { id: ActionId(Uuid::from_u128(7)) })));
    assert_eq!(answering(204, "").await.next_action("credential", &poll).await, Ok(None));
}

#[tokio::test]
async fn a_pin_accepts_one_certificate_and_names_any_other() {
    let made = rcgen::generate_simple_self_signed(["elsewhere.example".to_owned()]).unwrap();
    let pin = Pin(Sha256::digest(made.cert.der()).into());
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config =
        rustls::ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let (listener, address) = listen("https").await;
    tokio::spawn(async move {
        loop {
            let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { continue };
            let mut request = Vec::new();
            while !request.ends_with(b"}") {
                assert!(stream.read_buf(&mut request).await.unwrap() > 0);
            }
            stream
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 21\r\n\r\n{\"wants_state\":false}")
                .await
                .unwrap();
            stream.shutdown().await.unwrap();
        }
    });
    let pinned = |pin| Client::new(&Address { pin: Some(pin), ..address.clone() }).unwrap();
    assert_eq!(report(&pinned(pin)).await, Ok(Receipt::default()));
    let cause = report(&pinned(Pin([0; 32]))).await.unwrap_err().cause;
    assert!(cause.contains(&format!("{pin}, which does not match --pin")), "{cause}");
}
