//! Where servers run: their machines, addresses and files. Nothing here outlives the test process.

pub mod docker;
mod machine;
mod process;
mod shell;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

pub use machine::{Machine, Role};
pub use process::Process;
use shell::Shell;
pub use shell::quote;

/// Whether `WEIR_HARNESS=docker` asks for servers in containers.
pub fn in_docker() -> bool {
    match env::var("WEIR_HARNESS").as_deref() {
        Ok("docker") => true,
        Ok("local") | Err(_) => false,
        Ok(other) => panic!("WEIR_HARNESS is `{other}`; expected `local` or `docker`"),
    }
}

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A file that `./build.sh` leaves in target/.
pub fn built(name: &str) -> PathBuf {
    let path = checkout().join("target").join(name);
    assert!(path.exists(), "{} is missing: run ./build.sh", path.display());
    path
}

/// The program `name`: as `./build.sh` last chose it, else from `PATH`.
pub fn tool(name: &str) -> PathBuf {
    let chosen =
        env::var_os("WEIR_TOOLS").map_or_else(|| checkout().join("target/tools"), PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let found = std::iter::once(chosen)
        .chain(env::split_paths(&path))
        .map(|dir| dir.join(name))
        .find(|p| p.exists());
    found.unwrap_or_else(|| {
        panic!("{name} is not installed: run this through ./build.sh, which installs it")
    })
}

/// A copy of the module that every machine can read, and that a rebuild does not disturb.
pub fn module() -> &'static Path {
    static MODULE: LazyLock<PathBuf> = LazyLock::new(|| {
        let copy = scratch().join("weir.wasm");
        fs::copy(built("weir.wasm"), &copy).unwrap();
        copy
    });
    &MODULE
}

/// Runs a command to its end and gives what it printed, or its complaint.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(format!(
            "{command:?}: {}\n{}{}",
            output.status,
            text(&output.stdout),
            text(&output.stderr)
        )),
    }
}

/// Runs a shell command once this process has ended, however it ends. The last one registered runs first.
pub fn on_exit(command: &str) {
    static JANITOR: LazyLock<Mutex<Shell>> = LazyLock::new(|| {
        let mut shell = Shell::start(&mut Command::new("sh"));
        shell.run(r#"trap 'eval "$chores" >/dev/null 2>&1' EXIT"#);
        Mutex::new(shell)
    });
    JANITOR.lock().unwrap().run(&format!("chores={}\"; $chores\"", quote(command)));
}

/// The directory of this process, at the same path on every machine. `WEIR_KEEP=1` keeps it.
fn scratch() -> &'static Path {
    static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
        let dir =
            PathBuf::from(run(Command::new("mktemp").args(["-d", "-t", "weir.XXXXXX"])).unwrap());
        if env::var_os("WEIR_KEEP").is_none() {
            let remove = format!("rm -rf {}", quote(dir.to_str().unwrap()));
            // The second try is for a server that wrote a file with its last breath.
            on_exit(&format!("{remove} || {{ sleep 1; {remove}; }}"));
        }
        dir
    });
    &SCRATCH
}

/// A new, empty directory that every machine can use.
pub fn directory(label: &str) -> PathBuf {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let dir = scratch().join(format!("{}-{label}", NEXT.fetch_add(1, Ordering::Relaxed)));
    fs::create_dir(&dir).unwrap();
    dir
}

/// Writes a file that every machine can read, and gives its path.
pub fn file(name: &str, content: impl AsRef<[u8]>) -> String {
    let path = directory("file").join(name);
    fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

/// A loopback address made from the process ID, so that suites running side by side never compete for a port.
fn own_loopback() -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() + std::process::id()).into()
}

/// A free address in this process that servers can reach.
pub fn own_address() -> SocketAddr {
    SocketAddr::new(if in_docker() { docker::network().host } else { own_loopback() }, fresh_port())
}

/// How far above its port a Redis Cluster node listens for its peers.
pub(crate) const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A port that nothing in this process has used lately. It and its cluster bus lie below the ephemeral range.
fn fresh_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let taken = wildcard_ports();
    std::iter::repeat_with(|| 12_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 10_000) as u16)
        .find(|&port| !taken.contains(&port) && !taken.contains(&(port + CLUSTER_BUS_OFFSET)))
        .unwrap()
}

/// The ports on which other programs listen at every address, ours included.
fn wildcard_ports() -> &'static [u16] {
    static PORTS: LazyLock<Vec<u16>> = LazyLock::new(|| {
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
            .map(|path| fs::read_to_string(path).unwrap_or_default());
        let local = tables
            .iter()
            .flat_map(|table| table.lines())
            .filter_map(|row| row.split_whitespace().nth(1));
        local
            .filter_map(|address| address.split_once(':'))
            .filter(|(ip, _)| ip.bytes().all(|digit| digit == b'0'))
            .filter_map(|(_, port)| u16::from_str_radix(port, 16).ok())
            .collect()
    });
    &PORTS
}
