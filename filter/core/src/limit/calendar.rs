//! Where fixed windows begin and end.

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::config::{Algorithm, Limit, Period};
use crate::time::{UnixTime, micros};

/// A boundary between windows and the lengths on either side, in microseconds. Days and months
/// differ in length, and only Redis knows on which side of the boundary it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub at: u64,
    pub before: u64,
    pub after: u64,
}

impl Edge {
    pub fn near(limit: &Limit, period: Period, now: UnixTime) -> Self {
        let zone = limit.timezone.as_ref().map_or(&UTC, |zone| &zone.0);
        let length = micros(period.length());
        (limit.algorithm() == Algorithm::FixedWindow)
            .then(|| Self::on_calendar(period, zone, now))
            .flatten()
            .unwrap_or(Self { at: 0, before: length, after: length })
    }

    fn on_calendar(period: Period, zone: &TimeZone, now: UnixTime) -> Option<Self> {
        let (step, unit) = match period {
            Period::Exactly(_) => return None,
            Period::Days(days) => (i64::from(days), Unit::Day),
            Period::Months(months) => (i64::from(months), Unit::Month),
        };
        let now = now.as_micros();
        let today =
            zone.to_datetime(Timestamp::from_microsecond(now.try_into().ok()?).ok()?).date();
        let current = unit.since_origin(today)?.checked_div_euclid(step)?;
        let start = |window: i64| {
            let midnight =
                unit.after_origin(window * step)?.to_zoned_datetime(zone.clone()).ok()?;
            u64::try_from(midnight.timestamp().as_microsecond()).ok()
        };
        let (began, ends) = (start(current)?, start(current + 1)?);
        let (earlier, at, later) = if now.abs_diff(began) < now.abs_diff(ends) {
            (start(current - 1)?, began, ends)
        } else {
            (began, ends, start(current + 2)?)
        };
        Some(Self { at, before: at.abs_diff(earlier).max(1), after: later.abs_diff(at).max(1) })
    }

    /// The start and the length of the window that `time` is in.
    pub fn window(self, time: u64) -> (u64, u64) {
        match time.checked_sub(self.at) {
            Some(since) => (time - since % self.after, self.after),
            None => (self.at.saturating_sub(self.before), self.before),
        }
    }
}

static UTC: TimeZone = TimeZone::UTC;

/// A Monday and the first of January, so that weeks begin on Mondays and quarters in January.
const ORIGIN: Date = date(2001, 1, 1);

#[derive(Clone, Copy)]
enum Unit {
    Day,
    Month,
}

impl Unit {
    fn since_origin(self, day: Date) -> Option<i64> {
        Some(match self {
            Self::Day => day.since(ORIGIN).ok()?.get_days().into(),
            Self::Month => i64::from(day.year() - ORIGIN.year()) * 12 + i64::from(day.month() - 1),
        })
    }

    fn after_origin(self, count: i64) -> Option<Date> {
        let span = match self {
            Self::Day => Span::new().try_days(count),
            Self::Month => Span::new().try_months(count),
        };
        ORIGIN.checked_add(span.ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    fn window(period: Period, zone: &str, now: &str) -> (String, u64) {
        let now = now.parse::<Timestamp>().unwrap().as_microsecond() as u64;
        let zone = TimeZone::get(zone).unwrap();
        let edge = Edge::on_calendar(period, &zone, UnixTime::from_micros(now)).unwrap();
        let (start, length) = edge.window(now);
        (Timestamp::from_microsecond(start as i64).unwrap().to_string(), length / 3_600_000_000)
    }

    #[test]
    fn windows_follow_the_calendar_of_their_zone() {
        let cases = [
            (Period::Days(1), "Europe/Berlin", "2027-03-28T12:00:00Z", "2027-03-27T23:00:00Z", 23),
            (Period::Days(1), "Asia/Kolkata", "2027-01-01T18:29:59Z", "2026-12-31T18:30:00Z", 24),
            (Period::Days(7), "UTC", "2027-01-03T23:59:59Z", "2026-12-28T00:00:00Z", 168),
            (Period::Months(1), "UTC", "2028-02-01T00:00:00Z", "2028-02-01T00:00:00Z", 29 * 24),
            (Period::Months(3), "UTC", "2027-06-30T00:00:00Z", "2027-04-01T00:00:00Z", 91 * 24),
            // Midnight does not exist there on that day.
            (
                Period::Days(1),
                "America/Santiago",
                "2027-09-05T12:00:00Z",
                "2027-09-05T04:00:00Z",
                23,
            ),
        ];
        for (period, zone, now, start, hours) in cases {
            assert_eq!(window(period, zone, now), (start.to_owned(), hours), "{zone} at {now}");
        }
    }
}
