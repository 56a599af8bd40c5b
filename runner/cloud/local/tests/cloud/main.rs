//! The stand-in, driven over HTTP.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod api;
mod faults;
#[cfg(target_os = "linux")]
mod isolation;
mod lifecycle;
mod relay;
mod support;
