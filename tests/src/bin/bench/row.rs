//! A contestant's runs under one workload, and the figures made from them.

use weir_tests::{Json, json};

use crate::running::Sample;

pub struct Row {
    pub workload: &'static str,
    pub contestant: String,
    pub samples: Vec<Sample>,
}

pub struct Figure {
    key: &'static str,
    heading: &'static str,
    decimals: usize,
    shows_spread: bool,
    pub of: fn(&Sample) -> f64,
}

#[rustfmt::skip]
pub mod figures {
    use super::{Figure, per_request};

    pub const THROUGHPUT: Figure = Figure { key: "requests_per_second", heading: "req/s", decimals: 0, shows_spread: true, of: |run| run.traffic.requests as f64 * 1e6 / run.traffic.elapsed_us as f64 };
    pub const P50: Figure = Figure { key: "p50_us", heading: "p50 µs", decimals: 0, shows_spread: false, of: |run| run.traffic.p50_us as f64 };
    const P99: Figure = Figure { key: "p99_us", heading: "p99 µs", decimals: 0, shows_spread: false, of: |run| run.traffic.p99_us as f64 };
    pub const CPU: Figure = Figure { key: "cpu_us", heading: "CPU µs/req", decimals: 1, shows_spread: true, of: |run| per_request(run, run.cpu.as_micros() as f64) };
    const SCRIPTS: Figure = Figure { key: "redis_scripts", heading: "scripts/req", decimals: 3, shows_spread: false, of: |run| per_request(run, run.redis_scripts as f64) };
    pub const COMMANDS: Figure = Figure { key: "redis_commands", heading: "commands/req", decimals: 3, shows_spread: false, of: |run| per_request(run, run.redis_commands as f64) };
    const MEMORY: Figure = Figure { key: "memory_mib", heading: "MiB", decimals: 0, shows_spread: false, of: |run| run.memory as f64 / f64::from(1 << 20) };
    pub const ALL: [Figure; 7] = [THROUGHPUT, P50, P99, CPU, SCRIPTS, COMMANDS, MEMORY];
}

fn per_request(run: &Sample, total: f64) -> f64 {
    total / run.traffic.requests.max(1) as f64
}

pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl FromIterator<f64> for Spread {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            min: values[0],
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            max: values[last],
        }
    }
}

impl Row {
    /// Its value in each round.
    pub fn values(&self, figure: &Figure) -> impl Iterator<Item = f64> + use<'_> {
        self.samples.iter().map(figure.of)
    }

    /// Its figure as a multiple of another's in the same round.
    pub fn against(&self, other: &Row, figure: &Figure) -> Spread {
        self.values(figure).zip(other.values(figure)).map(|(ours, theirs)| ours / theirs).collect()
    }

    pub fn speed_against(&self, other: &Row) -> Spread {
        self.against(other, &figures::THROUGHPUT)
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        let faults = self.samples.iter().filter_map(|sample| sample.fault.as_ref());
        faults.map(|fault| format!("{}/{} went wrong: {fault}", self.workload, self.contestant))
    }

    pub fn is_wrong(&self) -> bool {
        self.faults().next().is_some()
    }

    pub fn to_json(&self) -> Json {
        let mut row = json!({"workload": self.workload, "contestant": self.contestant, "faults": self.faults().count()});
        for figure in &figures::ALL {
            let Spread { min, median, max } = self.values(figure).collect();
            row[figure.key] = json!({"min": min, "median": median, "max": max});
        }
        row
    }

    fn cells(&self, bare: &Row) -> Vec<String> {
        let cell = |figure: &Figure| {
            let Spread { min, median, max } = self.values(figure).collect();
            let spread = (figure.shows_spread && self.samples.len() > 1)
                .then(|| format!(" ±{:.0}%", 50.0 * (max - min) / median));
            format!("{median:.0$}{1}", figure.decimals, spread.unwrap_or_default())
        };
        let name = self.contestant.clone() + if self.is_wrong() { " (WRONG)" } else { "" };
        let first = [name, format!("{:.2}", self.speed_against(bare).median)];
        first.into_iter().chain(figures::ALL.iter().map(cell)).collect()
    }
}

/// A workload's rows, of which the first is bare Envoy.
pub fn table(rows: &[Row]) -> String {
    let headings: Vec<_> =
        ["", "of bare"].into_iter().chain(figures::ALL.map(|figure| figure.heading)).collect();
    let table = weir_tests::table(&headings, 1, rows.iter().map(|row| row.cells(&rows[0])));
    let admitted =
        |row: &Row| Some(format!("{} {}", row.contestant, row.samples.last()?.admitted?));
    match rows.iter().filter_map(admitted).collect::<Vec<_>>().as_slice() {
        [] => table,
        counts => format!("{table}\nAdmitted in all: {}.\n", counts.join(", ")),
    }
}
