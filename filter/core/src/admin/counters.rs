//! `usage`, `reset` and `grant`: the calls on one subject's count under one limit.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{self, Word};
use super::problem::{Kind, Problem};
use super::{Admin, Outcome, seconds};
use crate::config::admin::Call;
use crate::config::{Count, List, Name};
use crate::limit::{SubjectName, Usage};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    limit: String,
    key: Option<List<Word>>,
    subject: Option<String>,
    client_ip: Option<IpAddr>,
    /// An index into the limit's `overrides`.
    plan: Option<usize>,
    amount: Option<Count>,
}

impl Body {
    fn subject(&self) -> Result<SubjectName, Problem> {
        match (&self.key, &self.subject, self.client_ip) {
            (key, None, None) => {
                let values = key.iter().flatten().map(|value| value.0.clone());
                Ok(SubjectName::Values(values.collect()))
            }
            (None, Some(id), None) => (id.parse().map(SubjectName::Id))
                .map_err(|why| Kind::Invalid.because(format_args!("subject: {why}"))),
            (None, None, Some(address)) => Ok(SubjectName::ClientIp(address)),
            _ => Err(Kind::Invalid.because("expected only one of key, subject and client_ip")),
        }
    }
}

impl Admin {
    pub(super) async fn operate_counter(&self, call: Call, caller: &Name, body: &[u8]) -> Outcome {
        let body: Body = body::parse(body)?;
        if body.amount.is_some() != (call == Call::Grant) {
            return Err(Kind::Invalid.because("amount: expected in grant, and only there"));
        }
        let mut counter = self.limiter.counter(&body.limit, &body.subject()?, body.plan)?;
        let (limit, subject) = (&body.limit, counter.subject().to_string());
        let before = self.limiter.usage(&mut counter).await?;
        if call == Call::Usage {
            return Ok(json!({"limit": limit, "subject": subject, "usage": describe(&before)}));
        }
        match body.amount {
            Some(amount) => self.limiter.grant(&counter, amount.0).await?,
            None => self.limiter.reset(&counter).await?,
        }
        let amount = body.amount.map_or_else(String::new, |amount| format!(" of {}", amount.0));
        log::info!("Admin call by {caller}: {}{amount} for {subject} in {limit}", call.name());
        // The change is made. To fail now would invite a second grant.
        let after = self.limiter.usage(&mut counter).await.ok();
        Ok(json!({
            "limit": limit,
            "subject": subject,
            "before": describe(&before),
            "usage": after.as_ref().map(describe),
        }))
    }
}

fn describe(usage: &Usage) -> Value {
    json!({
        "plan": usage.override_index,
        "rate": usage.rate,
        "capacity": usage.capacity,
        "used": usage.used,
        "remaining": usage.capacity.saturating_add_signed(usage.used.saturating_neg()),
        "full_in_seconds": seconds(usage.until_full),
        "retry_after_seconds": usage.wait.map(seconds),
    })
}
