//! One Redis server, and a direct line to it.

use std::fs;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use redis::{Connection, FromRedisValue, RedisError, RedisResult};

use super::{RedisSetup, tls_args};
use crate::lab::{self, Machine, Process, Role};
use crate::{PATIENCE, eventually};

pub struct RedisNode {
    process: Process,
    address: SocketAddr,
    /// Where it speaks without TLS.
    plain: SocketAddr,
    password: Option<String>,
    connection: Mutex<Option<Connection>>,
    silenced: AtomicBool,
}

impl RedisNode {
    /// A node that is not yet running. Its `redis.conf` is empty, for the server or its topology to fill.
    pub(super) fn new(
        setup: &RedisSetup,
        label: &str,
        topology_args: impl Fn(SocketAddr) -> Vec<String>,
    ) -> Self {
        let machine = Machine::take(Role::Redis);
        let address = machine.fresh_address();
        let plain = if setup.tls { machine.fresh_address() } else { address };
        let dir = lab::directory(label);
        fs::write(dir.join("redis.conf"), "").unwrap();
        let (ip, port) = (address.ip().to_string(), plain.port().to_string());
        let mut words = vec![machine.program(), "./redis.conf".to_owned()];
        words.extend(["--bind", &ip, "--port", &port, "--protected-mode", "no"].map(String::from));
        words.extend(topology_args(address));
        if label != "sentinel" {
            words.extend(["--save", "", "--repl-diskless-sync-delay", "0"].map(String::from));
            words.extend(["--replica-announce-ip", &ip].map(String::from));
        }
        if let Some(password) = &setup.password {
            words.extend(["--requirepass", password, "--masterauth", password].map(String::from));
        }
        if setup.tls {
            words.extend(tls_args(address));
        }
        words.extend_from_slice(&setup.args);
        let (process, password) = (Process::new(machine, dir, &[], &words), setup.password.clone());
        Self {
            process,
            address,
            plain,
            password,
            connection: Mutex::new(None),
            silenced: AtomicBool::new(false),
        }
    }

    /// Where gateways and peers reach it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Runs a command, and fails the test on an error.
    #[track_caller]
    pub fn command<T: FromRedisValue>(&self, words: &[impl AsRef<[u8]>]) -> T {
        match self.try_command(words) {
            Ok(reply) => reply,
            Err(error) => panic!(
                "{} on {}: {error}",
                String::from_utf8_lossy(words[0].as_ref()),
                self.address
            ),
        }
    }

    pub fn try_command<T: FromRedisValue>(&self, words: &[impl AsRef<[u8]>]) -> RedisResult<T> {
        let mut command = redis::Cmd::new();
        for word in words {
            command.arg(word.as_ref());
        }
        let mut kept = self.connection.lock().unwrap();
        // A restart closes the kept connection, and so does Sentinel when it changes a node's role.
        match kept.as_mut().map(|connection| command.query(connection)) {
            Some(reply) if !reply.as_ref().is_err_and(RedisError::is_connection_dropped) => reply,
            _ => command.query(kept.insert(self.connect()?)),
        }
    }

    /// A connection of the test's own, for pipelines and transactions.
    pub fn connect(&self) -> RedisResult<Connection> {
        let mut connection =
            redis::Client::open(format!("redis://{}", self.plain))?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some(password) = &self.password {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// One field of `INFO`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.command(&["INFO", "all"]);
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// How often it has run a command, named in lower case. Calls from scripts count.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{command}"));
        stats.map_or(0, |stats| stats.split(['=', ',']).nth(1).unwrap().parse().unwrap())
    }

    pub fn keys(&self) -> Vec<Vec<u8>> {
        self.command(&["KEYS", "*"])
    }

    pub fn is_primary(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    /// See [`Process::freeze`].
    pub fn freeze(&self) {
        self.silenced.store(true, Ordering::Relaxed);
        self.process.freeze();
    }

    pub fn thaw(&self) {
        self.process.thaw();
        self.silenced.store(false, Ordering::Relaxed);
    }

    /// See [`Process::cut_off`].
    pub fn cut_off(&self) {
        self.silenced.store(true, Ordering::Relaxed);
        self.process.cut_off();
    }

    pub fn reconnect(&self) {
        self.process.reconnect();
        self.wait_until_up();
        self.silenced.store(false, Ordering::Relaxed);
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    /// Kills it if it runs, and starts it with no data at the same address.
    pub fn restart(&self) {
        self.launch();
        self.wait_until_up();
    }

    pub(super) fn launch(&self) {
        self.kill();
        // Replication leaves a snapshot behind even though saving is off.
        let _ = fs::remove_file(self.process.dir().join("dump.rdb"));
        self.process.start();
        self.silenced.store(false, Ordering::Relaxed);
    }

    pub(super) fn wait_until_up(&self) {
        eventually("Redis answers", || {
            assert!(!self.process.has_died(), "Redis did not start:\n{}", self.process.log());
            self.try_command::<()>(&["PING"]).is_ok()
        });
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.process.is_started() && !self.silenced.load(Ordering::Relaxed)
    }

    pub(super) fn plain_port(&self) -> u16 {
        self.plain.port()
    }
}
