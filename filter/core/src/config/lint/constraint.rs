//! A `match` as sets of values, which can be compared with each other.
//!
//! Every comparison is conservative: it says "subset" or "disjoint" only when that is certain.

use std::borrow::Cow;
use std::net::IpAddr;

use regex_lite::Regex;

use super::regexes::is_literal;
use crate::config::{
    Condition, HostPattern, Match, PathRegex, PathTemplate, Segment, Source, SourceKind, Text,
};

/// Bounds the time for one comparison. Further patterns in a list are not compared.
const MAX_COMPARED_PATTERNS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dimension<'m> {
    /// Reversed, so that a wildcard is a prefix.
    Host,
    Path,
    Method,
    Route,
    /// As binary digits, so that a range is a prefix.
    Address,
    Value(&'m Source),
    /// A path parameter, by its segment index in each template.
    Parameter(Vec<Option<usize>>),
}

/// A set of values, all of which begin with `start`.
#[derive(Clone, Debug)]
pub struct Term<'m> {
    pub start: String,
    kind: TermKind<'m>,
}

#[derive(Clone, Debug)]
enum TermKind<'m> {
    Exact,
    Prefix,
    Suffix(&'m str),
    Template(&'m [Segment]),
    Regex(&'m Regex),
    /// Unlike the empty prefix, it includes the empty value.
    Present,
    Absent,
}

/// One field of a `match`: the value in `dimension` must be in one of `terms`.
#[derive(Debug)]
pub struct Constraint<'m> {
    pub field: Cow<'m, str>,
    pub dimension: Dimension<'m>,
    /// Exact values, then prefixes, each sorted; then the other kinds.
    pub terms: Vec<Term<'m>>,
    exact_count: usize,
    prefix_count: usize,
}

impl<'m> Term<'m> {
    fn new(kind: TermKind<'m>, start: impl Into<String>) -> Self {
        Self { start: start.into(), kind }
    }

    pub fn new_exact(text: impl Into<String>) -> Self {
        Self::new(TermKind::Exact, text)
    }

    /// Returns a text that equal patterns share, and that no `start` equals.
    pub fn format_pattern(&self) -> Option<String> {
        match self.kind {
            TermKind::Suffix(suffix) => Some(format!("\0{suffix}")),
            TermKind::Regex(regex) => Some(format!("\0{}", regex.as_str())),
            TermKind::Template(segments) => Some(String::from_iter(
                segments.iter().flat_map(|segment| ["\0", get_literal(segment).unwrap_or("*")]),
            )),
            _ => None,
        }
    }

    fn includes(&self, other: &Self) -> bool {
        use TermKind::{Absent, Exact, Prefix, Present, Regex, Suffix, Template};
        match (&self.kind, &other.kind) {
            (Absent, Absent) => true,
            (Absent, _) | (_, Absent) => false,
            (Present, _) => true,
            (_, Present) => false,
            (Prefix, _) => other.start.starts_with(&self.start),
            (Exact, Exact) => self.start == other.start,
            (Suffix(suffix), Exact) => other.start.ends_with(suffix),
            (Suffix(suffix), Suffix(longer)) => longer.ends_with(suffix),
            (Regex(regex), Exact) => {
                other.start.starts_with(&self.start) && regex.is_match(&other.start)
            }
            (Regex(regex), Regex(same)) => regex.as_str() == same.as_str(),
            (Template(segments), Template(narrower)) => includes_segments(segments, narrower),
            (Template(segments), Exact | Prefix) => {
                let texts = other.start.split('/').skip(1);
                let mut narrower =
                    Vec::from_iter(texts.map(|text| Segment::Literal(text.to_owned())));
                if let (Prefix, Some(last)) = (&other.kind, narrower.last_mut()) {
                    *last = Segment::Rest(String::new());
                }
                includes_segments(segments, &narrower)
            }
            _ => false,
        }
    }

    fn is_disjoint(&self, other: &Self) -> bool {
        use TermKind::{Absent, Exact, Template};
        match (&self.kind, &other.kind) {
            (Absent, Absent) => false,
            (Absent, _) | (_, Absent) => true,
            (Exact, _) => !other.includes(self),
            (_, Exact) => !self.includes(other),
            (Template(one), Template(another)) => are_segments_disjoint(one, another),
            _ => !self.start.starts_with(&other.start) && !other.start.starts_with(&self.start),
        }
    }
}

fn get_literal(segment: &Segment) -> Option<&str> {
    if let Segment::Literal(text) = segment { Some(text) } else { None }
}

fn includes_segments(wider: &[Segment], narrower: &[Segment]) -> bool {
    for pair in wider.iter().zip(narrower) {
        match pair {
            (Segment::Rest(_), _) => return true,
            (Segment::One(_), Segment::One(_)) => {}
            (Segment::One(_), Segment::Literal(text)) if !text.is_empty() => {}
            (Segment::Literal(text), Segment::Literal(same)) if text == same => {}
            _ => return false,
        }
    }
    wider.len() == narrower.len()
}

fn are_segments_disjoint(one: &[Segment], another: &[Segment]) -> bool {
    for pair in one.iter().zip(another) {
        match pair {
            (Segment::Rest(_), _) | (_, Segment::Rest(_)) => return false,
            (Segment::Literal(text), Segment::Literal(other)) if text != other => return true,
            _ => {}
        }
    }
    one.len() != another.len()
}

impl<'m> Constraint<'m> {
    pub fn new(field: Cow<'m, str>, dimension: Dimension<'m>, mut terms: Vec<Term<'m>>) -> Self {
        let get_rank = |term: &Term| match term.kind {
            TermKind::Exact => 0,
            TermKind::Prefix => 1,
            _ => 2,
        };
        terms.sort_unstable_by(|one, other| {
            (get_rank(one), &one.start).cmp(&(get_rank(other), &other.start))
        });
        // Without nested prefixes, only a value's predecessor in sorted order can be its prefix.
        terms.dedup_by(|later, earlier| {
            get_rank(earlier) == 1 && get_rank(later) == 1 && earlier.includes(later)
        });
        let count = |rank| terms.iter().filter(|term| get_rank(term) == rank).count();
        Self { field, dimension, exact_count: count(0), prefix_count: count(1), terms }
    }

    pub fn includes(&self, term: &Term) -> bool {
        let (exact, rest) = self.terms.split_at_checked(self.exact_count).unwrap_or_default();
        let (prefixes, patterns) = rest.split_at_checked(self.prefix_count).unwrap_or_default();
        let predecessors = [exact, prefixes].into_iter().filter_map(|sorted| {
            sorted.get(sorted.partition_point(|own| own.start <= term.start).checked_sub(1)?)
        });
        predecessors
            .chain(patterns.iter().take(MAX_COMPARED_PATTERNS))
            .any(|own| own.includes(term))
    }

    /// Whether no value satisfies both.
    pub fn is_disjoint(&self, other: &Self) -> bool {
        let (shorter, longer) =
            if self.terms.len() < other.terms.len() { (self, other) } else { (other, self) };
        self.dimension == other.dimension
            && shorter.terms.len() <= MAX_COMPARED_PATTERNS
            && shorter
                .terms
                .iter()
                .all(|term| longer.terms.iter().all(|other| term.is_disjoint(other)))
    }

    /// Whether every request satisfies it.
    fn is_trivial(&self) -> bool {
        let includes_prefix = |start: &str| self.includes(&Term::new(TermKind::Prefix, start));
        match self.dimension {
            Dimension::Path => includes_prefix("/"),
            Dimension::Host | Dimension::Method => includes_prefix(""),
            Dimension::Address => includes_prefix("4") && includes_prefix("6"),
            Dimension::Route | Dimension::Value(_) | Dimension::Parameter(_) => false,
        }
    }
}

/// Returns the constraints of `fields` that some request fails.
pub fn list_constraints(fields: &Match) -> Vec<Constraint<'_>> {
    let translate_host = |host: &HostPattern| match host {
        HostPattern::Exact(name) => Term::new_exact(reverse_text(name)),
        HostPattern::Suffix(suffix) => Term::new(TermKind::Prefix, reverse_text(suffix)),
    };
    let new_prefix = |text: &str| Term::new(TermKind::Prefix, text);
    let ranges = fields
        .client_ip
        .iter()
        .map(|range| new_prefix(&format_bits(range.0.addr(), range.0.prefix_len())));
    let lists: [(_, _, Vec<Term>); 8] = [
        ("host", Dimension::Host, fields.host.iter().map(translate_host).collect()),
        (
            "path",
            Dimension::Path,
            fields.path.iter().map(|path| Term::new_exact(&path.0)).collect(),
        ),
        (
            "path_prefix",
            Dimension::Path,
            fields.path_prefix.iter().map(|path| new_prefix(&path.0)).collect(),
        ),
        (
            "path_template",
            Dimension::Path,
            fields.path_template.iter().map(translate_template).collect(),
        ),
        (
            "path_regex",
            Dimension::Path,
            fields.path_regex.iter().map(translate_path_regex).collect(),
        ),
        (
            "methods",
            Dimension::Method,
            fields.methods.iter().map(|method| Term::new_exact(&method.0)).collect(),
        ),
        (
            "route",
            Dimension::Route,
            fields.route.iter().map(|route| Term::new_exact(&route.0)).collect(),
        ),
        ("client_ip", Dimension::Address, ranges.collect()),
    ];
    let lists = lists
        .into_iter()
        .map(|(field, dimension, terms)| Constraint::new(field.into(), dimension, terms));
    let conditions = fields
        .conditions
        .iter()
        .map(|(source, condition)| translate_condition(fields, source, condition));
    lists
        .chain(conditions)
        .filter(|constraint| !constraint.terms.is_empty() && !constraint.is_trivial())
        .collect()
}

