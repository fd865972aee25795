//! Describes a fleet, and starts it.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Fleet;
use crate::origin::Script;
use crate::{
    Bootstrap, GatewaySetup, Json, Origin, Redis, RedisSetup, Reply, Request, json, lab, weirctl,
    yaml,
};

/// What a Redis timeout is raised to where a test states none, so that a busy machine fails nothing.
const PATIENT_TIMEOUT: &str = "10s";

/// By default: one gateway of one worker, one Redis (none under `redis: none`), and an origin that says `ok`.
#[must_use = "call .start()"]
pub struct FleetSetup {
    config: String,
    gateways: usize,
    gateway: GatewaySetup,
    listen: Vec<SocketAddr>,
    redis: RedisSetup,
    cache_redis: Option<RedisSetup>,
    redis_url: Box<dyn Fn(&Redis) -> String>,
    script: Script,
    renderer: Renderer,
}

/// Makes a gateway's bootstrap from Weir's configuration.
#[derive(Default)]
pub(super) struct Renderer {
    args: Vec<String>,
    edits: Vec<Edit>,
    upstream: Option<SocketAddr>,
    default_timeouts: bool,
}

type Edit = Box<dyn Fn(&mut Bootstrap) + Send + Sync>;

impl FleetSetup {
    pub(super) fn new(config: &str) -> Self {
        Self {
            config: config.to_owned(),
            gateways: 1,
            gateway: GatewaySetup::default(),
            listen: Vec::new(),
            redis: Redis::single(),
            cache_redis: None,
            redis_url: Box::new(Redis::url),
            script: Arc::new(|_| Reply::ok("ok")),
            renderer: Renderer::default(),
        }
    }

    pub fn gateways(self, gateways: usize) -> Self {
        Self { gateways, ..self }
    }

    /// Worker threads in each gateway. The kernel picks one at random for each connection.
    pub fn workers(mut self, workers: usize) -> Self {
        self.gateway.workers = workers;
        self
    }

    /// One local gateway at each of these addresses, in place of free ones.
    pub fn listen(self, listen: Vec<SocketAddr>) -> Self {
        Self { gateways: listen.len(), listen, ..self }
    }

    /// For example `Redis::cluster().proxied()` or `Redis::single().down()`.
    pub fn redis(self, redis: RedisSetup) -> Self {
        Self { redis, ..self }
    }

    pub fn redis_cluster(self) -> Self {
        self.redis(Redis::cluster())
    }

    /// A Redis for the cache alone.
    pub fn cache_redis(self, redis: RedisSetup) -> Self {
        Self { cache_redis: Some(redis), ..self }
    }

    /// Gives the gateways another URL than [`Redis::url`], say with a wrong password. The fleet then
    /// does not wait for them to find Redis; [`crate::Gateway::wait_for_redis`] does.
    pub fn redis_url(self, url: impl Fn(&Redis) -> String + 'static) -> Self {
        Self { redis_url: Box::new(url), ..self }
    }

    /// The origin's script: see [`Origin::start`].
    pub fn origin(self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self { script: Arc::new(script), ..self }
    }

    /// Sends traffic to another server than the scripted origin.
    pub fn upstream(mut self, address: SocketAddr) -> Self {
        self.renderer.upstream = Some(address);
        self
    }

    /// Edits the bootstrap that weirctl rendered, at the start and on each reload.
    pub fn edit(mut self, edit: impl Fn(&mut Bootstrap) + Send + Sync + 'static) -> Self {
        self.renderer.edits.push(Box::new(edit));
        self
    }

