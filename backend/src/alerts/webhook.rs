//! Signing a webhook, as Standard Webhooks specifies it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gpuward_protocol::Timestamp;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::RequestBuilder;
use sha2::Sha256;

/// Adds a signature for each key. `id` is the same at every attempt, so that a receiver can drop a repeat.
pub fn signed(
    request: RequestBuilder,
    keys: &[&[u8]],
    id: &str,
    now: Timestamp,
    body: &str,
) -> RequestBuilder {
    let signatures: Vec<_> = keys.iter().map(|key| sign(key, id, now.timestamp(), body)).collect();
    request
        .header("webhook-id", id)
        .header("webhook-timestamp", now.timestamp())
        .header("webhook-signature", signatures.join(" "))
}

/// The form in which a receiver is given the key.
pub fn secret_of(signing_key: &[u8]) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(signing_key))
}

fn sign(key: &[u8], id: &str, timestamp: i64, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    let signature = mac.chain_update(format!("{id}.{timestamp}.")).chain_update(body).finalize();
    format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_matches_the_specifications_test_vector() {
        let key = BASE64_STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let signature = sign(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#);
        assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
