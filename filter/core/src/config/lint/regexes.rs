//! Regular expressions that were written for a search, although they must match the whole text.

use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::paths::{parse_parameter, suggest_path_pattern};
use super::raw::{quote_text, suggest_list};
use crate::config::condition::compile_regex;
use crate::config::{Source, SourceKind};

/// One element of a pattern: a character, an escape, a class or a group, with its quantifier.
#[derive(Clone, Copy)]
struct Atom<'p> {
    text: &'p str,
    quantifier: &'p str,
}

impl<'p> Atom<'p> {
    fn is_optional(self) -> bool {
        self.quantifier.starts_with(['?', '*']) || self.quantifier.starts_with("{0")
    }

    /// Returns the pattern inside a group, without its flags or name.
    fn get_group_body(self) -> Option<&'p str> {
        let inner = self.text.strip_prefix('(')?.strip_suffix(')')?;
        match inner.strip_prefix('?') {
            Some(rest) => Some(rest.split_once([':', '>']).map_or("", |(_, body)| body)),
            None => Some(inner),
        }
    }

    /// Whether this character, escape or class can match `/`. An unquantified `.` is read as a mistyped `\.`.
    fn matches_slash(self) -> bool {
        match self.text {
            "." => !self.quantifier.is_empty(),
            text if text.starts_with(['[', '\\']) => {
                compile_regex(text).map_or(true, |regex| regex.is_match("/"))
            }
            text => text == "/",
        }
    }

    /// Whether it matches any text, as `.*` does.
    fn is_wildcard(self) -> bool {
        self.quantifier.starts_with(['*', '+']) && self.text != "/" && self.matches_slash()
    }

    fn is_flags(self) -> bool {
        self.get_group_body() == Some("")
    }

    fn is_start_anchor(self) -> bool {
        matches!(self.text, "^" | r"\A")
    }

    fn is_end_anchor(self) -> bool {
        matches!(self.text, "$" | r"\z")
    }
}

/// Returns the atoms of each top-level alternative of a valid `pattern`, without flag groups.
fn parse_alternatives(pattern: &str) -> Vec<Vec<Atom<'_>>> {
    let (mut alternatives, mut atoms, mut rest) = (Vec::new(), Vec::new(), pattern);
    while let Some((text, after)) =
        rest.split_at_checked(measure_atom(rest)).filter(|_| !rest.is_empty())
    {
        let repetition = after.strip_prefix('{').and_then(|inner| Some(inner.split_once('}')?.1));
        rest = repetition.unwrap_or(after).trim_start_matches(['?', '*', '+']);
        let atom = Atom { text, quantifier: after.strip_suffix(rest).unwrap_or_default() };
        if text == "|" {
            alternatives.push(std::mem::take(&mut atoms));
        } else if !atom.is_flags() {
            atoms.push(atom);
        }
    }
    alternatives.push(atoms);
    alternatives
}

/// Returns the length in bytes of the first atom of `pattern`, without its quantifier.
fn measure_atom(pattern: &str) -> usize {
    let (mut depth, mut is_in_class, mut is_escaped) = (0_usize, false, false);
    for (index, character) in pattern.char_indices() {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '[' => is_in_class = true,
            ']' => is_in_class = false,
            '(' if !is_in_class => depth += 1,
            ')' if !is_in_class => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 && !is_in_class && !is_escaped {
            return index + character.len_utf8();
        }
    }
    pattern.len()
}

/// Whether a match of `atoms` can start with `/`. `None` if that depends on what follows them.
fn can_start_with_slash(atoms: &[Atom]) -> Option<bool> {
    let is_assertion =
        |atom: &&Atom| atom.is_start_anchor() || atom.is_end_anchor() || atom.text == r"\b";
    atoms.iter().filter(|atom| !is_assertion(atom)).find_map(|atom| {
        let verdicts = match atom.get_group_body() {
            Some(body) => Vec::from_iter(
                parse_alternatives(body).iter().map(|atoms| can_start_with_slash(atoms)),
            ),
            None => vec![Some(atom.matches_slash())],
        };
        match verdicts.contains(&Some(true)) {
            true => Some(true),
            false => (!atom.is_optional() && !verdicts.contains(&None)).then_some(false),
        }
    })
}

/// Whether the first or last atom, which `select` picks, is a wildcard or an anchor in every alternative.
fn is_open_or_anchored(
    atoms: &[Atom],
    select: for<'a, 'p> fn(&'a [Atom<'p>]) -> Option<&'a Atom<'p>>,
) -> bool {
    select(atoms).is_some_and(|atom| {
        let is_group_open =
            |body| parse_alternatives(body).iter().all(|atoms| is_open_or_anchored(atoms, select));
        atom.is_wildcard()
            || atom.is_start_anchor()
            || atom.is_end_anchor()
            || atom.get_group_body().is_some_and(is_group_open)
    })
}

/// An anchor at one end only shows that the author expected any text at the other.
fn lacks_tail(atoms: &[Atom]) -> bool {
    let ends_in_extension =
        atoms.iter().any(|atom| atom.is_wildcard()) && atoms.iter().any(|atom| atom.text == r"\.");
    atoms.first().is_some_and(|atom| atom.is_start_anchor())
        && !ends_in_extension
        && !is_open_or_anchored(atoms, |atoms| atoms.last())
}

fn lacks_head(atoms: &[Atom]) -> bool {
    atoms.last().is_some_and(|atom| atom.is_end_anchor())
        && !is_open_or_anchored(atoms, |atoms| atoms.first())
}

