//! What the fields of a limit must have in common.

use std::time::Duration;

use super::{
    Algorithm, Count, CustomReply, Invalid, Limit, Match, Override, Period, Rate, Source,
    SourceKind,
};

/// A bucket's level is stored in 48 bits, 16 of them a fraction, and must have room for debt.
const MAX_BUCKET: u64 = 1_000_000_000;
/// Logs and concurrency limits keep a sorted-set member for each unit.
const MAX_LOG: u64 = 10_000;
const MAX_SLOTS: u64 = 100_000;
const MAX_KEY_PARTS: usize = 8;
const MAX_REPLY_BYTES: usize = 64 << 10;

impl Limit {
    pub(super) fn check(&self, has_redis: bool) -> Result<(), Invalid> {
        Invalid::merge([
            self.matches.check().map_err(|error| error.at("match")),
            Invalid::each("except", &self.except, Match::check_exemption),
            Invalid::unless(self.key.len() <= MAX_KEY_PARTS, "key", "expected at most 8 values"),
            Invalid::each("key", &self.key, |source| self.check_source(source)),
            self.check_algorithm(has_redis),
            self.check_cost(),
            self.check_amounts(self.rate, self.burst, self.max),
            Invalid::each("overrides", &self.overrides, |plan| self.check_override(plan)),
            self.reply.iter().try_for_each(check_reply).map_err(|error| error.at("reply")),
            Invalid::unless(
                self.on_failure.is_some() || !has_redis,
                "on_failure",
                "missing; expected open, closed or local, for when Redis does not answer",
            ),
        ])
    }

    fn check_override(&self, plan: &Override) -> Result<(), Invalid> {
        Invalid::merge([
            Invalid::unless(
                !plan.matches.matches_everything(),
                "match",
                "expected at least one field",
            ),
            plan.matches.check().map_err(|error| error.at("match")),
            self.check_amounts(plan.rate, plan.burst, plan.max),
        ])
    }

    fn check_source(&self, source: &Source) -> Result<(), Invalid> {
        match &source.kind {
            SourceKind::PathParameter(name) if !self.matches.defines_parameter(name) => {
                Err(Invalid::new("expected a parameter that every `match.path_template` has"))
            }
            _ => Ok(()),
        }
    }

    fn check_algorithm(&self, has_redis: bool) -> Result<(), Invalid> {
        let only_for = |field, is_given: bool, algorithm, name: &str| {
            Invalid::unless(
                !is_given || self.algorithm() == algorithm,
                field,
                &format!("expected only with `algorithm: {name}`"),
            )
        };
        let on_calendar =
            |rate| matches!(rate, Some(Rate::Per(_, Period::Days(_) | Period::Months(_))));
        let uses_calendar =
            on_calendar(self.rate) || self.overrides.iter().any(|plan| on_calendar(plan.rate));
        let ttl_is_valid = self.slot_ttl.is_none_or(|ttl| (1..=3600).contains(&ttl.0.as_secs()));
        let requirements = match self.algorithm() {
            Algorithm::LeakyBucket => {
                let is_valid = self.max_wait.is_some_and(|wait| wait.0 <= Duration::from_secs(60));
                Invalid::unless(is_valid, "max_wait", "expected the longest delay, from 0s to 60s")
            }
            Algorithm::SlidingLog => Invalid::unless(
                has_redis,
                "algorithm",
                "the log is kept in Redis; with `redis: none`, expected sliding_window",
            ),
            _ => Ok(()),
        };
        Invalid::merge([
            only_for("lease", self.lease.is_some(), Algorithm::TokenBucket, "token_bucket"),
            only_for("timezone", self.timezone.is_some(), Algorithm::FixedWindow, "fixed_window")
                .and(Invalid::unless(
                    self.timezone.is_none() || uses_calendar,
                    "timezone",
                    "expected only with a rate per d, w or mo",
                )),
            only_for("max_wait", self.max_wait.is_some(), Algorithm::LeakyBucket, "leaky_bucket"),
            only_for("slot_ttl", self.slot_ttl.is_some(), Algorithm::Concurrency, "concurrency")
                .and(Invalid::unless(ttl_is_valid, "slot_ttl", "expected 1s to 1h")),
            requirements,
        ])
    }

