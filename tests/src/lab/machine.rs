//! A place to run one server: this host, or a container with its own address. Idle ones are reused.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::sync::Mutex;

use super::{Shell, docker};

/// What a machine has installed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Envoy,
    Redis,
}

impl Role {
    pub(super) fn program(self) -> &'static str {
        match self {
            Role::Envoy => "envoy",
            Role::Redis => "redis-server",
        }
    }
}

pub struct Machine {
    role: Role,
    ip: IpAddr,
    container: Option<String>,
    shell: Mutex<Option<Shell>>,
}

static IDLE: Mutex<Vec<Machine>> = Mutex::new(Vec::new());

impl Machine {
    pub fn take(role: Role) -> Self {
        let idle = IDLE.lock().unwrap().extract_if(.., |machine| machine.role == role).next();
        idle.unwrap_or_else(|| {
            if super::in_docker() { Self::container(role) } else { Self::local(role) }
        })
    }

    /// This host, in either mode, for a program that is neither Envoy nor Redis.
    pub fn here() -> Self {
        Self::local(Role::Envoy)
    }

    fn local(role: Role) -> Self {
        let mut shell = Shell::start(&mut Command::new("sh"));
        // The shell leads its own process group, which holds only what it started.
        shell.run("trap 'kill -s KILL -- -$$' EXIT");
        Self { role, ip: super::own_loopback(), container: None, shell: Mutex::new(Some(shell)) }
    }

    fn container(role: Role) -> Self {
        let (name, ip, mut command) = docker::shell_container(role);
        Self {
            role,
            ip,
            container: Some(name),
            shell: Mutex::new(Some(Shell::start(&mut command))),
        }
    }

    /// A free address on this machine.
    pub fn fresh_address(&self) -> SocketAddr {
        SocketAddr::new(self.ip, super::fresh_port())
    }

    /// The command that starts this machine's server.
    pub fn program(&self) -> String {
        match self.container {
            Some(_) => self.role.program().to_owned(),
            None => super::tool(self.role.program()).to_str().unwrap().to_owned(),
        }
    }

    /// The container's name, in Docker mode.
    pub(super) fn container_name(&self) -> Option<(&str, IpAddr)> {
        Some((self.container.as_deref()?, self.ip))
    }

    pub(super) fn run(&self, script: &str) -> String {
        self.shell.lock().unwrap().as_mut().unwrap().run(script)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let suits_this_mode = self.container.is_some() == super::in_docker();
        if let (true, Ok(shell @ Some(_))) = (suits_this_mode, self.shell.get_mut()) {
            let idle =
                Self { container: self.container.take(), shell: Mutex::new(shell.take()), ..*self };
            IDLE.lock().unwrap().push(idle);
        }
    }
}
