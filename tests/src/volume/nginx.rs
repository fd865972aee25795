//! nginx, as an origin with three sizes of cacheable page, or as a caching proxy.

use std::fmt::Display;
use std::fs;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Service;
use crate::Call;

#[derive(Clone, Copy)]
pub enum Size {
    Small,
    Medium,
    Large,
}

impl Size {
    pub fn name(self) -> &'static str {
        ["1KiB", "64KiB", "1MiB"][self as usize]
    }

    pub fn bytes(self) -> usize {
        [1 << 10, 64 << 10, 1 << 20][self as usize]
    }

    pub fn path(self, page: impl Display) -> String {
        format!("/{}/{page}", self.name())
    }

    pub fn body(self) -> Vec<u8> {
        (b'a'..=b'z').cycle().take(self.bytes()).collect()
    }
}

pub struct Nginx {
    service: Service,
    times_asked: AtomicU64,
}

impl Nginx {
    pub fn origin() -> Self {
        let sizes = [Size::Small, Size::Medium, Size::Large];
        let locations =
            sizes.map(|size| format!("location /{0}/ {{ try_files /{0} =404; }}", size.name()));
        let service = start(
            "",
            &format!(
                "root .; add_header cache-control 'public, max-age=3600'; location = /status {{ stub_status; }} {}",
                locations.join(" ")
            ),
        );
        for size in sizes {
            fs::write(service.process.dir().join(size.name()), size.body()).unwrap();
        }
        Self { service, times_asked: AtomicU64::new(0) }
    }

    /// One worker, with `proxy_cache`.
    pub fn cache(origin: SocketAddr) -> Service {
        start(
            &format!(
                "proxy_cache_path cache keys_zone=pages:16m use_temp_path=off; upstream origin {{ server {origin}; keepalive 64; }}"
            ),
            "location / { proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header connection ''; \
             proxy_cache pages; proxy_cache_lock on; add_header x-cache $upstream_cache_status; }",
        )
    }

    pub fn address(&self) -> SocketAddr {
        self.service.address
    }

    /// How many requests for pages it has had.
    pub fn requests(&self) -> u64 {
        let status = Call::new(self.address(), "GET", "/status").send();
        let counts = status.text().lines().nth(2).unwrap();
        let total: u64 = counts.split_whitespace().last().unwrap().parse().unwrap();
        total - self.times_asked.fetch_add(1, Ordering::Relaxed) - 1
    }
}

fn start(http: &str, server: &str) -> Service {
    Service::start("nginx", |address, dir| {
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path temp;"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{ worker_connections 8192; }}
            http {{
                access_log off; open_file_cache max=20000; keepalive_requests 1000000000; keepalive_timeout 1h;
                {} {http}
                server {{ listen {address} backlog=4096; {server} }}
            }}",
            temp_paths.join(" ")
        );
        fs::write(dir.join("nginx.conf"), config).unwrap();
        ["-p", dir.to_str().unwrap(), "-c", "nginx.conf"].map(String::from).into()
    })
}
