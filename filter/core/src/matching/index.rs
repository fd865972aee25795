//! Finds the few rules that could match, so that the others cost nothing.
//!
//! Each rule is filed under the one of its fields that the fewest other rules share.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::conditions::list_indexable_conditions;
use super::matcher::has_equivalents;
use super::path_matcher::visit_paths;
use super::{Fit, Matcher, Spelling};
use crate::config::{HostPattern, Match, PathTemplate, Segment, Source};
use crate::http::path_variants::fold_path_case;
use crate::json_scan::Pointer;
use crate::request::{Request, Value};

/// With this many rules or fewer, trying each is quicker than looking them up.
const FEW: usize = 4;

pub struct RuleIndex<T> {
    rules: Vec<(Matcher, T)>,
    spelling: Spelling,
    tables: Vec<(Axis, Table)>,
    unfiled: Vec<usize>,
    /// The distinct body fields of all rules.
    body_pointers: Vec<Pointer>,
    reads_parameters: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Axis {
    /// In lower case, like `Segment`.
    Path,
    Segment(usize),
    /// Spelled backwards, so that a wildcard is a prefix.
    Host,
    Route,
    /// Spelled in bits, so that a range is a prefix.
    Address,
    Value(Source),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Label {
    axis: Axis,
    text: Vec<u8>,
    is_prefix: bool,
}

#[derive(Default)]
struct Table {
    exact: HashMap<Vec<u8>, Vec<usize>>,
    prefixes: HashMap<Vec<u8>, Vec<usize>>,
    prefix_lengths: Vec<usize>,
}

type Candidates = SmallVec<[usize; 8]>;

impl<T> RuleIndex<T> {
    pub fn new<'m>(spelling: Spelling, rules: impl IntoIterator<Item = (&'m Match, T)>) -> Self {
        let rules: Vec<_> =
            rules.into_iter().map(|(fields, rule)| (Matcher::new(fields), rule)).collect();
        let choices: Vec<_> =
            rules.iter().map(|(matcher, _)| label_choices(&matcher.fields)).collect();
        let mut crowding = HashMap::<&Label, usize>::default();
        choices
            .iter()
            .flatten()
            .flatten()
            .for_each(|label| *crowding.entry(label).or_default() += 1);

        let (mut tables, mut unfiled) = (HashMap::<Axis, Table>::default(), Vec::new());
        for (position, choices) in choices.iter().enumerate() {
            match choices
                .iter()
                .min_by_key(|labels| labels.iter().filter_map(|label| crowding.get(label)).max())
            {
                Some(labels) if rules.len() > FEW => {
                    labels.iter().for_each(|label| {
                        tables.entry(label.axis.clone()).or_default().file(label, position)
                    });
                }
                _ => unfiled.push(position),
            }
        }
        let matchers = rules.iter().map(|(matcher, _)| matcher);
        let body_pointers: HashSet<_> = matchers.clone().flat_map(Matcher::body_pointers).collect();
        let body_pointers = body_pointers.into_iter().cloned().collect();
        let reads_parameters = matchers.clone().any(Matcher::reads_parameters);
        let tables = tables.into_iter().collect();
        Self { rules, spelling, tables, unfiled, body_pointers, reads_parameters }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.rules.iter().map(|(_, rule)| rule)
    }

    pub fn body_pointers(&self) -> &[Pointer] {
        &self.body_pointers
    }

    /// The rules that fit or may fit, in their order.
    pub fn fitting(&self, request: &Request) -> impl Iterator<Item = (Fit, &T)> {
        self.list_matches(request).map(|(fit, _, rule)| (fit, rule))
    }

    /// As [`RuleIndex::fitting`], with each rule's matcher.
    pub fn list_matches(&self, request: &Request) -> impl Iterator<Item = (Fit, &Matcher, &T)> {
        let candidates =
            self.candidates(request).into_iter().filter_map(|position| self.rules.get(position));
        candidates
            .map(|(matcher, rule)| (matcher.fit(request, self.spelling), matcher, rule))
            .filter(|(fit, ..)| *fit != Fit::No)
    }

    /// Returns whether a body's parameters can change the result of a rule that may fit.
    pub fn depends_on_parameters(&self, request: &Request) -> bool {
        self.reads_parameters
            && self.list_matches(request).any(|(_, matcher, _)| matcher.reads_parameters())
    }

    /// The first rule that surely fits.
    pub fn first(&self, request: &Request) -> Option<&T> {
        self.fitting(request).find_map(|(fit, rule)| (fit == Fit::Yes).then_some(rule))
    }