fn translate_condition<'m>(
    fields: &Match,
    source: &'m Source,
    condition: &'m Condition,
) -> Constraint<'m> {
    let is_exact = matches!(condition, Condition::Plain(_) | Condition::Equals(_));
    let dimension = match &source.kind {
        SourceKind::PathParameter(name) => {
            let find_index = |template: &PathTemplate| {
                template.0.iter().position(|segment| segment.parameter() == Some(name))
            };
            Dimension::Parameter(fields.path_template.iter().map(find_index).collect())
        }
        SourceKind::Host if is_exact => Dimension::Host,
        SourceKind::Method if is_exact => Dimension::Method,
        SourceKind::Path => Dimension::Path,
        SourceKind::Route => Dimension::Route,
        _ => Dimension::Value(source),
    };
    let translate_text = |text: &Text| match dimension {
        Dimension::Host => Term::new_exact(reverse_text(&text.0.to_ascii_lowercase())),
        Dimension::Method => Term::new_exact(text.0.to_ascii_uppercase()),
        _ => Term::new_exact(&text.0),
    };
    let terms = match condition {
        Condition::Plain(texts) | Condition::Equals(texts) => {
            texts.iter().map(translate_text).collect()
        }
        Condition::Prefix(texts) => {
            texts.iter().map(|text| Term::new(TermKind::Prefix, &text.0)).collect()
        }
        Condition::Suffix(texts) => {
            texts.iter().map(|text| Term::new(TermKind::Suffix(&text.0), "")).collect()
        }
        Condition::Regex(regexes) => {
            regexes.iter().map(|regex| translate_regex(&regex.whole, "")).collect()
        }
        Condition::Present(true) => vec![Term::new(TermKind::Present, "")],
        Condition::Present(false) => vec![Term::new(TermKind::Absent, "")],
    };
    Constraint::new(format!("where {source}").into(), dimension, terms)
}

