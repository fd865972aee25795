//! An override as operators write it, which is also how it is stored.

use std::fmt;
use std::str::FromStr;

use crate::config::Count;
use crate::limit::Temporary;

/// `shadow`, `off`, `200/s`, `200/s burst 400`, `unlimited` or `max 50`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting(pub Temporary);

impl FromStr for Setting {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let count = |text: &str| text.trim().parse::<Count>();
        let (rate, burst) = text.split_once("burst").map_or((text, None), |(a, b)| (a, Some(b)));
        Ok(Self(match (text, text.strip_prefix("max")) {
            ("shadow", _) => Temporary::Shadow,
            ("off", _) => Temporary::Off,
            (_, Some(max)) => {
                Temporary::Amounts { rate: None, burst: None, max: Some(count(max)?) }
            }
            _ if text.contains('/') || text == "unlimited" => Temporary::Amounts {
                rate: Some(rate.trim().parse()?),
                burst: burst.map(count).transpose()?,
                max: None,
            },
            _ => return Err("expected shadow, off, clear, `200/s`, `200/s burst 400` or `max 50`"),
        }))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Temporary::Shadow => formatter.write_str("shadow"),
            Temporary::Off => formatter.write_str("off"),
            Temporary::Amounts { rate, burst, max } => {
                rate.map_or(Ok(()), |rate| write!(formatter, "{rate}"))?;
                burst.map_or(Ok(()), |burst| write!(formatter, " burst {}", burst.0))?;
                max.map_or(Ok(()), |max| write!(formatter, "max {}", max.0))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test;

    #[test]
    fn a_setting_is_stored_in_one_spelling_that_reads_back() {
        for (written, stored) in [
            ("shadow", "shadow"),
            ("100 / min", "100/m"),
            ("5/10m  burst 1_000", "5/10m burst 1000"),
            ("unlimited", "unlimited"),
            ("max 50", "max 50"),
        ] {
            let setting: Setting = written.parse().unwrap();
            assert_eq!(setting.to_string(), stored);
            assert_eq!(stored.parse(), Ok(setting));
        }
        for wrong in ["", "enforce", "50", "max", "max 0", "5/s burst", "burst 5", "5/s 9"] {
            assert!(wrong.parse::<Setting>().is_err(), "{wrong}");
        }
    }
}