    /// More arguments for `weirctl render envoy`.
    pub fn render_args(mut self, args: &[&str]) -> Self {
        self.renderer.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// More arguments for Envoy, such as `["--component-log-level", "wasm:debug"]`.
    pub fn envoy_args(mut self, args: &[&str]) -> Self {
        self.gateway.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Sets a variable in Envoy's environment.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.gateway.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Turns on weirctl's access log, for [`crate::Gateway::access_log`].
    pub fn access_log(self) -> Self {
        self.render_args(&["--access-log", "access.log"])
    }

    /// Delivers listeners and clusters by xDS, for [`Fleet::reload`].
    pub fn reloadable(mut self) -> Self {
        self.gateway.reloadable = true;
        self
    }

    /// Keeps Weir's default Redis timeouts. Otherwise one that the configuration leaves out is ten seconds.
    pub fn default_timeouts(mut self) -> Self {
        self.renderer.default_timeouts = true;
        self
    }

    /// Starts everything, and returns once the first request would be served.
    #[track_caller]
    pub fn start(self) -> Fleet {
        match self.try_start() {
            Ok(fleet) => fleet,
            Err(log) => panic!("Envoy did not start:\n{log}"),
        }
    }

    /// As [`FleetSetup::start`], but gives the log of an Envoy that refuses its bootstrap.
    pub fn try_start(self) -> Result<Fleet, String> {
        let Self { config, script, mut renderer, .. } = self;
        let origin = Origin::start(move |request| script(request));
        renderer.upstream.get_or_insert(origin.address());
        let redis = (yaml(&config)["redis"] != "none").then(|| self.redis.start());
        let cache_redis = self.cache_redis.map(RedisSetup::start);
        let url = redis.as_ref().map(self.redis_url);
        let is_own_url = url == redis.as_ref().map(Redis::url);
        for (flag, url) in
            [("--redis", url), ("--cache-redis", cache_redis.as_ref().map(Redis::url))]
        {
            renderer.args.extend(url.into_iter().flat_map(|url| [flag.to_owned(), url]));
        }
        let launch = |index| {
            let setup =
                GatewaySetup { listen: self.listen.get(index).copied(), ..self.gateway.clone() };
            setup.launch(|address, admin| renderer.render(&config, address, admin))
        };
        let gateways: Vec<_> = (0..self.gateways).map(launch).collect();
        let outcomes: Vec<_> = gateways.iter().map(|gateway| gateway.wait_until_ready()).collect();
        outcomes.into_iter().collect::<Result<(), _>>()?;
        if is_own_url && redis.iter().chain(&cache_redis).all(Redis::is_up) {
            gateways.iter().for_each(|gateway| gateway.wait_for_redis());
        }
        Ok(Fleet { gateways, redis, cache_redis, origin, renderer, turn: Arc::default() })
    }
}

impl Renderer {
    pub fn render(&self, config: &str, address: SocketAddr, admin: SocketAddr) -> Bootstrap {
        let config = if self.default_timeouts {
            config.to_owned()
        } else {
            patient(yaml(config)).to_string()
        };
        let addresses =
            [("--listen", address), ("--admin", admin), ("--upstream", self.upstream.unwrap())];
        let mut command = weirctl();
        command
            .args(["render", "envoy", &lab::file("weir.yaml", config), "--wasm"])
            .arg(lab::module());
        command.args(
            addresses.iter().flat_map(|(flag, address)| [flag.to_string(), address.to_string()]),
        );
        let rendered =
            lab::run(command.args(&self.args)).unwrap_or_else(|complaint| panic!("{complaint}"));
        let mut bootstrap = Bootstrap(yaml(&rendered));
        bootstrap.accept_proxy_protocol();
        self.edits.iter().for_each(|edit| edit(&mut bootstrap));
        bootstrap
    }
}

fn patient(mut config: Json) -> Json {
    let raise = |redis: &mut Json| {
        if *redis != "none" && redis["timeout"].is_null() {
            redis["timeout"] = json!(PATIENT_TIMEOUT);
        }
    };
    if config["redis"] != "none" {
        raise(&mut config["redis"]);
        config.get_mut("cache").into_iter().for_each(|cache| raise(&mut cache["redis"]));
    }
    config
}
