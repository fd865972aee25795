//! Points in time, in whole microseconds. Arithmetic saturates.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A duration in whole microseconds.
pub fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

macro_rules! point_in_time {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64);

        impl $name {
            pub const fn from_micros(micros: u64) -> Self {
                Self(micros)
            }

            pub const fn as_micros(self) -> u64 {
                self.0
            }
        }

        impl Add<Duration> for $name {
            type Output = Self;
            fn add(self, duration: Duration) -> Self {
                Self(self.0.saturating_add(micros(duration)))
            }
        }

        impl Sub<Duration> for $name {
            type Output = Self;
            fn sub(self, duration: Duration) -> Self {
                Self(self.0.saturating_sub(micros(duration)))
            }
        }

        impl Sub for $name {
            type Output = Duration;
            fn sub(self, earlier: Self) -> Duration {
                Duration::from_micros(self.0.saturating_sub(earlier.0))
            }
        }
    };
}

point_in_time! {
    /// Monotonic time. All workers of one Envoy process read the same clock.
    Instant
}

point_in_time! {
    /// Time since 1970, by this machine's clock or by a Redis server's.
    UnixTime
}
