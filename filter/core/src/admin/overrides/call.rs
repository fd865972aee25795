//! The `override` call.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Setting;
use crate::admin::problem::{Kind, Problem};
use crate::admin::{Admin, Outcome, body, seconds};
use crate::config::{Name, Span};
use crate::limit::Temporary;

const EVERY_LIMIT: &str = "*";
const LIVES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(31 * 86_400);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    limit: String,
    to: String,
    #[serde(rename = "for")]
    life: Option<Span>,
    #[serde(default)]
    this_gateway: bool,
}

impl Body {
    /// `None` clears.
    fn change(&self) -> Result<Option<(Setting, Duration)>, Problem> {
        let invalid = |reason| Err(Kind::Invalid.because(reason));
        let setting: Setting = match (self.to.trim(), self.life) {
            ("clear", None) => return Ok(None),
            ("clear", Some(_)) => return invalid("for: expected none with `clear`"),
            (to, _) => to.parse().map_err(|why| Kind::Invalid.because(format!("to: {why}")))?,
        };
        match self.life.filter(|life| LIVES.contains(&life.0)) {
            None => invalid("for: expected how long the override lasts, from 1s to 31d"),
            Some(_)
                if self.limit == EVERY_LIMIT && matches!(setting.0, Temporary::Amounts { .. }) =>
            {
                invalid("to: expected shadow, off or clear for all limits at once")
            }
            Some(life) => Ok(Some((setting, life.0))),
        }
    }
}

impl Admin {
    pub(in crate::admin) async fn change_overrides(&self, caller: &Name, body: &[u8]) -> Outcome {
        let body: Body = body::parse(body)?;
        let change = body.change()?;
        let mut limits = vec![body.limit.as_str()];
        if body.limit == EVERY_LIMIT {
            limits = self.config.limits.iter().map(|limit| limit.name.0.as_str()).collect();
        } else {
            let temporary = change.map_or(Temporary::Off, |(setting, _)| setting.0);
            self.limiter.check_override(&body.limit, temporary)?;
        }
        self.overrides.set(&limits, change, body.this_gateway).await?;
        self.overrides.apply(&self.limiter);
        self.limiter.retain_for_override(&body.limit);
        let what = change.map_or("clear".to_owned(), |(setting, life)| {
            format!("{setting} for {}", humantime::format_duration(life))
        });
        let place = if body.this_gateway { " on this gateway" } else { "" };
        log::info!("Admin call by {caller}: override {} {what}{place}", body.limit);
        Ok(json!({"overrides": self.list_overrides()}))
    }

    pub(in crate::admin) fn list_overrides(&self) -> Value {
        let describe = |(limit, in_force): (String, super::InForce)| {
            json!({
                "limit": limit,
                "to": in_force.setting.to_string(),
                "on": if in_force.is_fleet_wide { "fleet" } else { "gateway" },
                "seconds_left": seconds(in_force.until - self.runtime.now()),
            })
        };
        self.overrides.in_force().into_iter().map(describe).collect()
    }
}
