//! The dashboard's files, which the build script compresses into the program.

use std::collections::HashMap;
use std::io::Read;
use std::sync::LazyLock;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

struct File {
    name: &'static str,
    gzip: &'static [u8],
    brotli: &'static [u8],
}

const FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

struct Asset {
    file: &'static File,
    etag: String,
}

static ASSETS: LazyLock<HashMap<&str, Asset>> = LazyLock::new(|| {
    let etag = |bytes| format!("W/\"{}\"", hex::encode(&Sha256::digest(bytes)[..12]));
    FILES.iter().map(|file| (file.name, Asset { file, etag: etag(file.gzip) })).collect()
});

/// Every path outside `/assets/` is a page, which the dashboard's own router draws.
pub fn serve(path: &str, request: &HeaderMap) -> Result<Response> {
    let name = path.strip_prefix("/assets/").unwrap_or("index.html");
    let asset = ASSETS.get(name).ok_or_else(|| match ASSETS.is_empty() {
        true => Error::not_found("dashboard in this build: it was made without the `dashboard` feature"),
        false => Error::not_found(format!("file {path}")),
    })?;
    let headers = [
        (header::CONTENT_TYPE, content_type(name)),
        (header::ETAG, asset.etag.as_str()),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
    ];
    let given = |name| request.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let encodings = [("br", asset.file.brotli), ("gzip", asset.file.gzip)];
    let encoding = encodings.into_iter().find(|(name, _)| accepts(given(header::ACCEPT_ENCODING), name));
    if given(header::IF_NONE_MATCH).contains(&asset.etag) {
        Ok((StatusCode::NOT_MODIFIED, headers).into_response())
    } else if let Some((name, bytes)) = encoding {
        Ok((headers, [(header::CONTENT_ENCODING, name)], bytes).into_response())
    } else {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(asset.file.gzip).read_to_end(&mut plain).map_err(anyhow::Error::from)?;
        Ok((headers, plain).into_response())
    }
}

/// Whether an `Accept-Encoding` header names `encoding`, other than to refuse it with a weight of 0.
pub fn accepts(header: &str, encoding: &str) -> bool {
    header.split(',').any(|choice| {
        let (name, weight) = choice.split_once(';').unwrap_or((choice, ""));
        let weight = weight.split_once('=').and_then(|(_, weight)| weight.trim().parse::<f32>().ok());
        name.trim().eq_ignore_ascii_case(encoding) && weight != Some(0.0)
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("wasm") => "application/wasm",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoding_is_sent_only_to_those_who_ask_for_it() {
        for header in ["br", "gzip, deflate, br, zstd", "gzip;q=1.0, BR;q=0.5"] {
            assert!(accepts(header, "br"), "{header}");
        }
        for header in ["", "gzip, deflate", "gzip, br;q=0", "br ; q=0.000", "brief"] {
            assert!(!accepts(header, "br"), "{header}");
        }
    }
}
