//! The cookies that the server sets. Scripts can read neither.

use axum::http::{HeaderMap, HeaderName, header};
use chrono::TimeDelta;
use cookie::{Cookie, SameSite};

use crate::app::Site;

pub const SESSION_COOKIE: &str = "gpuward_session";

pub type SetCookie = [(HeaderName, String); 1];

pub struct Jar {
    name: &'static str,
    path: &'static str,
    same_site: SameSite,
}

/// It can be strict, because an identity provider sends the browser back to a public page, whose own
/// requests are same-site.
pub const SESSION: Jar = Jar { name: SESSION_COOKIE, path: "/", same_site: SameSite::Strict };

/// Ties a single sign-on to the browser that began it, across the visit to the provider's site.
pub const BROWSER: Jar =
    Jar { name: "gpuward_sign_in", path: "/api/v1/session/oidc", same_site: SameSite::Lax };

impl Jar {
    /// Every value that a request carries under this name.
    pub fn offered(&self, headers: &HeaderMap) -> Vec<String> {
        let lines = headers.get_all(header::COOKIE).into_iter();
        let lines = lines.filter_map(|line| std::str::from_utf8(line.as_bytes()).ok());
        let cookies = lines.flat_map(Cookie::split_parse).flatten();
        cookies.filter(|cookie| cookie.name() == self.name).map(|cookie| cookie.value().to_owned()).collect()
    }

    pub fn set(&self, site: &Site, value: &str, lifetime: TimeDelta) -> SetCookie {
        let cookie = Cookie::build((self.name, value))
            .path(self.path)
            .http_only(true)
            .same_site(self.same_site)
            .secure(site.is_https())
            .max_age(cookie::time::Duration::seconds(lifetime.num_seconds()));
        [(header::SET_COOKIE, cookie.to_string())]
    }
}
