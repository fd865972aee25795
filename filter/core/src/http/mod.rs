//! HTTP's building blocks.

pub mod grpc;
mod headers;
pub mod path;
pub mod path_variants;
mod reply;

pub use headers::Headers;
pub use reply::Reply;
