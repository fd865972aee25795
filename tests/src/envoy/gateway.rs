//! One running Envoy.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Mutex;

use super::{Bootstrap, metric_catalog, xds};
use crate::lab::{self, Machine, Process, Role};
use crate::{Call, Json, eventually, poll};

/// What Envoy logs when the module traps or panics, or when Envoy itself crashes.
const CRASH_SIGNS: [&str; 6] = [
    "Function: ",
    "panicked at",
    "Proxy-Wasm plugin in-VM backtrace",
    "Caught Segmentation",
    "Caught Abort",
    "assert failure",
];

/// How to run a [`Gateway`]. A [`crate::Fleet`] does this for you.
#[derive(Clone, Debug)]
pub struct GatewaySetup {
    pub workers: usize,
    /// Whether listeners and clusters come by xDS, so that [`Gateway::update`] works.
    pub reloadable: bool,
    pub env: Vec<(String, String)>,
    /// More of Envoy's arguments.
    pub args: Vec<String>,
    /// Where a local gateway listens, in place of a free address.
    pub listen: Option<SocketAddr>,
}

impl Default for GatewaySetup {
    fn default() -> Self {
        Self { workers: 1, reloadable: false, env: Vec::new(), args: Vec::new(), listen: None }
    }
}

impl GatewaySetup {
    /// Starts Envoy on the bootstrap that `render` makes for a listener's and an admin address.
    /// Follow it with [`Gateway::wait_until_ready`].
    pub fn launch(&self, render: impl FnOnce(SocketAddr, SocketAddr) -> Bootstrap) -> Gateway {
        let machine = Machine::take(Role::Envoy);
        let (address, admin) =
            (self.listen.unwrap_or_else(|| machine.fresh_address()), machine.fresh_address());
        let (dir, bootstrap) = (lab::directory("envoy"), render(address, admin));
        let document =
            if self.reloadable { xds::split(&dir, &bootstrap) } else { bootstrap.0.clone() };
        fs::write(dir.join("envoy.json"), format!("{document:#}")).unwrap();
        let mut words =
            vec![machine.program(), "--concurrency".to_owned(), self.workers.to_string()];
        words.extend(
            ["-c", "envoy.json", "--disable-hot-restart", "--file-flush-interval-msec", "50"]
                .map(String::from),
        );
        words.extend_from_slice(&self.args);
        let process = Process::new(machine, dir, &self.env, &words);
        process.start();
        Gateway {
            process,
            address,
            admin,
            reloadable: self.reloadable,
            bootstrap: Mutex::new(bootstrap),
        }
    }
}

/// Dropping it fails the test if the module trapped or Envoy died, and shows the log of a test that failed.
pub struct Gateway {
    process: Process,
    address: SocketAddr,
    admin: SocketAddr,
    reloadable: bool,
    bootstrap: Mutex<Bootstrap>,
}

