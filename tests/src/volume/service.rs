//! A local server that is neither Envoy nor Redis.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use crate::eventually;
use crate::lab::{self, Machine, Process};

pub struct Service {
    pub address: SocketAddr,
    pub process: Process,
}

impl Service {
    /// `prepare` gets its address and directory, writes its files there, and gives its arguments.
    pub fn start(program: &str, prepare: impl FnOnce(SocketAddr, &Path) -> Vec<String>) -> Self {
        let (machine, dir) = (Machine::here(), lab::directory(program));
        let address = machine.fresh_address();
        let mut words = vec![lab::tool(program).to_str().unwrap().to_owned()];
        words.extend(prepare(address, &dir));
        let process = Process::new(machine, dir, &[], &words);
        process.start();
        eventually(&format!("{program} listens"), || {
            assert!(!process.has_died(), "{program} did not start:\n{}", process.log());
            TcpStream::connect(address).is_ok()
        });
        Self { address, process }
    }
}
