//! Measures Weir beside its peers. workloads.rs lists the rows, and docs/performance.md gives the method.

mod accuracy;
mod chart;
mod contestant;
mod distance;
mod footprint;
mod operations;
mod peers;
mod report;
mod row;
mod running;
mod stack;
mod targets;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use contestant::{BARE, Contestant};
use peers::limitador;
use report::Report;
use row::Row;
use running::Running;
use workloads::Workload;

/// Measures Weir beside bare Envoy, Envoy's own filters, nginx and Varnish, in about twelve minutes.
/// Limitador joins if WEIR_LIMITADOR names its server.
#[derive(Parser)]
#[command(bin_name = "./build.sh bench")]
struct Options {
    /// Run only the rows whose `workload/contestant` name contains one of these
    filters: Vec<String>,
    /// Run only the rows that have a target, once each
    #[arg(long)]
    quick: bool,
    /// The length of one run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=30))]
    seconds: u32,
    /// How many runs to take the median of [default: 5 for a workload with a target, else 3]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: Option<u32>,
    /// Print the rows' names, and run nothing
    #[arg(long)]
    list: bool,
    /// Where to write the tables, the JSON and the chart
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
}

impl Options {
    fn selects(&self, name: &str, has_target: bool) -> bool {
        (has_target || !self.quick)
            && (self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter)))
    }

    fn rounds(&self, has_target: bool) -> u32 {
        self.rounds.unwrap_or(match (self.quick, has_target) {
            (true, _) => 1,
            (_, true) => 5,
            (_, false) => 3,
        })
    }
}

/// A measurement that is no race: its name, whether it has a target, and what runs it.
type Extra = (&'static str, bool, fn(&mut Report, &Options));

const EXTRAS: [Extra; 5] = [
    (accuracy::NAME, true, |report, options| {
        accuracy::run(
            report,
            Duration::from_secs((options.seconds * options.rounds(true)).clamp(3, 60).into()),
        );
    }),
    (footprint::IN_REDIS, true, |report, _| footprint::in_redis(report)),
    (footprint::IN_THE_MODULE, true, |report, _| footprint::in_the_module(report)),
    (operations::WEIRCTL, false, |report, _| operations::weirctl_on_a_large_file(report)),
    (operations::ADMIN, false, |report, _| operations::admin_calls(report)),
];

fn main() -> ExitCode {
    let options = Options::parse();
    let mut workloads = workloads::all();
    for Workload { name, contestants, .. } in &mut workloads {
        contestants.retain(|Contestant { name: row, .. }| {
            options.selects(&format!("{name}/{row}"), targets::reads(name, row))
        });
        contestants.retain(|contestant| !contestant.needs_limitador() || limitador::is_available());
    }
    workloads.retain(|workload| !workload.contestants.is_empty());
    let extras: Vec<_> =
        EXTRAS.iter().filter(|(name, has_target, _)| options.selects(name, *has_target)).collect();
    if !limitador::is_available() {
        eprintln!(
            "note: Limitador's rows and targets are left out; name its server in {}",
            limitador::VARIABLE
        );
    }
    if workloads.is_empty() && extras.is_empty() {
        eprintln!("error: no row has such a name; --list prints them");
        return ExitCode::from(2);
    }
    if options.list {
        for Workload { name, contestants, .. } in &workloads {
            contestants.iter().for_each(|contestant| println!("{name}/{}", contestant.name));
        }
        extras.iter().for_each(|(name, ..)| println!("{name}"));
        return ExitCode::SUCCESS;
    }

    let mut report = Report::start(&format!(
        "Medians of {} runs of {} s ({} where a workload has no target); ± is half their range.",
        options.rounds(true),
        options.seconds,
        options.rounds(false),
    ));
    for workload in &workloads {
        report
            .add(&format!("{}: {}", workload.name, workload.describe()), race(workload, &options));
    }
    extras.iter().for_each(|(.., run)| run(&mut report, &options));
    let faults = report.finish(&options.out);
    faults.iter().for_each(|fault| eprintln!("error: {fault}"));
    if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs a workload's contestants in turn, round after round, so that a slow spell of the machine hits them all.
fn race(workload: &Workload, options: &Options) -> Vec<Row> {
    let bare = contestant::bare();
    let enter = |contestant| {
        let running = Running::start(contestant, workload);
        (
            running,
            Row {
                workload: workload.name,
                contestant: contestant.name.clone(),
                samples: Vec::new(),
            },
        )
    };
    let mut entries: Vec<_> = [&bare].into_iter().chain(&workload.contestants).map(enter).collect();
    for _ in 0..options.rounds(targets::reads(workload.name, BARE)) {
        for (running, row) in &mut entries {
            row.samples.push(running.measure(options.seconds));
        }
    }
    entries.into_iter().map(|(_, row)| row).collect()
}
