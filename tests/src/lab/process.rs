//! A server's process, and the faults that can befall it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{Machine, docker, quote};
use crate::eventually;

pub struct Process {
    machine: Machine,
    dir: PathBuf,
    command: String,
    pid: Mutex<Option<u32>>,
    cut_off: AtomicBool,
}

impl Process {
    /// Describes a process that [`Process::start`] runs in `dir`. Dropping it kills it.
    pub fn new(machine: Machine, dir: PathBuf, env: &[(String, String)], words: &[String]) -> Self {
        let env = env.iter().map(|(name, value)| format!("{name}={}", quote(value)));
        let command = env.chain(["exec".to_owned()]).chain(words.iter().map(|word| quote(word)));
        let command = command.collect::<Vec<_>>().join(" ");
        Self { machine, dir, command, pid: Mutex::new(None), cut_off: AtomicBool::new(false) }
    }

    pub fn start(&self) {
        self.kill();
        let dir = quote(self.dir.to_str().unwrap());
        let script = format!(
            "(cd {dir}; ulimit -n $(ulimit -Hn); {} >>output.log 2>&1) </dev/null >&2 & echo $!",
            self.command
        );
        *self.pid.lock().unwrap() = Some(self.machine.run(&script).parse().unwrap());
    }

    /// Ends it at once, as a crash would.
    pub fn kill(&self) {
        if let Some(pid) = self.pid() {
            let kill = if self.state(pid).is_some() {
                format!("kill -s KILL {pid}")
            } else {
                ":".to_owned()
            };
            self.machine.run(&format!("{kill}; wait {pid}"));
            *self.pid.lock().unwrap() = None;
        }
    }

    /// Stops it where it is. Its connections stay open, and new ones are accepted but not served.
    pub fn freeze(&self) {
        let pid = self.signal("STOP");
        eventually("the process has stopped", || self.state(pid) == Some('T'));
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    /// Drops every packet to and from it. Local processes share one network, so there it is frozen instead:
    /// the same silence to its peers, though it does not go on running alone.
    pub fn cut_off(&self) {
        match self.machine.container_name() {
            Some((name, _)) => docker::network().disconnect(name),
            None => self.freeze(),
        }
        self.cut_off.store(true, Ordering::Relaxed);
    }

    /// Undoes [`Process::cut_off`].
    pub fn reconnect(&self) {
        if self.cut_off.swap(false, Ordering::Relaxed) {
            match self.machine.container_name() {
                Some((name, ip)) => docker::network().connect(name, ip),
                None => self.thaw(),
            }
        }
    }

    /// Whether it ended without being killed.
    pub fn has_died(&self) -> bool {
        self.pid().is_some_and(|pid| self.state(pid).is_none())
    }

    /// All that it has printed, over every start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join("output.log")).unwrap_or_default())
            .into_owned()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The file `name` under /proc, such as `status`, of it and of each of its children.
    fn proc_files(&self, name: &str) -> Vec<String> {
        let pid = self.pid().expect("a running process");
        let family = self
            .machine
            .run(&format!("read -r kids </proc/{pid}/task/{pid}/children; echo {pid} $kids"));
        let read = |pid| {
            self.machine
                .run(&format!("while read -r line; do echo \"$line\"; done </proc/{pid}/{name}"))
        };
        family.split(' ').map(read).collect()
    }

    /// Its resident memory, in bytes.
    pub fn memory(&self) -> u64 {
        let statuses = self.proc_files("status");
        let lines = statuses.iter().flat_map(|status| status.lines());
        let kib = lines.filter_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
        kib.map(|kib| kib.parse::<u64>().unwrap() * 1024).sum()
    }

    /// The CPU time that it has used, in user and kernel mode.
    pub fn cpu_time(&self) -> Duration {
        let stats = self.proc_files("stat");
        let ticks = stats.iter().flat_map(|stat| stat.split_whitespace().skip(13).take(2));
        Duration::from_millis(ticks.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
    }

    pub(crate) fn is_started(&self) -> bool {
        self.pid().is_some()
    }

    fn pid(&self) -> Option<u32> {
        *self.pid.lock().unwrap()
    }

    fn signal(&self, signal: &str) -> u32 {
        let pid = self.pid().filter(|&pid| self.state(pid).is_some()).expect("a running process");
        self.machine.run(&format!("kill -s {signal} {pid}"));
        pid
    }

    /// The kernel's state letter, while `pid` is a living child of the machine's shell.
    fn state(&self, pid: u32) -> Option<char> {
        let script = format!(
            "read -r _ _ state parent _ </proc/{pid}/stat && [ $parent = $$ ] && echo $state"
        );
        self.machine.run(&script).chars().next().filter(|&state| state != 'Z')
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if self.machine.container_name().is_some() {
            self.reconnect();
        }
    }
}
