//! Matches the path fields of a `match`, and reads the values that they define.

use std::borrow::Cow;
use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};
use percent_encoding::percent_decode_str;
use regex_lite::{Regex, RegexBuilder};

use super::{Spelling, matches_any};
use crate::config::{Match, PathRegex, PathTemplate, Segment};
use crate::http::path_variants::{
    canonicalize_path, fold_path_case, remove_format_suffix, visit_variants,
};
use crate::request::{Request, Value};

pub struct PathMatcher {
    paths: HashSet<String>,
    /// Each of `paths`, by its lower-case form.
    paths_by_folded: HashMap<Vec<u8>, String>,
    prefixes: Vec<String>,
    /// Each of `prefixes` in lower case.
    folded_prefixes: Vec<Vec<u8>>,
    templates: Vec<PathTemplate>,
    regexes: Vec<PathPattern>,
}

struct PathPattern {
    exact: Regex,
    /// Text that every match starts with.
    prefix: String,
    /// Whether the pattern can name an upper-case letter.
    has_upper_case: bool,
    /// Compiled on first use, since only limits need it.
    case_insensitive: OnceCell<Option<Regex>>,
}

/// Calls `visit` with each form of the request's path that `spelling` covers, until it returns true.
pub fn visit_paths(
    request: &Request,
    spelling: Spelling,
    visit: &mut dyn FnMut(&str) -> bool,
) -> bool {
    let normal = request.path();
    let has_raw = request.raw_path() != normal.as_bytes();
    let raw = has_raw.then(|| String::from_utf8_lossy(request.raw_path()));
    if spelling == Spelling::Equivalent {
        let can_be_asset = normal.contains('.')
            && matches!(request.method(), b"GET" | b"HEAD")
            && request.read_method_override() == Value::Missing;
        let mut paths = [normal].into_iter().chain(raw.as_deref());
        return paths.any(|path| visit_variants(path, can_be_asset, visit));
    }
    let trimmed =
        normal.strip_suffix('/').filter(|path| spelling == Spelling::Any && !path.is_empty());
    [normal].into_iter().chain(trimmed).chain(raw.as_deref()).any(visit)
}

impl PathMatcher {
    pub fn new(fields: &Match) -> Self {
        let paths = fields.path.iter().map(|path| path.0.clone());
        Self {
            paths: paths.clone().collect(),
            paths_by_folded: paths.map(|path| (fold_path_case(&path).into_vec(), path)).collect(),
            prefixes: fields.path_prefix.iter().map(|prefix| prefix.0.clone()).collect(),
            folded_prefixes: (fields.path_prefix.iter())
                .map(|prefix| fold_path_case(&prefix.0).into_vec())
                .collect(),
            templates: fields.path_template.to_vec(),
            regexes: fields.path_regex.iter().map(PathPattern::new).collect(),
        }
    }

    pub fn matches(&self, request: &Request, spelling: Spelling) -> bool {
        match spelling {
            Spelling::Both | Spelling::Strict => {
                !visit_paths(request, spelling, &mut |path| !self.matches_path(path, false))
            }
            _ => visit_paths(request, spelling, &mut |path| {
                self.matches_path(path, spelling == Spelling::Equivalent)
            }),
        }
    }

    fn matches_path(&self, path: &str, ignores_case: bool) -> bool {
        (self.paths.is_empty() || self.find_path(path, ignores_case).is_some())
            && self.matches_prefix(path, ignores_case)
            && matches_any(&self.templates, |template| {
                match_template(template, path, ignores_case, &mut |_, _| {})
            })
            && matches_any(&self.regexes, |regex| regex.matches(path, ignores_case))
    }

    fn matches_prefix(&self, path: &str, ignores_case: bool) -> bool {
        matches_any(&self.prefixes, |prefix| path.starts_with(prefix))
            || ignores_case && {
                let folded = fold_path_case(path);
                self.folded_prefixes.iter().any(|prefix| folded.starts_with(prefix))
            }
    }

    fn find_path(&self, path: &str, ignores_case: bool) -> Option<&String> {
        let find_folded = || self.paths_by_folded.get(fold_path_case(path).as_slice());
        self.paths.get(path).or_else(|| ignores_case.then(find_folded)?)
    }

