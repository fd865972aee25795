//! What Weir is measured against, each with its quickest settings and with its response headers on.

pub mod envoy;
pub mod limitador;
pub mod varnish;
