//! Rules that no request can reach.

use super::constraint::{Constraint, Dimension, Term, list_constraints};
use super::coverage::CoverageIndex;
use super::raw::to_result;
use crate::config::cache::CacheRule;
use crate::config::{Condition, Config, Invalid, Limit, Match, Mode, SourceKind};

pub fn lint_reachability(config: &Config) -> Result<(), Invalid> {
    let exemptions = index_matches("exempt", &config.exempt);
    let mut earlier_rules = CoverageIndex::default();
    Invalid::merge([
        Invalid::each("exempt", &config.exempt, |fields| list_satisfiable(fields).map(drop)),
        Invalid::each("limits", &config.limits, |limit| lint_limit(limit, &exemptions)),
        Invalid::each("rules", &config.cache.rules, |rule| {
            lint_cache_rule(rule, &mut earlier_rules)
        })
        .map_err(|error| error.at("cache")),
    ])
}

fn index_matches<'m>(field: &str, matches: &'m [Match]) -> CoverageIndex<'m> {
    let mut index = CoverageIndex::default();
    for (item_index, fields) in
        matches.iter().enumerate().filter(|(_, fields)| !fields.matches_everything())
    {
        index.insert(format!("{field}[{item_index}]"), list_constraints(fields));
    }
    index
}

/// Returns the constraints of `fields`, unless they contradict each other.
fn list_satisfiable(fields: &Match) -> Result<Vec<Constraint<'_>>, Invalid> {
    let constraints = list_constraints(fields);
    // `where` has one constraint for each source, so only the other dimensions can repeat.
    let repeatable = Vec::from_iter(
        constraints
            .iter()
            .filter(|constraint| !matches!(constraint.dimension, Dimension::Value(_))),
    );
    for (index, one) in repeatable.iter().enumerate() {
        if let Some(other) = repeatable.iter().skip(index + 1).find(|other| one.is_disjoint(other))
        {
            return Err(Invalid::new(format!(
                "no request matches both `{}` and `{}`, and every field must match; for alternatives, write one list in one field",
                one.field, other.field
            )));
        }
    }
    to_result(find_absence_conflict(fields)).map(|()| constraints)
}

fn find_absence_conflict(fields: &Match) -> Option<String> {
    let is_absent = |condition: &Condition| matches!(condition, Condition::Present(false));
    let mut absent = fields.conditions.iter().filter(|(_, condition)| is_absent(condition));
    absent.find_map(|(source, _)| {
        if matches!(source.kind, SourceKind::Host | SourceKind::Method | SourceKind::Path) {
            return Some(format!("every request has a {source}; remove {{present: false}}"));
        }
        let prefix = source.name_prefix().and(source.as_str().strip_suffix('*'))?;
        let mut required = fields.conditions.iter().filter(|(_, condition)| !is_absent(condition));
        let (other, _) = required.find(|(other, _)| other.as_str().starts_with(prefix))?;
        Some(format!("no request has {other} and lacks {source}; remove one of the two"))
    })
}

fn lint_limit<'m>(limit: &'m Limit, exemptions: &CoverageIndex<'m>) -> Result<(), Invalid> {
    let constraints = list_satisfiable(&limit.matches).map_err(|error| error.at("match"));
    let mut earlier_rules = index_matches("except", &limit.except);
    let lint_scope = |constraints: &[Constraint<'m>], earlier_rules: &mut CoverageIndex<'m>| {
        if limit.mode == Mode::Off {
            return Ok(());
        }
        if let Some(cover) = earlier_rules.find_cover(constraints.iter()) {
            let message = format!(
                "{cover} covers all of `match`, so the limit never applies; narrow it, or write `mode: off`"
            );
            return Err(Invalid::new(message).at("except"));
        }
        if let Some(cover) = exemptions.find_cover(constraints.iter()) {
            let message = format!(
                "{cover} covers all of `match`, so the limit never applies; move that exemption to the other limits' `except`"
            );
            return Err(Invalid::new(message).at("match"));
        }
        Invalid::each("overrides", limit.overrides.iter().enumerate(), |(index, plan)| {
            lint_override(index, &plan.matches, constraints, earlier_rules)
        })
    };
    Invalid::merge([
        Invalid::each("except", &limit.except, |fields| list_satisfiable(fields).map(drop)),
        constraints.and_then(|constraints| lint_scope(&constraints, &mut earlier_rules)),
    ])
}