    /// Returns the decoded text of the template parameter `name`.
    pub fn read_parameter(
        &self,
        request: &Request,
        name: &str,
        spelling: Spelling,
    ) -> Value<'static> {
        let (is_equivalent, mut value) = (spelling == Spelling::Equivalent, Value::Missing);
        let mut visit = |path: &str| {
            self.templates.iter().any(|template| {
                let mut parameter = Vec::new();
                let is_match =
                    match_template(template, path, is_equivalent, &mut |segment, text| {
                        if segment.parameter() == Some(name) {
                            parameter = percent_decode_str(text).collect();
                        }
                    });
                if is_match {
                    value = Value::One(parameter.into());
                }
                is_match
            })
        };
        visit_paths(request, spelling, &mut visit);
        value
    }

    /// Returns the one form that the normalised `path` shares with its variants, in the rule's own case.
    pub fn canonicalize<'p>(&'p self, path: &'p str) -> Cow<'p, [u8]> {
        let mut canonical: Option<Cow<[u8]>> = self.paths.get(path).map(|_| path.as_bytes().into());
        if canonical.is_none() && self.paths.len() + self.templates.len() > 0 {
            visit_variants(path, false, &mut |variant| {
                canonical = match self.find_path(variant, true) {
                    Some(configured) => Some(configured.as_bytes().into()),
                    None => {
                        self.templates.iter().find_map(|template| fill_template(template, variant))
                    }
                };
                canonical.is_some()
            });
        }
        canonical.unwrap_or_else(|| {
            let folded = canonicalize_path(path);
            let recased = self.prefixes.iter().zip(&self.folded_prefixes).find_map(
                |(prefix, folded_prefix)| {
                    let rest = folded.strip_prefix(folded_prefix.as_slice())?;
                    (*folded_prefix != *prefix.as_bytes())
                        .then(|| [prefix.as_bytes(), rest].concat())
                },
            );
            recased.map_or(folded, Cow::Owned)
        })
    }

    /// Removes the format suffix from `text` if `name` is a template's final parameter.
    pub fn canonicalize_parameter<'t>(&self, name: &str, text: &'t str) -> &'t str {
        let mut final_segments = self.templates.iter().filter_map(|template| template.0.last());
        let is_final = final_segments.any(|segment| segment.parameter() == Some(name));
        if is_final { remove_format_suffix(text) } else { text }
    }
}

impl PathPattern {
    fn new(regex: &PathRegex) -> Self {
        let pattern = regex.whole.as_str();
        Self {
            exact: regex.whole.clone(),
            prefix: regex.prefix.clone(),
            has_upper_case: contains_upper_case(pattern)
                || [r"\x", r"\u", "upper:"].iter().any(|syntax| pattern.contains(syntax)),
            case_insensitive: OnceCell::new(),
        }
    }

    fn matches(&self, path: &str, ignores_case: bool) -> bool {
        let start = path.get(..self.prefix.len());
        if !start.is_some_and(|start| start.eq_ignore_ascii_case(&self.prefix)) {
            return false;
        }
        let compile = || RegexBuilder::new(self.exact.as_str()).case_insensitive(true).build().ok();
        // A negated class matches less without case, so the exact form is tried too.
        self.exact.is_match(path)
            || ignores_case
                && (self.has_upper_case || contains_upper_case(path))
                && (self.case_insensitive.get_or_init(compile).iter())
                    .any(|regex| regex.is_match(path))
    }
}

fn contains_upper_case(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_uppercase())
}

/// Compares a template's `literal` with a path's `segment` in any case.
fn eq_segment(literal: &str, segment: &str) -> bool {
    // A byte of `literal` can take this many in `segment`, as the escaped Kelvin sign does for `k`.
    const MAX_EXPANSION: usize = 9;
    segment.len() <= literal.len() * MAX_EXPANSION
        && fold_path_case(literal) == fold_path_case(segment)
}

/// Returns whether `path` matches `template`, and calls `visit` with each segment and its text until one differs.
///
/// With `is_equivalent`, literals match in any case, and a final parameter loses its format suffix.
fn match_template(
    template: &PathTemplate,
    path: &str,
    is_equivalent: bool,
    visit: &mut dyn FnMut(&Segment, &str),
) -> bool {
    let mut rest = path;
    for segment in &template.0 {
        let Some(after_slash) = rest.strip_prefix('/') else { return false };
        let length = after_slash.find('/').filter(|_| !matches!(segment, Segment::Rest(_)));
        let (text, after) =
            after_slash.split_at_checked(length.unwrap_or(after_slash.len())).unwrap_or_default();
        match segment {
            Segment::Literal(literal) if literal == text => visit(segment, literal),
            Segment::Literal(literal) if is_equivalent && eq_segment(literal, text) => {
                visit(segment, literal);
            }
            Segment::Literal(_) => return false,
            Segment::One(_) if text.is_empty() => return false,
            _ if is_equivalent && matches!(after, "" | "/") => {
                visit(segment, remove_format_suffix(text))
            }
            _ => visit(segment, text),
        }
        rest = after;
    }
    rest.is_empty()
}

/// Returns `template` with the parameters of `path`, if that matches it.
fn fill_template(template: &PathTemplate, path: &str) -> Option<Cow<'static, [u8]>> {
    let mut filled = String::new();
    let is_match = match_template(template, path, true, &mut |_, text| filled.extend(["/", text]));
    is_match.then(|| filled.into_bytes().into())
}
