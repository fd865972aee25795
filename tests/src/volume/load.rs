//! Requests sent as fast as they are answered.

use std::net::SocketAddr;

use super::{Size, h2load, wrk};

#[derive(Clone, Copy)]
pub enum Keys {
    /// This many, one after another.
    InTurn(u64),
    /// This many, the nth of them 1/n times as often as the first.
    Zipf(u64),
    /// Never the same one twice.
    Unique,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub(super) keys: Keys,
    /// Whether the key is the page. Otherwise it is `x-user`.
    pub(super) varies_page: bool,
    pub size: Size,
    /// Requests in flight.
    pub concurrency: u32,
    http2: bool,
}

/// What the client saw.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub requests: u64,
    /// Those with a status of 400 or more.
    pub refused: u64,
    /// Socket errors and timeouts.
    pub broken: u64,
    pub bytes: u64,
    pub elapsed_us: u64,
    pub p50_us: u64,
    pub p99_us: u64,
}

impl Load {
    pub fn users(keys: Keys) -> Self {
        Self { keys, varies_page: false, size: Size::Small, concurrency: 64, http2: false }
    }

    pub fn pages(keys: Keys, size: Size) -> Self {
        Self { varies_page: true, size, ..Self::users(keys) }
    }

    pub fn connections(self, concurrency: u32) -> Self {
        Self { concurrency, ..self }
    }

    pub fn http2(self) -> Self {
        Self { http2: true, ..self }
    }

    pub fn key_count(&self) -> u64 {
        match self.keys {
            Keys::InTurn(count) | Keys::Zipf(count) => count,
            Keys::Unique => 0,
        }
    }

    pub fn describe(&self) -> String {
        let what = if self.varies_page { "page" } else { "user" };
        let keys = match self.keys {
            Keys::InTurn(1) => format!("one {what}"),
            Keys::InTurn(count) => format!("{count} {what}s in turn"),
            Keys::Zipf(count) => format!("Zipf over {count} {what}s"),
            Keys::Unique => format!("a new {what} each time"),
        };
        let transport = match (self.http2, self.concurrency) {
            (true, streams) => {
                format!("{streams} streams on {} HTTP/2 connections", h2load::CONNECTIONS)
            }
            (false, 1) => "one connection".to_owned(),
            (false, connections) => format!("{connections} connections"),
        };
        format!("{keys}, {} bodies, {transport}", self.size.name())
    }

    pub fn run(&self, target: SocketAddr, seconds: u32) -> Traffic {
        if self.http2 {
            h2load::run(self, target, seconds)
        } else {
            wrk::run(self, target, seconds)
        }
    }
}