impl Gateway {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address of Envoy's own admin interface.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin
    }

    /// For faults: `kill`, `freeze`, `thaw`, `cut_off`, `reconnect`.
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn bootstrap(&self) -> Bootstrap {
        self.bootstrap.lock().unwrap().clone()
    }

    /// A call to Envoy's own admin interface.
    pub fn admin(&self, method: &str, path: &str) -> Call {
        Call::new(self.admin, method, path)
    }

    /// Every counter and gauge.
    pub fn stats(&self) -> BTreeMap<String, u64> {
        self.stats_at("/stats?usedonly")
    }

    /// The counter or gauge `name`, or 0. Each `*` stands for any text, and all matches are summed.
    ///
    /// Panics if `name` is meant for Weir's metrics and matches none in docs/signals.md.
    #[track_caller]
    pub fn stat(&self, name: &str) -> u64 {
        assert!(
            metric_catalog::is_documented(name),
            "`{name}` matches no metric in docs/signals.md"
        );
        let escape =
            |byte: u8| if byte == b'*' { ".*".to_owned() } else { format!("%5Cx{byte:02x}") };
        self.stats_at(&format!(
            "/stats?filter=%5E{}$",
            name.bytes().map(escape).collect::<String>()
        ))
        .values()
        .sum()
    }

    fn stats_at(&self, path: &str) -> BTreeMap<String, u64> {
        let response = self.admin("GET", path).send();
        let lines = response.text().lines().filter_map(|line| line.rsplit_once(": "));
        lines.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?))).collect()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Waits for a line of Envoy's log that contains `text`, and gives it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        poll(&format!("Envoy logs `{text}`"), || {
            self.log().lines().find(|line| line.contains(text)).map(String::from)
        })
    }

    /// Waits for at least `count` entries in the access log that [`crate::FleetSetup::access_log`] turns on.
    #[track_caller]
    pub fn access_log(&self, count: usize) -> Vec<Json> {
        poll(&format!("the access log has {count} entries"), || {
            let text = fs::read_to_string(self.access_log_path()).ok()?;
            let entries: Vec<Json> =
                text.lines().map(serde_json::from_str).collect::<Result<_, _>>().ok()?;
            (entries.len() >= count).then_some(entries)
        })
    }

    fn access_log_path(&self) -> PathBuf {
        self.process.dir().join("access.log")
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    /// Kills it if it runs, and starts it again at the same address.
    pub fn restart(&self) {
        self.process.start();
        self.wait_until_ready().expect("Envoy starts again");
    }

    /// Restarts it on an edit of its static bootstrap.
    pub fn restart_with(&self, edit: impl FnOnce(&mut Bootstrap)) {
        assert!(!self.reloadable, "a reloadable fleet has no static bootstrap");
        edit(&mut self.bootstrap.lock().unwrap());
        fs::write(self.process.dir().join("envoy.json"), format!("{:#}", self.bootstrap().0))
            .unwrap();
        self.restart();
    }

    /// Delivers new listeners and clusters to the running Envoy. A refusal gives what it logged.
    pub fn update(&self, bootstrap: Bootstrap) -> Result<(), String> {
        assert!(self.reloadable, "only a fleet started with .reloadable() can be reloaded");
        xds::update(self, &bootstrap)?;
        *self.bootstrap.lock().unwrap() = bootstrap;
        Ok(())
    }

    /// Waits until it serves. If it exits instead, gives its log.
    pub fn wait_until_ready(&self) -> Result<(), String> {
        poll("Envoy is ready", || {
            if self.process.has_died() {
                self.kill();
                return Some(Err(self.log()));
            }
            let is_live =
                self.admin("GET", "/ready").try_send().is_ok_and(|response| response.status == 200);
            (is_live && self.stat("listener_manager.workers_started") == 1).then_some(Ok(()))
        })
    }

    /// Waits until Envoy has found the servers behind every bridge, which it does after it starts to serve.
    pub fn wait_for_redis(&self) {
        for cluster in self.bootstrap().resources("clusters") {
            if let Some(name) =
                cluster["name"].as_str().filter(|_| cluster["wait_for_warm_on_init"] == false)
            {
                let healthy = format!("cluster.{name}.membership_healthy");
                eventually(&format!("Envoy has found the servers of {name}"), || {
                    self.stat(&healthy) > 0
                });
            }
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let log = self.log();
        let crash = log.lines().find(|line| CRASH_SIGNS.iter().any(|sign| line.contains(sign)));
        let problem = crash.or(self.process.has_died().then_some("it exited"));
        if problem.is_some() || std::thread::panicking() {
            let telling: Vec<_> = log
                .lines()
                .filter(|line| line.contains("[wasm]") || !line.contains("][info]["))
                .collect();
            eprintln!(
                "--- Envoy at {} ---\n{}",
                self.address,
                telling[telling.len().saturating_sub(40)..].join("\n")
            );
        }
        if let Some(problem) = problem.filter(|_| !std::thread::panicking()) {
            panic!("Envoy at {} crashed: {problem}", self.address);
        }
    }
}