/// `scope` is the limit's own `match`.
fn lint_override<'m>(
    index: usize,
    fields: &'m Match,
    scope: &[Constraint<'m>],
    earlier_rules: &mut CoverageIndex<'m>,
) -> Result<(), Invalid> {
    if fields.matches_everything() {
        return Ok(());
    }
    let constraints = list_satisfiable(fields).map_err(|error| error.at("match"))?;
    if let Some(outside) =
        constraints.iter().find(|own| scope.iter().any(|outer| is_out_of_scope(own, outer)))
    {
        let message = format!(
            "`{}` is outside the limit's own `match`, so this override never applies; widen that `match`, or write another limit",
            outside.field
        );
        return Err(Invalid::new(message).at("match"));
    }
    let cover = earlier_rules.find_cover(constraints.iter().chain(scope));
    earlier_rules.insert(format!("overrides[{index}]"), constraints);
    to_result(cover.map(|cover| {
        format!("never applies, because {cover} already matches all its requests; put the narrower one first, or remove it")
    }))
}

/// A limit also matches equivalent paths and methods, and a list claim or a name pattern has several values.
fn is_out_of_scope(own: &Constraint, outer: &Constraint) -> bool {
    let are_unrelated = |one: &Term, other: &Term| {
        let [one, other] = [one, other].map(|term| term.start.trim_end_matches('/').bytes());
        one.zip(other).any(|(byte, other_byte)| !byte.eq_ignore_ascii_case(&other_byte))
    };
    own.is_disjoint(outer)
        && match &own.dimension {
            Dimension::Path => own
                .terms
                .iter()
                .all(|term| outer.terms.iter().all(|other| are_unrelated(term, other))),
            Dimension::Method => {
                !(own.includes(&Term::new_exact("HEAD")) && outer.includes(&Term::new_exact("GET")))
            }
            Dimension::Value(source) => {
                source.name_prefix().is_none()
                    && !matches!(source.kind, SourceKind::Jwt(_) | SourceKind::Metadata(..))
            }
            Dimension::Host | Dimension::Route | Dimension::Address | Dimension::Parameter(_) => {
                true
            }
        }
}

fn lint_cache_rule<'m>(
    rule: &'m CacheRule,
    earlier_rules: &mut CoverageIndex<'m>,
) -> Result<(), Invalid> {
    let mut constraints = list_satisfiable(&rule.matches).map_err(|error| error.at("match"))?;
    // Only a response to GET is stored, so the other methods do not tell rules apart.
    let mut methods =
        constraints.extract_if(.., |constraint| constraint.dimension == Dimension::Method);
    let lacks_get = methods.any(|methods| !methods.includes(&Term::new_exact("GET")));
    drop(methods);
    if lacks_get {
        let message = "only responses to GET are stored, so this rule caches nothing; write `methods: [GET, HEAD]`, \
                       or leave the field out. Writes invalidate without a rule of their own";
        return Invalid::unless(rule.mode == Mode::Off, "methods", message)
            .map_err(|error| error.at("match"));
    }
    let cover = earlier_rules.find_cover(constraints.iter());
    earlier_rules.insert(format!("`{}`", rule.name), constraints);
    to_result(cover.map(|cover| {
        format!(
            "never applies, because the first rule that matches wins, and {cover} already matches all its requests; \
             move `{}` above that, or remove it",
            rule.name
        )
    }))
}