    fn candidates(&self, request: &Request) -> Candidates {
        let mut found = Candidates::from_slice(&self.unfiled);
        for (axis, table) in &self.tables {
            let mut look_up = |text: &[u8]| table.look_up(text, &mut found);
            match axis {
                Axis::Path | Axis::Segment(_) => {
                    visit_paths(request, self.spelling, &mut |path| {
                        let text = match axis {
                            Axis::Segment(index) => path.split('/').nth(index + 1),
                            _ => Some(path),
                        };
                        text.into_iter().for_each(|text| look_up(&fold_path_case(text)));
                        false
                    });
                }
                Axis::Host => look_up(&backwards(request.host())),
                Axis::Route => look_up(request.route()),
                Axis::Address => {
                    request.client_ip().into_iter().for_each(|address| look_up(&bits(address, 128)))
                }
                Axis::Value(source) => {
                    let is_equivalent =
                        self.spelling == Spelling::Equivalent && has_equivalents(source);
                    let equivalent = is_equivalent.then(|| request.read_equivalent_value(source));
                    for value in [request.value(source)].into_iter().chain(equivalent) {
                        match value {
                            Value::Ambiguous | Value::Unreadable | Value::Oversized => {
                                found.extend(table.exact.values().flatten().copied())
                            }
                            value => {
                                value.members().for_each(|text| table.look_up(text, &mut found))
                            }
                        }
                    }
                }
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

impl Table {
    fn file(&mut self, label: &Label, position: usize) {
        if label.is_prefix && !self.prefix_lengths.contains(&label.text.len()) {
            self.prefix_lengths.push(label.text.len());
        }
        let shelf = if label.is_prefix { &mut self.prefixes } else { &mut self.exact };
        shelf.entry(label.text.clone()).or_default().push(position);
    }

    fn look_up(&self, text: &[u8], found: &mut Candidates) {
        let by_prefix =
            self.prefix_lengths.iter().filter_map(|length| self.prefixes.get(text.get(..*length)?));
        found.extend(by_prefix.chain(self.exact.get(text)).flatten().copied());
    }
}

/// For each way to file a rule, the labels of which a matching request has at least one.
fn label_choices(fields: &Match) -> Vec<Vec<Label>> {
    let exact = |axis, text: &str| Label { axis, text: text.into(), is_prefix: false };
    let prefix = |axis, text: &[u8]| Label { axis, text: text.into(), is_prefix: true };
    let folded = |axis, text: &str, is_prefix| Label {
        axis,
        text: fold_path_case(text).into_vec(),
        is_prefix,
    };
    let literals = |template: &PathTemplate| -> Vec<Label> {
        let segments = template.0.iter().enumerate();
        segments
            .filter_map(|(place, segment)| {
                if let Segment::Literal(text) = segment {
                    Some(folded(Axis::Segment(place), text, false))
                } else {
                    None
                }
            })
            .collect()
    };
    let host = |host: &HostPattern| match host {
        HostPattern::Exact(name) => {
            Label { axis: Axis::Host, text: backwards(name), is_prefix: false }
        }
        HostPattern::Suffix(suffix) => prefix(Axis::Host, &backwards(suffix)),
    };
    let mut choices: Vec<Vec<Label>> = vec![
        fields.path.iter().map(|path| folded(Axis::Path, &path.0, false)).collect(),
        fields.path_prefix.iter().map(|path| folded(Axis::Path, &path.0, true)).collect(),
        fields.host.iter().map(host).collect(),
        fields.path_regex.iter().map(|regex| folded(Axis::Path, &regex.prefix, true)).collect(),
        fields.route.iter().map(|route| exact(Axis::Route, &route.0)).collect(),
        fields
            .client_ip
            .iter()
            .map(|range| prefix(Axis::Address, &bits(range.0.addr(), range.0.prefix_len())))
            .collect(),
    ];
    match &*fields.path_template {
        [only] => choices.extend(literals(only).into_iter().map(|label| vec![label])),
        several => choices
            .extend(several.iter().map(|template| literals(template).pop()).collect::<Option<_>>()),
    }
    for (source, values) in list_indexable_conditions(fields) {
        choices.push(values.map(|value| exact(Axis::Value(source.clone()), value)).collect());
    }
    choices.retain(|labels| !labels.is_empty());
    choices
}

fn backwards(host: &str) -> Vec<u8> {
    host.bytes().rev().collect()
}

/// The address's family, then its first `length` bits.
fn bits(address: IpAddr, length: u8) -> Vec<u8> {
    let (width, number) = match address {
        IpAddr::V4(address) => (32, u128::from(address.to_bits())),
        IpAddr::V6(address) => (128, address.to_bits()),
    };
    let bits = (0..width).rev().take(length.into()).map(|bit| (number >> bit) as u8 & 1);
    [width].into_iter().chain(bits).collect()
}