    fn check_cost(&self) -> Result<(), Invalid> {
        let (reserve, settle) = (&self.cost.reserve, &self.cost.settle);
        let names_a_source =
            settle.as_ref().is_none_or(|settle| (1..=8).contains(&settle.from.len()));
        let is_one = reserve.default.0 == 1 && reserve.from.is_empty() && settle.is_none();
        let is_concurrency = self.algorithm() == Algorithm::Concurrency;
        let is_leaky_bucket = self.algorithm() == Algorithm::LeakyBucket;
        Invalid::merge([
            Invalid::each("from", &reserve.from, |source| self.check_source(source))
                .map_err(|error| error.at("reserve").at("cost")),
            Invalid::unless(names_a_source, "from", "expected 1 to 8 sources")
                .map_err(|error| error.at("settle").at("cost")),
            Invalid::unless(
                is_one || !is_concurrency,
                "cost",
                "expected none with `concurrency`: a request takes one slot",
            ),
            Invalid::unless(
                settle.is_none() || !is_leaky_bucket,
                "cost",
                "expected no `settle` with `leaky_bucket`: a turn in the queue cannot be undone",
            ),
            Invalid::unless(
                self.count.statuses.is_empty() || !(is_concurrency || is_leaky_bucket),
                "count",
                "expected no `statuses` with this algorithm, which has nothing to refund",
            ),
        ])
    }

    /// The limit's own amounts, or an override's.
    pub(crate) fn check_amounts(
        &self,
        rate: Option<Rate>,
        burst: Option<Count>,
        max: Option<Count>,
    ) -> Result<(), Invalid> {
        let algorithm = self.algorithm();
        let is_max_valid = max.is_none() || algorithm == Algorithm::Concurrency;
        let is_burst_valid = burst.is_none() || algorithm == Algorithm::TokenBucket;
        Invalid::merge([
            Invalid::unless(is_max_valid, "max", "expected only with `algorithm: concurrency`"),
            Invalid::unless(
                is_burst_valid,
                "burst",
                "expected only with `algorithm: token_bucket`",
            ),
            // A `max` in place of `rate` is one fault, which is reported above.
            match rate.is_none() && !is_max_valid {
                true => Ok(()),
                false => self.check_rate(rate, burst.filter(|_| is_burst_valid), max),
            },
        ])
    }

    fn check_rate(
        &self,
        rate: Option<Rate>,
        burst: Option<Count>,
        max: Option<Count>,
    ) -> Result<(), Invalid> {
        let algorithm = self.algorithm();
        let (count, period) = match (rate, algorithm) {
            (Some(Rate::Unlimited), _) => {
                return Invalid::unless(
                    burst.or(max).is_none(),
                    "rate",
                    "expected no `burst` or `max` beside `unlimited`",
                );
            }
            (None, Algorithm::Concurrency) => {
                return Invalid::unless(
                    max.is_some_and(|max| max.0 <= MAX_SLOTS),
                    "max",
                    "expected the number of slots, 1 to 100000",
                );
            }
            (Some(_), Algorithm::Concurrency) => {
                return Err(
                    Invalid::new("expected `max` with `concurrency`, not a rate").at("rate")
                );
            }
            (None, _) => {
                return Err(Invalid::new("missing; expected a rate such as 10/s").at("rate"));
            }
            (Some(Rate::Per(count, period)), _) => (count, period),
        };
        Invalid::unless(
            self.algorithm.is_some() || !period.is_a_day_or_more(),
            "rate",
            "for a day or more, expected `algorithm` to be written: fixed_window for a quota that resets, token_bucket for one that refills",
        )?;
        let capacity = burst.map_or(count, |burst| burst.0);
        let field = if burst.is_some() { "burst" } else { "rate" };
        match algorithm {
            Algorithm::SlidingLog => Invalid::unless(
                count <= MAX_LOG,
                field,
                "expected a count of at most 10000 for sliding_log; sliding_window has no cap",
            )?,
            Algorithm::TokenBucket => {
                Invalid::unless(
                    capacity <= MAX_BUCKET,
                    field,
                    "expected a burst of at most 10^9; fixed_window and sliding_window have no cap",
                )?;
                let refills_in = period.length().as_secs_f64() * capacity as f64 / count as f64;
                Invalid::unless(
                    refills_in <= 3660.0 * 86_400.0,
                    field,
                    "expected a burst that the rate refills within ten years",
                )?;
            }
            Algorithm::LeakyBucket => {
                let queued =
                    self.max_wait.map_or(0.0, |wait| wait.0.div_duration_f64(period.length()))
                        * count as f64;
                Invalid::unless(
                    queued.max(count as f64) <= MAX_BUCKET as f64,
                    field,
                    "expected at most 10^9 in a period and in `max_wait`",
                )?;
            }
            _ => {}
        }
        Invalid::unless(
            self.cost.reserve.default.0 <= capacity,
            field,
            "expected room for at least one request at its `cost`",
        )
    }
}

fn check_reply(reply: &CustomReply) -> Result<(), Invalid> {
    let is_header = |value: &String| {
        !value.is_empty() && value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
    };
    Invalid::merge([
        Invalid::unless(
            reply.content_type.iter().all(is_header),
            "content_type",
            "expected a media type",
        ),
        Invalid::unless(reply.body.len() <= MAX_REPLY_BYTES, "body", "expected at most 64KiB"),
    ])
}
