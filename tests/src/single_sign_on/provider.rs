//! An identity provider that checks its client as a real one does, and says whatever a test tells it to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Form, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::support::enable_tls;

pub const CLIENT: &str = "gpuward";
pub const SECRET: &str = "the-clients-secret";

pub type Query = HashMap<String, String>;
type Shared = Arc<Mutex<Books>>;

pub struct Provider {
    pub issuer: String,
    /// Its certificate, which no machine's roots vouch for.
    pub ca_file: NamedTempFile,
    books: Shared,
}

pub struct Books {
    pub is_down: bool,
    pub published: Key,
    pub user_info: Value,
    issuer: String,
    /// For each code: the request that it answered, and its ID token.
    grants: HashMap<String, (Query, String)>,
}

pub struct Key {
    pub id: String,
    pair: KeyPair,
}

impl Key {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), pair: KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap() }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let signed = unsigned(&json!({"alg": "EdDSA", "kid": self.id}), claims);
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.pair.sign(signed.as_bytes()).unwrap()))
    }
}

pub fn unsigned(header: &Value, claims: &Value) -> String {
    [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}

impl Provider {
    pub async fn start() -> Self {
        enable_tls();
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let ca_file = NamedTempFile::new().unwrap();
        std::fs::write(&ca_file, own.cert.pem()).unwrap();
        let tls = RustlsConfig::from_pem(own.cert.pem().into(), own.signing_key.serialize_pem().into());
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let issuer = format!("https://{}", socket.local_addr().unwrap());
        let books = Arc::new(Mutex::new(Books {
            is_down: false,
            published: Key::new("first"),
            user_info: Value::Null,
            issuer: issuer.clone(),
            grants: HashMap::new(),
        }));
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(configuration))
            .route("/keys", get(keys))
            .route("/token", post(token))
            .route("/user", get(user_info))
            .with_state(books.clone());
        let server = axum_server::from_tcp_rustls(socket, tls.await.unwrap()).unwrap();
        tokio::spawn(server.serve(router.into_make_service()));
        Self { issuer, ca_file, books }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// Answers an authorisation request with a code that is good for this ID token, once.
    pub fn grant(&self, request: &Query, id_token: String) -> String {
        assert_eq!(
            ["client_id", "response_type", "code_challenge_method", "scope"].map(|name| &*request[name]),
            [CLIENT, "code", "S256", "openid profile email groups"]
        );
        let code = uuid::Uuid::new_v4().to_string();
        self.books().grants.insert(code.clone(), (request.clone(), id_token));
        code
    }
}

async fn configuration(State(books): State<Shared>) -> Result<Json<Value>, StatusCode> {
    let books = books.lock().unwrap();
    let issuer = &books.issuer;
    let description = json!({
        "issuer": issuer,
        "authorization_endpoint": format!("{issuer}/authorize"),
        "token_endpoint": format!("{issuer}/token"),
        "userinfo_endpoint": format!("{issuer}/user"),
        "jwks_uri": format!("{issuer}/keys"),
        "scopes_supported": ["openid", "groups"],
        "response_types_supported": ["code"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["EdDSA", "none"],
    });
    if books.is_down { Err(StatusCode::BAD_GATEWAY) } else { Ok(Json(description)) }
}

async fn keys(State(books): State<Shared>) -> Json<Value> {
    let key = &books.lock().unwrap().published;
    let public = URL_SAFE_NO_PAD.encode(key.pair.public_key_raw());
    Json(json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "use": "sig", "kid": key.id, "x": public}]}))
}

async fn token(
    State(books): State<Shared>,
    headers: HeaderMap,
    Form(form): Form<Query>,
) -> (StatusCode, Json<Value>) {
    let is_client =
        headers["authorization"] == format!("Basic {}", STANDARD.encode(format!("{CLIENT}:{SECRET}")));
    let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"]));
    match books.lock().unwrap().grants.remove(&form["code"]) {
        Some((request, id_token))
            if is_client
                && request["code_challenge"] == challenge
                && request["redirect_uri"] == form["redirect_uri"] =>
        {
            (
                StatusCode::OK,
                Json(json!({"access_token": "access", "token_type": "Bearer", "id_token": id_token})),
            )
        }
        _ => (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))),
    }
}

async fn user_info(State(books): State<Shared>, headers: HeaderMap) -> Json<Value> {
    assert_eq!(headers["authorization"], "Bearer access");
    Json(books.lock().unwrap().user_info.clone())
}
