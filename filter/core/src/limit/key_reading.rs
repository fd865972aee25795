//! The subjects that one limit charges for one request. An ordinary request has one.

use std::time::Duration;

use super::rule::Rule;
use crate::config::{Source, SourceKind};
use crate::matching::{Fit, Spelling};
use crate::request::{Request, Value};

/// A count with a period up to this is not worth a second charge.
const MAX_SHORT_PERIOD: Duration = Duration::from_secs(60);

/// How a limit's key is read. The request must have room under each reading that applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyReading {
    Primary,
    /// With the values that only some origins read. See [`Request::read_alias_value`].
    Alias,
    /// With the path's own case and suffix, under which the first release counts it.
    VerbatimPath,
    /// In place of the others: the counter for a client's CORS preflights.
    Preflight,
}

impl KeyReading {
    pub const SECONDARY: [Self; 2] = [Self::Alias, Self::VerbatimPath];

    /// Returns whether this reading gives `request` another subject than the primary one, or may once its body arrives.
    pub fn is_distinct(self, rule: &Rule, request: &Request) -> bool {
        (rule.limit.key.iter())
            .any(|source| self.read_override(rule, request, source) != Value::Missing)
    }

    pub fn read_value<'a>(
        self,
        rule: &'a Rule,
        request: &'a Request,
        source: &Source,
    ) -> Value<'a> {
        match self.read_override(rule, request, source) {
            Value::Missing => rule.matcher.read_key_value(request, source),
            value => value,
        }
    }

    /// Returns the value that replaces the primary reading's, if any.
    fn read_override<'a>(self, rule: &Rule, request: &'a Request, source: &Source) -> Value<'a> {
        match (self, &source.kind) {
            (Self::Alias, _) => request.read_alias_value(source),
            (Self::VerbatimPath, SourceKind::Path | SourceKind::PathParameter(_))
                if rule
                    .tracked_plans
                    .iter()
                    .any(|plan| plan.period.length() > MAX_SHORT_PERIOD) =>
            {
                let value = rule.matcher.value(request, source);
                let is_distinct = value != rule.matcher.read_key_value(request, source)
                    && rule.matcher.fit(request, Spelling::Any) != Fit::No;
                if is_distinct { value } else { Value::Missing }
            }
            _ => Value::Missing,
        }
    }
}
