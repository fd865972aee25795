//! The processes that make up one contestant.

use std::net::SocketAddr;
use std::time::Duration;

use weir_tests::lab::Process;
use weir_tests::volume::{Nginx, Service};
use weir_tests::{Fleet, Redis};

use crate::contestant::Server;
use crate::distance;
use crate::peers::{limitador, varnish};
use crate::workloads::Workload;

#[derive(Default)]
pub struct Stack {
    pub fleet: Option<Fleet>,
    /// Limitador, nginx or Varnish.
    service: Option<Service>,
    limitadors_redis: Option<Redis>,
    is_weir: bool,
}

impl Stack {
    pub fn start(server: &Server, workload: &Workload, origin: SocketAddr) -> Self {
        let fleet = |config: &str| {
            Fleet::new(config).workers(workload.workers).upstream(origin).default_timeouts()
        };
        let delay = workload.redis_delay;
        match server.clone() {
            Server::Weir { config, on_cluster } => {
                let redis = if on_cluster { Redis::cluster() } else { Redis::single() };
                // With room to spare, the cache does not stop storing in the middle of a run.
                let setup = fleet(&config.to_string()).redis(redis.args(["--maxmemory", "8gb"]));
                let fleet = setup.redis_url(move |redis| url(redis, delay)).start();
                Self { fleet: Some(fleet), is_weir: true, ..Self::default() }
            }
            Server::Envoy { limitador, filter } => {
                let redis = limitador.map(|_| Redis::single().start());
                let service = limitador
                    .zip(redis.as_ref())
                    .map(|(limitador, redis)| limitador.start(&url(redis, delay)));
                let address = service.as_ref().map(|service| service.address);
                let setup = fleet("redis: none").edit(move |bootstrap| {
                    address.into_iter().for_each(|address| limitador::wire(bootstrap, address));
                    bootstrap.replace_weir(filter.clone());
                });
                Self {
                    fleet: Some(setup.start()),
                    service,
                    limitadors_redis: redis,
                    is_weir: false,
                }
            }
            Server::Nginx => Self { service: Some(Nginx::cache(origin)), ..Self::default() },
            Server::Varnish => Self { service: Some(varnish::start(origin)), ..Self::default() },
        }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        match &self.fleet {
            Some(fleet) => fleet.gateway(0).address(),
            None => self.service.as_ref().unwrap().address,
        }
    }

    pub fn redis(&self) -> Option<&Redis> {
        if self.is_weir {
            self.fleet.as_ref().map(Fleet::redis)
        } else {
            self.limitadors_redis.as_ref()
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        let envoy = self.fleet.iter().map(|fleet| fleet.gateway(0).process());
        let service = self.service.iter().map(|service| &service.process);
        envoy.chain(service).chain(self.redis().into_iter().flat_map(Redis::processes))
    }
}

fn url(redis: &Redis, delay: Option<Duration>) -> String {
    match delay {
        Some(delay) => format!("redis://{}", distance::relay(redis.node(0).address(), delay)),
        None => redis.url(),
    }
}
