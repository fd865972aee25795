//! The containers and the private network of Docker mode.

use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Role, on_exit, run, scratch};

pub(super) struct Network {
    name: String,
    /// This host's address on it.
    pub host: IpAddr,
    next_ip: AtomicU32,
}

/// Runs `docker` and gives what it printed.
pub fn docker(args: &[&str]) -> Result<String, String> {
    run(Command::new("docker").args(args))
}

/// The image that `./build.sh test --docker` pulled or built for `role`.
pub fn image(role: Role) -> String {
    let variable = match role {
        Role::Envoy => "WEIR_ENVOY_IMAGE",
        Role::Redis => "WEIR_REDIS_IMAGE",
    };
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run ./build.sh test --docker"))
}

pub(super) fn network() -> &'static Network {
    static NETWORK: LazyLock<Network> = LazyLock::new(Network::create);
    &NETWORK
}

impl Network {
    fn create() -> Self {
        let name = scratch().file_name().unwrap().to_str().unwrap().replace('.', "-");
        on_exit(&format!(
            "docker ps -aq --filter label={name} | xargs docker rm -f; docker network rm {name}"
        ));
        // A container can get its old address back only on a subnet that was asked for by name. So Docker
        // finds a free one, and we ask for it again; another suite may take it in between.
        let subnet = crate::poll("Docker grants a subnet", || {
            docker(&["network", "create", &name]).unwrap();
            let subnet =
                docker(&["network", "inspect", "-f", "{{(index .IPAM.Config 0).Subnet}}", &name])
                    .unwrap();
            docker(&["network", "rm", &name]).unwrap();
            docker(&["network", "create", "--subnet", &subnet, &name]).ok().map(|_| subnet)
        });
        let base = subnet.split('/').next().unwrap().parse::<Ipv4Addr>().unwrap().to_bits();
        Self { name, host: Ipv4Addr::from_bits(base + 1).into(), next_ip: AtomicU32::new(base + 2) }
    }

    pub fn disconnect(&self, container: &str) {
        docker(&["network", "disconnect", &self.name, container]).unwrap();
    }

    pub fn connect(&self, container: &str, ip: IpAddr) {
        docker(&["network", "connect", "--ip", &ip.to_string(), &self.name, container]).unwrap();
    }
}

/// The name and address of a new container, and the command that runs a shell in it until its input closes.
pub(super) fn shell_container(role: Role) -> (String, IpAddr, Command) {
    let network = network();
    let ip = Ipv4Addr::from_bits(network.next_ip.fetch_add(1, Ordering::Relaxed));
    let name = format!("{}-{}-{ip}", network.name, role.program());
    let owner = scratch().metadata().unwrap();
    let mut command = Command::new("docker");
    command
        .args([
            "run",
            "--rm",
            "--interactive",
            "--log-driver",
            "none",
            "--name",
            &name,
            "--label",
            &network.name,
        ])
        .args(["--network", &network.name, "--ip", &ip.to_string()])
        .args(["--user", &format!("{}:{}", owner.uid(), owner.gid())])
        .args(["--volume", &format!("{0}:{0}", scratch().display())])
        .args(["--entrypoint", "sh", &image(role)]);
    (name, ip.into(), command)
}