fn translate_template(template: &PathTemplate) -> Term<'_> {
    let literals = Vec::from_iter(template.0.iter().map_while(get_literal));
    let start = String::from_iter(literals.iter().flat_map(|literal| ["/", literal]));
    match template.0.get(literals.len()) {
        None => Term::new_exact(start),
        Some(Segment::Rest(_)) => Term::new(TermKind::Prefix, start + "/"),
        Some(_) => Term::new(TermKind::Template(&template.0), start + "/"),
    }
}

fn translate_path_regex(regex: &PathRegex) -> Term<'_> {
    translate_regex(&regex.whole, &regex.prefix)
}

/// `whole` is anchored, and every match starts with `start`.
fn translate_regex<'m>(whole: &'m Regex, start: &str) -> Term<'m> {
    let pattern = whole.as_str().strip_prefix("^(?:").and_then(|rest| rest.strip_suffix(")$"));
    let pattern = pattern.unwrap_or_default().trim_start_matches('^').trim_end_matches('$');
    let prefix = [".*", "(.*)"].into_iter().find_map(|tail| pattern.strip_suffix(tail));
    match prefix.or((pattern == ".+").then_some("")) {
        Some(prefix) if is_literal(prefix) => Term::new(TermKind::Prefix, prefix),
        None if is_literal(pattern) => Term::new_exact(pattern),
        _ => Term::new(TermKind::Regex(whole), start),
    }
}

fn reverse_text(text: &str) -> String {
    text.chars().rev().collect()
}

/// Returns the IP version, then the first `bit_count` bits of `address`.
fn format_bits(address: IpAddr, bit_count: u8) -> String {
    let mut digits = match address {
        IpAddr::V4(address) => format!("4{:032b}", address.to_bits()),
        IpAddr::V6(address) => format!("6{:0128b}", address.to_bits()),
    };
    digits.truncate(usize::from(bit_count) + 1);
    digits
}
