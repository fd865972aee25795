//! A long-lived `sh`, here or in a container. Its input closes when the test process dies, which is its cue to clean up.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

pub(super) struct Shell {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    pub fn start(command: &mut Command) -> Self {
        // In its own process group, it survives the Ctrl-C that ends the tests.
        let spawned = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut shell = Self { child, output };
        // A reply to a dead parent must not end the shell before its EXIT trap has run.
        shell.run("exec 2>/dev/null; trap exit PIPE HUP TERM");
        shell
    }

    /// Runs `script` to its end, and gives what it printed.
    pub fn run(&mut self, script: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{script}\nprintf '\\0'")
            .expect("the machine's shell has died");
        let mut printed = Vec::new();
        self.output.read_until(0, &mut printed).unwrap();
        assert_eq!(printed.pop(), Some(0), "the machine's shell has died");
        String::from_utf8_lossy(&printed).trim().to_owned()
    }
}

/// `word` as one word of a shell command.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
