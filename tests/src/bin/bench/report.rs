//! The results: printed as they come, and saved as Markdown, JSON and a chart.

use std::fs;
use std::path::Path;
use std::process::Command;

use weir_tests::{Json, lab};

use crate::peers::limitador;
use crate::row::Row;
use crate::{chart, targets};

pub struct Report {
    setting: String,
    sections: String,
    rows: Vec<Row>,
    faults: Vec<String>,
}

impl Report {
    pub fn start(method: &str) -> Self {
        let setting = format!("{}\n{method}\n", versions());
        print!("{setting}");
        Self { setting, sections: String::new(), rows: Vec::new(), faults: Vec::new() }
    }

    pub fn section(&mut self, heading: &str, body: &str) {
        self.sections += &section(heading, body);
    }

    pub fn add(&mut self, heading: &str, rows: Vec<Row>) {
        self.section(heading, &crate::row::table(&rows));
        self.faults.extend(rows.iter().flat_map(Row::faults));
        self.rows.extend(rows);
    }

    pub fn fault(&mut self, fault: String) {
        self.faults.push(fault);
    }

    /// Writes the files, and gives what went wrong in the runs.
    pub fn finish(self, dir: &Path) -> Vec<String> {
        let targets = targets::table(&self.rows).map(|table| section("Targets", &table));
        let markdown = self.setting + &targets.unwrap_or_default() + &self.sections;
        let json = format!("{:#}\n", self.rows.iter().map(Row::to_json).collect::<Json>());
        fs::create_dir_all(dir).expect("--out can be made");
        println!();
        for (name, content) in [
            ("results.md", Some(markdown)),
            ("results.json", Some(json)),
            ("chart.svg", chart::svg(&self.rows)),
        ] {
            let path = dir.join(name);
            match content {
                Some(content) => {
                    fs::write(&path, content).expect("--out can be written");
                    println!("Wrote {}", path.display());
                }
                // One from an earlier run would not match the tables.
                None => drop(fs::remove_file(path)),
            }
        }
        self.faults
    }
}

/// Prints it, too.
fn section(heading: &str, body: &str) -> String {
    let section = format!("\n### {heading}\n\n{body}");
    print!("{section}");
    section
}

fn versions() -> String {
    let version = |program, flag| {
        let output = Command::new(lab::tool(program)).arg(flag).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        numbers.find(|number| number.split('.').count() == 3).unwrap_or("?").to_owned()
    };
    let limitador = match limitador::is_available() {
        true => format!("Limitador {}", version("limitador", "--version")),
        false => format!("no Limitador ({} is not set)", limitador::VARIABLE),
    };
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
    format!(
        "Envoy {}, Redis {}, nginx {}, Varnish {} and {limitador}, sharing {} cores of {} with the load and the origin.",
        version("envoy", "--version"),
        version("redis-server", "--version"),
        version("nginx", "-v"),
        version("varnishd", "-V"),
        std::thread::available_parallelism().unwrap(),
        model.unwrap_or(std::env::consts::ARCH),
    )
}
