//! How closely three gateways that lease tokens keep to one limit.

use std::time::Duration;

use weir_tests::volume::{Nginx, Size};
use weir_tests::{Fleet, eventually, table};

use crate::report::Report;
use crate::targets::verdict;
use crate::workloads::{limit, limits};

pub const NAME: &str = "accuracy/weir-token_bucket";
/// The limit a second, and so its burst.
const RATE: u32 = 2000;
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(100);

pub fn run(report: &mut Report, length: Duration) {
    let origin = Nginx::origin();
    let config = limits([limit("token_bucket", &format!("{RATE}/s"))]).to_string();
    let fleet =
        Fleet::new(config).gateways(3).upstream(origin.address()).default_timeouts().start();
    let call = fleet.get(&Size::Small.path(0));
    eventually("every gateway decides", || call.clone().user("probe").times(3).admitted() == 3);
    let scripts = || fleet.redis().calls("evalsha");
    let row = |percent: u32| {
        let (before, steady) =
            (scripts(), call.clone().user(percent.to_string()).steadily(RATE * percent / 100));
        std::thread::sleep(length);
        let history = steady.stop();
        let (sent, admitted) = (history.len(), history.with_status(200));
        let allowed = sent.min((f64::from(RATE) * (1.0 + history.span().as_secs_f64())) as usize);
        let shortfall = 100.0 * (1.0 - admitted as f64 / allowed as f64);
        let (excess, bound) =
            (history.excess(RATE, RATE, DEFAULT_TIMEOUT), if percent < 100 { 1.0 } else { 2.0 });
        let failed = sent - admitted - history.with_status(429);
        if excess + failed > 0 {
            report.fault(format!(
                "{NAME} went wrong at {percent}%: {excess} above the limit, {failed} failed"
            ));
        }
        let offered = sent as f64 / history.span().as_secs_f64() / f64::from(RATE);
        let outcome = match offered * 100.0 >= 0.95 * f64::from(percent) {
            true => verdict(excess == 0 && shortfall.abs() <= bound),
            false => "no result: the load fell short",
        };
        vec![
            format!("{percent}%"),
            sent.to_string(),
            allowed.to_string(),
            admitted.to_string(),
            format!("{:.3}", (scripts() - before) as f64 / sent as f64),
            excess.to_string(),
            format!("{shortfall:.2}%"),
            format!("≤ {bound}%"),
            outcome.to_owned(),
        ]
    };
    let headings = [
        "Load",
        "Sent",
        "Allowed",
        "Admitted",
        "scripts/req",
        "Above the limit",
        "Falsely denied",
        "Target",
        "",
    ];
    let table = table(&headings, 1, [90, 200].map(row));
    report.section(
        &format!("accuracy: {RATE}/s for one user, three gateways, {length:?} of steady load"),
        &table,
    );
}
