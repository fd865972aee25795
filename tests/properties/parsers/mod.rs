//! Each parser on input that is right, where its result is known, and on input that is damaged.

mod bridge;
mod cache_entries;
mod cache_headers;
mod config;
mod events;
mod input;
mod json;
mod paths;
mod requests;
mod resp;
