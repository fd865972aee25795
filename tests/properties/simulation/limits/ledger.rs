//! Promises 2 and 3. The ledger is a limit that never runs out, so its counters say what was charged.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::seeds::{Draw, ms};
use crate::simulation::faults::Faults;
use crate::world::{Request, Visit, World, text};

const CAPACITY: u64 = 10_000;

#[derive(Debug)]
pub struct Ledger {
    algorithm: &'static str,
    accounts: Accounts,
    /// Whether the response's `x-cost` replaces the charge.
    settles: bool,
    has_fast_plan: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Accounts {
    /// Without it, the other limits can take leases on a single Redis too.
    None,
    PerUser,
    PerRequest,
}

impl Ledger {
    pub fn draw(rng: &mut Rng) -> Self {
        Self {
            algorithm: rng.pick(&["token_bucket", "fixed_window", "sliding_window", "sliding_log"]),
            accounts: rng.pick(&[Accounts::None, Accounts::PerUser, Accounts::PerRequest]),
            settles: rng.percent(30),
            has_fast_plan: rng.bool(),
        }
    }

    /// A bucket refills a little, so its charges are large enough to be told from that.
    fn unit(&self) -> u64 {
        if self.algorithm == "token_bucket" { 10 } else { 1 }
    }

    /// `fast_period` is that of an override. No edit of it may change what the accounts hold.
    pub fn config(&self, fast_period: &str) -> Json {
        let fast_plan = json!({"match": {"where": {"header:x-plan": "fast"}}, "rate": format!("{CAPACITY}/{fast_period}")});
        let mut config = json!({
            "overrides": if self.has_fast_plan { vec![fast_plan] } else { Vec::new() },
            "name": "ledger",
            "algorithm": self.algorithm,
            "rate": format!("{CAPACITY}/30d"),
            // The longest key is asked first, and so is refunded when another limit denies.
            "key": ["header:x-account", "header:x-book"],
            "on_missing": "skip",
            "cost": {"reserve": {"default": self.unit() * 2}},
            "on_failure": "closed",
        });
        if self.settles {
            config["cost"]["settle"] = json!({"from": "response_header:x-cost"});
        }
        config
    }

    pub fn sign(&self, request: Request, user: u8, id: &str) -> Request {
        match self.accounts {
            Accounts::None => request,
            Accounts::PerUser => with_account(request, &user.to_string()),
            Accounts::PerRequest => with_account(request, id),
        }
    }

    /// The least and the most that a request may have been charged in the end.
    fn due(&self, visit: &Visit, world: &World) -> (u64, u64) {
        let estimate = self.unit() * 2;
        let true_cost =
            visit.request.headers.number("x-cost").filter(|_| self.settles).unwrap_or(estimate);
        // A gateway that dies takes its last corrections with it.
        let crashed = world.crashed(visit.gateway, visit.arrived, world.now());
        let was_decided =
            visit.remaining("ledger").is_some() || visit.answered == Some(visit.arrived);
        match (visit.forwarded, visit.answered) {
            (Some(_), None) => (estimate, estimate),
            (Some(_), Some(_)) if crashed => (estimate.min(true_cost), estimate.max(true_cost)),
            (Some(_), Some(_)) => (true_cost, true_cost),
            (None, Some(_)) if was_decided && !crashed => (0, 0),
            // It timed out, or its client left.
            (None, _) => (0, estimate),
        }
    }

    /// Reads every account, which also shows that the gateways have recovered.
    pub fn audit(&self, world: &mut World, faults: &Faults) {
        let mut accounts = BTreeMap::<String, Vec<Visit>>::new();
        for visit in world.visits.iter().filter(|_| self.accounts != Accounts::None) {
            accounts
                .entry(text(&visit.request.headers, "x-account").into())
                .or_default()
                .push(visit.clone());
        }
        // Each breaker has to see one answer.
        for account in 0..12 {
            world.visit(with_account(Request::get("/audit"), &format!("other{account}")));
            world.run_for(ms(300));
        }
        let audit =
            |account: &String| world.send(0, 0, with_account(Request::get("/audit"), account));
        let audits: Vec<_> = accounts.keys().map(audit).collect();
        world.run_for(faults.timeout);

        for (visits, audit) in accounts.values().zip(audits) {
            let audit = &world.visits[audit];
            let remaining =
                audit.remaining("ledger").unwrap_or_else(|| panic!("no recovery: {audit:#?}"));
            let charged = CAPACITY - remaining - self.unit() * 2;
            let (least, most): (Vec<_>, Vec<_>) =
                visits.iter().map(|visit| self.due(visit, world)).unzip();
            let refill = u64::from(self.unit() > 1);
            let due = least.iter().sum::<u64>()..=most.iter().sum::<u64>() + refill;
            let is_right = due.contains(&charged) || !faults.losses.borrow().is_empty();
            assert!(is_right, "{self:?} charged {charged} and not {due:?}, from {:#?}", visits[0]);
        }
    }
}

fn with_account(request: Request, account: &str) -> Request {
    request.header("x-account", account).header("x-book", "ledger")
}
