//! Gateways, their Redis and their origin, together.

mod setup;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use setup::FleetSetup;

use crate::{Bootstrap, Call, Gateway, Origin, Redis, eventually};

/// A fleet of its own for one test. Dropping it stops everything, and fails the test if the module trapped.
pub struct Fleet {
    gateways: Vec<Gateway>,
    redis: Option<Redis>,
    cache_redis: Option<Redis>,
    origin: Origin,
    renderer: setup::Renderer,
    turn: Arc<AtomicUsize>,
}

impl Fleet {
    /// Describes a fleet that runs Weir with `config`, in YAML.
    #[expect(clippy::new_ret_no_self, reason = "tests read best as Fleet::new(…).start()")]
    pub fn new(config: impl AsRef<str>) -> FleetSetup {
        FleetSetup::new(config.as_ref())
    }

    pub fn get(&self, path: &str) -> Call {
        self.call("GET", path)
    }

    pub fn head(&self, path: &str) -> Call {
        self.call("HEAD", path)
    }

    pub fn post(&self, path: &str) -> Call {
        self.call("POST", path)
    }

    pub fn call(&self, method: &str, path: &str) -> Call {
        Call::in_turn(
            self.gateways.iter().map(Gateway::address).collect(),
            self.turn.clone(),
            method,
            path,
        )
    }

    pub fn gateway(&self, index: usize) -> &Gateway {
        &self.gateways[index]
    }

    pub fn gateways(&self) -> &[Gateway] {
        &self.gateways
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn redis(&self) -> &Redis {
        self.redis.as_ref().expect("a fleet with Redis")
    }

    /// The Redis that holds the cache: its own, or the one it shares.
    pub fn cache_redis(&self) -> &Redis {
        self.cache_redis.as_ref().unwrap_or_else(|| self.redis())
    }

    /// [`Gateway::stat`], summed over the gateways that run.
    pub fn stat(&self, name: &str) -> u64 {
        self.gateways
            .iter()
            .filter(|gateway| gateway.process().is_started())
            .map(|gateway| gateway.stat(name))
            .sum()
    }

    #[track_caller]
    pub fn wait_for_stat(&self, name: &str, at_least: u64) {
        eventually(&format!("{name} reaches {at_least}"), || self.stat(name) >= at_least);
    }

    /// The logs of all gateways.
    pub fn log(&self) -> String {
        self.gateways.iter().map(Gateway::log).collect()
    }

    /// Renders `config` and delivers it to every running gateway. Needs [`FleetSetup::reloadable`].
    #[track_caller]
    pub fn reload(&self, config: impl AsRef<str>) {
        for gateway in &self.gateways {
            let bootstrap =
                self.renderer.render(config.as_ref(), gateway.address(), gateway.admin_address());
            if let Err(log) = gateway.update(bootstrap) {
                panic!("Envoy refused the update:\n{log}");
            }
        }
    }

    /// Delivers an edit of the running bootstrap, unchecked by weirctl. A refusal gives what Envoy logged.
    pub fn try_reload(&self, edit: impl Fn(&mut Bootstrap)) -> Result<(), String> {
        let update = |gateway: &Gateway| {
            let mut bootstrap = gateway.bootstrap();
            edit(&mut bootstrap);
            gateway.update(bootstrap)
        };
        // Every gateway gets it, even after one has refused.
        self.gateways.iter().map(update).collect::<Vec<_>>().into_iter().collect()
    }
}
