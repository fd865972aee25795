//! Real Redis servers: alone, as a Cluster, or under Sentinel.

mod cluster;
mod node;
mod proxy;
mod sentinel;

use std::net::SocketAddr;

use redis::FromRedisValue;

pub use node::RedisNode;
pub use proxy::FaultProxy;

use crate::lab::{self, Process};
use crate::{Certificate, eventually, poll};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Topology {
    Single,
    Cluster,
    Sentinel,
}

/// How to run a [`Redis`].
#[derive(Clone, Debug)]
pub struct RedisSetup {
    topology: Topology,
    args: Vec<String>,
    password: Option<String>,
    tls: bool,
    proxied: bool,
    down: bool,
}

impl RedisSetup {
    /// More arguments for every data node, such as `["--maxmemory", "8mb"]` or `["--user", "weir", "on", …]`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Requires a password of the default user.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self
    }

    /// Serves gateways over TLS, with a certificate from [`Certificate::authority`] for the node's
    /// address and for `redis.test`. Client certificates are optional.
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Puts a [`FaultProxy`] between the gateways and every node.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Leaves every node down until [`Redis::restart`].
    pub fn down(mut self) -> Self {
        self.down = true;
        self
    }

    pub fn start(self) -> Redis {
        let nodes = match self.topology {
            Topology::Single => vec![RedisNode::new(&self, "redis", |_| Vec::new())],
            Topology::Cluster => cluster::nodes(&self),
            Topology::Sentinel => sentinel::data_nodes(&self),
        };
        let sentinels = match self.topology {
            Topology::Sentinel => sentinel::sentinels(&self, &nodes),
            _ => Vec::new(),
        };
        let proxy = self.proxied.then(|| FaultProxy::start(nodes.iter().map(RedisNode::address)));
        let password_file = self.password.as_ref().map(|password| lab::file("password", password));
        let redis = Redis { setup: self, nodes, sentinels, proxy, password_file };
        if !redis.setup.down {
            redis.restart();
        }
        redis
    }
}

pub struct Redis {
    setup: RedisSetup,
    nodes: Vec<RedisNode>,
    sentinels: Vec<RedisNode>,
    proxy: Option<FaultProxy>,
    password_file: Option<String>,
}

impl Redis {
    /// The name under which the sentinels know the primary.
    pub const SENTINEL_SERVICE: &str = "weir";

    pub fn single() -> RedisSetup {
        let (args, password) = (Vec::new(), None);
        RedisSetup {
            topology: Topology::Single,
            args,
            password,
            tls: false,
            proxied: false,
            down: false,
        }
    }

    /// Six nodes: 0, 1 and 2 each own a third of the slots, and 3, 4 and 5 are their replicas.
    pub fn cluster() -> RedisSetup {
        RedisSetup { topology: Topology::Cluster, ..Self::single() }
    }

    /// A primary (node 0), two replicas and three sentinels.
    pub fn sentinel() -> RedisSetup {
        RedisSetup { topology: Topology::Sentinel, ..Self::single() }
    }

    pub fn node(&self, index: usize) -> &RedisNode {
        &self.nodes[index]
    }

    pub fn nodes(&self) -> &[RedisNode] {
        &self.nodes
    }

    pub fn sentinels(&self) -> &[RedisNode] {
        &self.sentinels
    }

    /// The nodes that say they are primaries, of those that no fault has silenced.
    pub fn primaries(&self) -> Vec<&RedisNode> {
        self.reachable().filter(|node| node.is_primary()).collect()
    }

    /// The primary that holds `key`.
    pub fn owner_of(&self, key: impl AsRef<[u8]>) -> &RedisNode {
        match self.setup.topology {
            Topology::Cluster => cluster::owner_of(self, key.as_ref()),
            _ => self.primaries()[0],
        }
    }

    /// Runs a command on the first primary.
    #[track_caller]
    pub fn command<T: FromRedisValue>(&self, words: &[impl AsRef<[u8]>]) -> T {
        self.primaries()[0].command(words)
    }

    /// Runs a command, such as `FLUSHALL`, on every primary.
    #[track_caller]
    pub fn on_primaries(&self, words: &[impl AsRef<[u8]>]) {
        for node in self.primaries() {
            node.command::<()>(words);
        }
    }

