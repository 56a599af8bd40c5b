//! Keeps other users and other web sites from reading the page's API and from calling it, and sites from framing the page.
//!
//! The token travels in a header that the page sets itself. There is no cookie for another site to ride on.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{self, HeaderValue};
use http::uri::Authority;
use http::{Method, StatusCode};

use super::Refusal;
use crate::access::{Access, refusal};

/// A form cannot set this, and a script of another origin needs a permission that is never given.
const INTENT: &str = "sponge-action";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub struct Guard {
    pub access: Access,
    pub hosts: Vec<String>,
}

impl Guard {
    /// Another site can point its own name here, and so become the same origin. It cannot do so with an address.
    fn knows(&self, request: &Request) -> bool {
        let named = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(named) = request.uri().authority().cloned().or(named) else { return false };
        let host = named.host().trim_matches(['[', ']']);
        host.parse::<IpAddr>().is_ok()
            || self.hosts.iter().map(String::as_str).chain(["localhost"]).any(|known| known.eq_ignore_ascii_case(host))
    }

    fn objection(&self, request: &Request) -> Option<(StatusCode, &'static str)> {
        let headers = request.headers();
        let is_foreign = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
        if !self.access.admits(headers) {
            Some((StatusCode::UNAUTHORIZED, "The service wants its token, as `Authorization: Bearer TOKEN`."))
        } else if !self.access.has_token() && !self.knows(request) {
            Some((StatusCode::FORBIDDEN, "The service does not know this host name. Its flag --ui-host adds one."))
        } else if is_foreign {
            Some((StatusCode::FORBIDDEN, "The request comes from another site."))
        } else if request.method() == Method::POST && !headers.contains_key(INTENT) {
            Some((StatusCode::FORBIDDEN, "An action needs the header `Sponge-Action: 1`."))
        } else {
            None
        }
    }
}

pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if let Some(stranger) = refusal(&request) {
        return Refusal(StatusCode::FORBIDDEN, stranger.to_string()).into_response();
    }
    match guard.objection(&request) {
        Some((code, cause)) => Refusal(code, cause.into()).into_response(),
        None => next.run(request).await,
    }
}

pub async fn confine(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
