//! A wrong flag, address or token stops the real program with a message that names the cause.

use std::net::TcpListener;
use std::process::Command;

const TOKEN: &str = "a-token-of-more-than-32-characters";

#[track_caller]
fn refuses(arguments: &[&str], words: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_gpuward"))
        .env_clear()
        .env("GPUWARD_LISTEN", "127.0.0.1:0")
        .env("GPUWARD_DATA_DIR", folder.path())
        .args(arguments)
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && message.contains(words),
        "{arguments:?} should say {words:?}: {message}"
    );
    message
}

#[test]
fn a_wrong_flag_is_named() {
    refuses(&["serve", "--listn", "127.0.0.1:0"], "--listen");
    refuses(&["serve", "--listen", "8480"], "such as 127.0.0.1:8480");
    refuses(&["serve", "--keep-samples", "14"], "--keep-samples");
    refuses(&["serve", "--behind-proxy"], "--public-url");
    refuses(&["serve", "--tls-cert", "/no/cert.pem", "--tls-key", "/no/key.pem"], "/no/cert.pem");
    refuses(&["serve", "--postgres-bin", "/no/postgres"], "/no/postgres");
}

#[test]
fn a_weak_token_is_refused_and_not_repeated() {
    let message = refuses(&["serve", "--admin-token", "hunter2"], "GPUWARD_ADMIN_TOKEN has 7 characters");
    assert!(!message.contains("hunter2"));
    refuses(&["serve", "--admin-token", TOKEN, "--join-token", &format!("{TOKEN}\n")], "are the same");
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    refuses(&["serve", "--listen", &address], &format!("cannot listen on {address}"));
}

#[test]
fn a_wrong_database_is_named_without_its_password() {
    refuses(&["serve", "--database-url", "mysql://127.0.0.1/gpuward"], "postgres://");
    let url = "postgres://user:hunter2@localhost/gpuward?host=/no/socket";
    let words = "cannot connect to the database gpuward of PostgreSQL at /no/socket";
    assert!(!refuses(&["serve", "--database-url", url], words).contains("hunter2"));
}