    /// The keys of every primary, sorted.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        let mut keys: Vec<_> = self.primaries().iter().flat_map(|node| node.keys()).collect();
        keys.sort();
        keys
    }

    /// The sum over the primaries of a number in `INFO`, such as `used_memory` or `evicted_keys`.
    pub fn total(&self, field: &str) -> u64 {
        self.primaries()
            .iter()
            .map(|node| node.info(field).expect("a field of INFO").parse::<u64>().unwrap())
            .sum()
    }

    /// How often the primaries have run a command, named in lower case.
    pub fn calls(&self, command: &str) -> u64 {
        self.primaries().iter().map(|node| node.calls(command)).sum()
    }

    pub fn proxy(&self) -> &FaultProxy {
        self.proxy.as_ref().expect("a Redis started with .proxied()")
    }

    /// Where gateways reach each node.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        match &self.proxy {
            Some(proxy) => proxy.addresses(),
            None => self.nodes.iter().map(RedisNode::address).collect(),
        }
    }

    /// What `weirctl render` takes for `--redis`, with the right password and authority.
    pub fn url(&self) -> String {
        let password = self.password_file.iter().map(|file| format!("password_file={file}"));
        let authority =
            self.setup.tls.then(|| format!("ca_file={}", Certificate::authority().cert));
        let options = password.chain(authority).collect::<Vec<_>>().join("&");
        self.bare_url() + if options.is_empty() { "" } else { "?" } + &options
    }

    /// [`Redis::url`] with no options.
    pub fn bare_url(&self) -> String {
        let topology = match self.setup.topology {
            Topology::Single => "",
            Topology::Cluster => "+cluster",
            Topology::Sentinel => "+sentinel",
        };
        let addresses: Vec<_> = self.addresses().iter().map(ToString::to_string).collect();
        format!(
            "redis{}{topology}://{}",
            if self.setup.tls { "s" } else { "" },
            addresses.join(",")
        )
    }

    pub fn freeze(&self) {
        self.reachable().for_each(RedisNode::freeze);
    }

    pub fn thaw(&self) {
        self.nodes.iter().filter(|node| node.process().is_started()).for_each(RedisNode::thaw);
    }

    pub fn kill(&self) {
        self.nodes.iter().chain(&self.sentinels).for_each(RedisNode::kill);
    }

    /// Starts every node afresh at its old address, and waits until all can serve.
    pub fn restart(&self) {
        self.kill();
        let all = || self.nodes.iter().chain(&self.sentinels);
        all().for_each(RedisNode::launch);
        all().for_each(RedisNode::wait_until_up);
        match self.setup.topology {
            Topology::Single => {}
            Topology::Cluster => cluster::wait_until_formed(self),
            Topology::Sentinel => sentinel::wait_until_formed(self),
        }
    }

    /// Waits until every replica has all that its primary had when this was called.
    pub fn wait_for_replication(&self) {
        for primary in self.primaries() {
            let offset = |node: &RedisNode, field| {
                node.info(field).map_or(-1, |text| text.parse::<i64>().unwrap())
            };
            let written = offset(primary, "master_repl_offset");
            for replica in self.replicas_of(primary) {
                eventually("a replica has caught up", || {
                    replica.info("master_link_status").as_deref() == Some("up")
                        && offset(replica, "slave_repl_offset") >= written
                });
            }
        }
    }

    pub fn replicas_of(&self, primary: &RedisNode) -> Vec<&RedisNode> {
        let port = primary.address().port().to_string();
        self.reachable().filter(|node| node.info("master_port").as_ref() == Some(&port)).collect()
    }

    /// Hands a healthy primary's work to a replica, and gives the new primary.
    pub fn fail_over(&self, primary: &RedisNode) -> &RedisNode {
        self.wait_for_replication();
        let replicas = self.replicas_of(primary);
        poll("a replica has taken over", || {
            let promoted = replicas.iter().copied().find(|replica| replica.is_primary());
            if promoted.is_none() {
                match self.setup.topology {
                    Topology::Single => panic!("a single Redis cannot fail over"),
                    Topology::Cluster => cluster::request_failover(replicas[0]),
                    Topology::Sentinel => sentinel::request_failover(self),
                }
            }
            promoted.filter(|_| !primary.is_primary())
        })
    }

    /// Makes a primary that is silent for a second lose its place. Until this is called it takes a minute,
    /// so that a busy machine causes no failover.
    pub fn detect_failures_quickly(&self) {
        self.wait_for_replication();
        self.detect_failures_after(1000);
    }

    /// Undoes [`Redis::detect_failures_quickly`].
    pub fn detect_failures_slowly(&self) {
        self.detect_failures_after(60_000);
    }

    fn detect_failures_after(&self, millis: u32) {
        match self.setup.topology {
            Topology::Single => panic!("a single Redis cannot fail over"),
            Topology::Cluster => cluster::set_node_timeout(self, millis),
            Topology::Sentinel => sentinel::set_down_after(self, millis),
        }
    }

    /// The processes of the data nodes.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.nodes.iter().map(RedisNode::process)
    }

    pub(crate) fn is_up(&self) -> bool {
        self.reachable().count() == self.nodes.len()
    }

    fn reachable(&self) -> impl Iterator<Item = &RedisNode> {
        self.nodes.iter().filter(|node| node.is_reachable())
    }
}

/// The arguments that make a server speak TLS at `address`, to clients and peers alike.
fn tls_args(address: SocketAddr) -> Vec<String> {
    let Certificate { cert, key } =
        Certificate::issue("redis.test", &format!("DNS:redis.test,IP:{}", address.ip()));
    let (authority, port) = (&Certificate::authority().cert, address.port().to_string());
    let files = ["--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", authority];
    let modes = ["--tls-port", &port, "--tls-auth-clients", "optional", "--tls-replication", "yes"];
    files.into_iter().chain(modes).map(String::from).collect()
}
