//! The rules of HTTP caching, as pure functions of headers.

pub mod conditional;
pub mod directives;
pub mod fields;
pub mod freshness;
pub mod range;
pub mod storable;
pub mod stored_headers;
#[cfg(test)]
mod tests;
pub mod vary;
