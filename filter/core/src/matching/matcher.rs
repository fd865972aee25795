//! Holds one `match` against a request.

use std::net::IpAddr;

use ipnet::IpNet;

use super::conditions::Conditions;
use super::path_matcher::PathMatcher;
use super::{Fit, Spelling, matches_any};
use crate::config::{HostPattern, Match, Source, SourceKind};
use crate::http::path::normalise;
use crate::json_scan::Pointer;
use crate::request::{Request, Value, get_handler_method};

pub struct Matcher {
    pub(super) fields: Match,
    path: PathMatcher,
    /// Sorted and disjoint.
    networks: Vec<IpNet>,
    conditions: Conditions,
    body_pointers: Vec<Pointer>,
    has_query_condition: bool,
    has_condition_with_equivalents: bool,
}

impl Matcher {
    pub fn new(fields: &Match) -> Self {
        // A name pattern is matched against the query alone.
        let sources = || fields.conditions.keys().filter(|source| source.name_prefix().is_none());
        Self {
            path: PathMatcher::new(fields),
            networks: IpNet::aggregate(&fields.client_ip.iter().map(|network| network.0).collect()),
            conditions: Conditions::new(fields),
            body_pointers: sources().filter_map(get_body_pointer).collect(),
            has_query_condition: sources()
                .any(|source| matches!(source.kind, SourceKind::Query(_))),
            has_condition_with_equivalents: sources().any(has_equivalents),
            fields: fields.clone(),
        }
    }

    /// The fields that the conditions may read from a body.
    pub fn body_pointers(&self) -> &[Pointer] {
        &self.body_pointers
    }

    pub fn reads_body(&self) -> bool {
        self.fields.reads_body()
    }

    /// Returns whether a body can change the result, by overriding the method or standing in for the query.
    pub fn reads_parameters(&self) -> bool {
        !self.fields.methods.is_empty() || self.has_query_condition
    }

    pub fn fit(&self, request: &Request, spelling: Spelling) -> Fit {
        let fields = &self.fields;
        let fits = matches_any(&fields.host, |host| match host {
            HostPattern::Exact(name) => request.host() == name,
            HostPattern::Suffix(suffix) => request.host().ends_with(suffix),
        }) && (!fields.names_a_path() || self.path.matches(request, spelling));
        let method_fit = if fits { self.match_method(request, spelling) } else { Fit::No };
        let fits = method_fit != Fit::No
            && matches_any(&fields.route, |route| route.0.as_bytes() == request.route())
            && (self.networks.is_empty() || self.matches_address(request, spelling));
        if fits { method_fit.min(self.match_conditions(request, spelling)) } else { Fit::No }
    }

    fn match_method(&self, request: &Request, spelling: Spelling) -> Fit {
        let methods = &self.fields.methods;
        let is_listed = |method: &[u8]| {
            methods.iter().any(|listed| listed.0.as_bytes().eq_ignore_ascii_case(method))
        };
        let is_handled = |method: &[u8]| is_listed(method) || is_listed(get_handler_method(method));
        // The result, unless a body that has yet to arrive changes it.
        let unless_pending =
            |fit| if request.is_method_override_pending() { Fit::Unclear } else { fit };
        match spelling {
            _ if methods.is_empty() => Fit::Yes,
            Spelling::Equivalent if is_handled(request.method()) => Fit::Yes,
            Spelling::Equivalent => match request.read_method_override() {
                Value::Missing => unless_pending(Fit::No),
                Value::One(method) if !is_handled(&method) => unless_pending(Fit::No),
                _ => Fit::Yes,
            },
            _ if !is_listed(request.method()) => Fit::No,
            Spelling::Strict => match request.read_method_override() {
                Value::Missing => unless_pending(Fit::Yes),
                Value::One(method) if is_listed(&method) => unless_pending(Fit::Yes),
                _ => Fit::No,
            },
            _ => Fit::Yes,
        }
    }

    fn matches_address(&self, request: &Request, spelling: Spelling) -> bool {
        let address = match spelling {
            Spelling::Both | Spelling::Strict => request.certain_client_ip(),
            _ => request.client_ip(),
        };
        address.is_some_and(|address| self.has_address(address))
    }

    fn match_conditions(&self, request: &Request, spelling: Spelling) -> Fit {
        let evaluate = |read_value: for<'r> fn(&Self, &'r Request, &Source) -> Value<'r>| {
            self.conditions.evaluate(request, spelling, |source| read_value(self, request, source))
        };
        let literal_fit = evaluate(Self::value);
        let is_decided = match spelling {
            Spelling::Equivalent => literal_fit == Fit::Yes,
            Spelling::Strict => literal_fit == Fit::No,
            _ => true,
        };
        if is_decided || !self.has_condition_with_equivalents {
            return literal_fit;
        }
        let equivalent_fit = evaluate(Self::read_equivalent_value);
        match spelling {
            Spelling::Equivalent => literal_fit.max(equivalent_fit),
            _ => literal_fit.min(equivalent_fit),
        }
    }

    /// A value of the request, where path parameters are those of this match's templates.
    pub fn value<'r>(&self, request: &'r Request, source: &Source) -> Value<'r> {
        match &source.kind {
            SourceKind::PathParameter(name) => {
                self.path.read_parameter(request, name, Spelling::Any)
            }
            _ => request.value(source),
        }
    }

    /// As [`Request::read_equivalent_value`], where path parameters are those of this match's templates.
    pub fn read_equivalent_value<'r>(&self, request: &'r Request, source: &Source) -> Value<'r> {
        match &source.kind {
            SourceKind::PathParameter(name) => {
                self.path.read_parameter(request, name, Spelling::Equivalent)
            }
            _ => request.read_equivalent_value(source),
        }
    }

    /// Returns the value that equivalent forms of `request` share as a part of a key. Aliases are read separately.
    pub fn read_key_value<'r>(&'r self, request: &'r Request, source: &Source) -> Value<'r> {
        match source.kind {
            SourceKind::Path => Value::One(self.path.canonicalize(request.path())),
            // An override that the origin ignores would give the client a new counter.
            SourceKind::Method => Value::One(get_handler_method(request.method()).into()),
            SourceKind::Query(_) => request.value(source),
            _ => self.read_equivalent_value(request, source),
        }
    }

    /// Returns what [`Matcher::read_key_value`] gives for a request whose `source` is `text`.
    pub fn canonicalize_key_value(&self, source: &Source, text: &str) -> Vec<u8> {
        match &source.kind {
            SourceKind::Path => self.path.canonicalize(&normalise(text.as_bytes())).into_owned(),
            SourceKind::PathParameter(name) => self.path.canonicalize_parameter(name, text).into(),
            SourceKind::Method => get_handler_method(text.as_bytes()).to_vec(),
            _ => text.into(),
        }
    }

    fn has_address(&self, address: IpAddr) -> bool {
        let reaching = self.networks.partition_point(|network| network.broadcast() < address);
        self.networks.get(reaching).is_some_and(|network| network.contains(&address))
    }
}

/// Returns the field of a body from which origins may read `source`.
pub fn get_body_pointer(source: &Source) -> Option<Pointer> {
    match &source.kind {
        SourceKind::Body(pointer) => Some(pointer.clone()),
        SourceKind::Query(name) => Some(Pointer(vec![name.clone()])),
        _ => None,
    }
}

/// Returns whether origins differ in the value that they read for `source`.
pub(super) fn has_equivalents(source: &Source) -> bool {
    use SourceKind::{Body, Method, PathParameter, Query};
    matches!(source.kind, Body(_) | Method | PathParameter(_) | Query(_))
}