/// Returns the pattern whose whole matches are the texts in which `pattern` is found.
fn translate_search(pattern: &str) -> String {
    let (flags, body) = pattern.strip_prefix("(?i)").map_or(("", pattern), |body| ("(?i)", body));
    let alternatives = parse_alternatives(body).into_iter().map(|atoms| {
        let is_closed = |atom: Option<&Atom>| {
            atom.is_some_and(|atom| {
                atom.is_start_anchor()
                    || atom.is_end_anchor()
                    || atom.text == "." && atom.quantifier == "*"
            })
        };
        let [head, tail] =
            [atoms.first(), atoms.last()].map(|atom| if is_closed(atom) { "" } else { ".*" });
        let kept = atoms.iter().filter(|atom| !atom.is_start_anchor() && !atom.is_end_anchor());
        format!(
            "{head}{}{tail}",
            String::from_iter(kept.flat_map(|atom| [atom.text, atom.quantifier]))
        )
    });
    format!("{flags}{}", Vec::from_iter(alternatives).join("|"))
}

fn has_glob_star(atoms: &[Atom]) -> bool {
    atoms.iter().any(|atom| atom.text == "/" && atom.quantifier.starts_with('*'))
}

/// Whether `pattern` has no metacharacter.
pub(super) fn is_literal(pattern: &str) -> bool {
    !pattern.contains(['\\', '.', '+', '*', '?', '(', ')', '|', '[', ']', '{', '}', '^', '$'])
}

pub fn find_path_regex_fault(pattern: &str) -> Option<String> {
    // In verbose mode, spaces and comments are not atoms.
    if pattern.starts_with("(?x") {
        return None;
    }
    let alternatives = parse_alternatives(pattern);
    let has_pair = |test: fn(&Atom, &Atom) -> bool| {
        alternatives
            .iter()
            .flat_map(|atoms| atoms.array_windows())
            .any(|[first, second]| test(first, second))
    };
    let suggest = |cause: &str, pattern: &str| {
        Some(format!("{cause}; write `path_regex: {}`", quote_text(pattern)))
    };
    if has_pair(|first, second| first.text == "," && matches!(second.text, "/" | " " | "^")) {
        return Some(suggest_list(pattern.split(',')));
    }
    if has_pair(|first, second| first.text == "/" && second.is_start_anchor()) {
        let inner = pattern.trim_matches('/').replace(r"\/", "/");
        return suggest("a regular expression has no `/` delimiters", &translate_search(&inner));
    }
    if alternatives.iter().flatten().any(|atom| atom.text == r"\?" && !atom.is_optional()) {
        return Some(
            r#"a path does not include the query; write `where: {"query:NAME": VALUE}`"#.to_owned(),
        );
    }
    if has_pair(|first, second| first.text == "/" && matches!(second.text, ":" | "<")) {
        let path = pattern.trim_start_matches('^').trim_end_matches('$');
        let template = suggest_path_pattern(path)
            .filter(|_| path.split('/').any(|segment| parse_parameter(segment).is_some()));
        if let Some(template) = template {
            return Some(format!("`:name` and `<name>` are literal text here; write {template}"));
        }
    }
    let body = pattern.strip_prefix('^').unwrap_or(pattern);
    if is_literal(body)
        && body.starts_with('/')
        && (body != pattern || body.ends_with('/') && body != "/")
    {
        return Some(format!(
            "this must match the whole path; write `path_prefix: {0}` or `path_regex: {1}`, or `path: {0}` for that path alone",
            quote_text(body),
            quote_text(&format!("{body}.*")),
        ));
    }
    if alternatives
        .iter()
        .any(|atoms| can_start_with_slash(atoms) != Some(true) && !atoms.is_empty())
    {
        let translated = match pattern.strip_prefix('^') {
            Some(body) if alternatives.len() == 1 => translate_search(&format!("^/{body}")),
            _ => translate_search(pattern),
        };
        return suggest("this must match the whole path, from its leading `/`", &translated);
    }
    if alternatives.iter().any(|atoms| lacks_tail(atoms)) {
        return suggest(
            "this must match the whole path, not its start (end it with `$` if that is meant)",
            &translate_search(pattern),
        );
    }
    // `/*` at the very end or before an extension is a glob. Elsewhere it tolerates repeated slashes.
    if alternatives.iter().any(|atoms| has_glob_star(atoms))
        && (pattern.ends_with("/*")
            || pattern.contains("/**")
            || pattern.contains("/*.")
            || pattern.contains("/*/"))
    {
        return suggest(
            "`/*` repeats the slash, and is not a wildcard",
            &pattern.replace("/**", "/*").replace("/*", "/.*"),
        );
    }
    if alternatives
        .iter()
        .flatten()
        .any(|atom| !atom.text.is_ascii() && atom.text.chars().count() == 1)
    {
        return suggest(
            "paths are matched percent-encoded",
            &utf8_percent_encode(pattern, CONTROLS).to_string(),
        );
    }
    None
}

pub fn find_value_regex_fault(source: &Source, pattern: &str) -> Option<String> {
    if source.kind == SourceKind::Path {
        return find_path_regex_fault(pattern);
    }
    // No browser or crawler sends one bare word as its whole User-Agent.
    let is_search_word = matches!(&source.kind, SourceKind::Header(name) if name == "user-agent")
        && !pattern.trim_start_matches("(?i)").contains(['*', '+', '$', '/', '{']);
    let is_search = is_search_word
        || parse_alternatives(pattern).iter().any(|atoms| lacks_tail(atoms) || lacks_head(atoms));
    is_search.then(|| {
        format!(
            "this must match the whole value; write {{regex: {}}}, or both `^` and `$` if that is meant",
            quote_text(&translate_search(pattern))
        )
    })
}
