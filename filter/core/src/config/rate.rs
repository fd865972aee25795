//! Rates such as `10/s`, `5/10m` and `100000/mo`, and the time zones of calendar periods.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::Count;
use super::scalar::from_scalar;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Unlimited,
    Per(u64, Period),
}

/// Days and months follow the calendar in a fixed window. Elsewhere they are 24 hours and 30 days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Exactly(Duration),
    Days(u32),
    Months(u32),
}

impl Period {
    pub fn length(self) -> Duration {
        match self {
            Self::Exactly(length) => length,
            Self::Days(days) => DAY.saturating_mul(days),
            Self::Months(months) => DAY.saturating_mul(months.saturating_mul(30)),
        }
    }

    pub fn is_a_day_or_more(self) -> bool {
        self.length() >= DAY
    }
}

from_scalar!(Rate, {
    "description": "A whole count for each period of `ms`, `s`, `m`, `h`, `d`, `w` or `mo`. `100/min`, `100 r/m`, `100 requests per minute` and `100 rpm` also work.",
    "type": "string", "examples": ["10/s", "5/10m", "40/h", "1000/d", "100000/mo", "unlimited"]
});

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected COUNT/PERIOD, such as 10/s, 5/10m, 40/h, 1000/d or 100000/mo, or `unlimited`";
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        let (count, period) = split_rate(text).ok_or(EXPECTED)?;
        let count: Count = count.parse().map_err(|_| match count.contains('.') {
            true => "expected a whole count from 1 to 10^15 before the `/`; write 0.5/s as 1/2s",
            false => {
                "expected a whole count from 1 to 10^15 before the `/`, in digits, such as 10000/h or 10_000/h"
            }
        })?;
        let period = period.trim();
        let unit = period.trim_start_matches(|digit: char| digit.is_ascii_digit());
        let times: u32 = match period.strip_suffix(unit) {
            Some("") | None => 1,
            Some(digits) => digits.parse().map_err(|_| EXPECTED)?,
        };
        if unit.trim() == "M" {
            return Err("expected `m` for minutes or `mo` for months");
        }
        let exactly =
            |millis: u64| Period::Exactly(Duration::from_millis(millis * u64::from(times)));
        let period = match unit.trim().to_ascii_lowercase().as_str() {
            "ms" => exactly(1),
            "s" | "sec" | "secs" | "second" | "seconds" => exactly(1000),
            "m" | "min" | "mins" | "minute" | "minutes" => exactly(60_000),
            "h" | "hr" | "hrs" | "hour" | "hours" => exactly(3_600_000),
            "d" | "day" | "days" => Period::Days(times),
            "w" | "week" | "weeks" => Period::Days(times.saturating_mul(7)),
            "mo" | "month" | "months" => Period::Months(times),
            _ => return Err(EXPECTED),
        };
        let is_valid = !period.length().is_zero() && period.length() <= DAY * 366;
        is_valid.then_some(Self::Per(count.0, period)).ok_or("expected a period from 1ms to 12mo")
    }
}

/// Returns the count, without a noun such as `requests`, and the period.
fn split_rate(text: &str) -> Option<(&str, &str)> {
    const NOUNS: [&str; 9] =
        ["r", "req", "reqs", "request", "requests", "call", "calls", "token", "tokens"];
    const ABBREVIATIONS: [(&str, &str); 5] =
        [("rps", "s"), ("qps", "s"), ("rpm", "m"), ("rph", "h"), ("rpd", "d")];
    let lowercase = text.to_ascii_lowercase();
    let Some((start, separator)) = ["/", " per "]
        .into_iter()
        .find_map(|separator| Some((lowercase.find(separator)?, separator)))
    else {
        let (count, word) = split_final_word(text);
        let found = ABBREVIATIONS.into_iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
        return found.map(|(_, period)| (count, period));
    };
    let (amount, period) = (text.get(..start)?.trim(), text.get(start + separator.len()..)?);
    let (count, word) = split_final_word(amount);
    let is_noun = NOUNS.iter().any(|noun| word.eq_ignore_ascii_case(noun));
    Some((if is_noun { count } else { amount }, period))
}

fn split_final_word(text: &str) -> (&str, &str) {
    let start = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    (start.trim(), text.strip_prefix(start).unwrap_or_default())
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (count, times, unit) = match *self {
            Self::Unlimited => return formatter.write_str("unlimited"),
            Self::Per(count, Period::Days(days)) => (count, u128::from(days), "d"),
            Self::Per(count, Period::Months(months)) => (count, u128::from(months), "mo"),
            Self::Per(count, Period::Exactly(length)) => {
                let mut units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")].into_iter();
                let (millis, unit) =
                    units.find(|(millis, _)| length.as_millis() % millis == 0).unwrap_or((1, "ms"));
                (count, length.as_millis() / millis, unit)
            }
        };
        if times == 1 {
            write!(formatter, "{count}/{unit}")
        } else {
            write!(formatter, "{count}/{times}{unit}")
        }
    }
}

#[derive(Clone, Debug)]
pub struct Zone(pub jiff::tz::TimeZone);

from_scalar!(Zone, {"type": "string", "examples": ["UTC", "Europe/Berlin"]});

impl FromStr for Zone {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let zone = jiff::tz::TimeZone::get(text).ok().filter(|zone| !zone.is_unknown());
        zone.map(Self).ok_or("expected an IANA time zone, such as UTC or Europe/Berlin")
    }
}
