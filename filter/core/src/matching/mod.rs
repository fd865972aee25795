//! Decides which rules a request meets.

mod conditions;
mod index;
mod matcher;
mod path_matcher;
mod predicate;
#[cfg(test)]
mod tests;

pub use index::RuleIndex;
pub use matcher::{Matcher, get_body_pointer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// It depends on a value that is ambiguous.
    Unclear,
    Yes,
}

/// Which spellings of a request's path a rule is held against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Any of normal, raw and without a trailing slash: no spelling escapes an invalidation.
    Any,
    /// Both normal and raw: no spelling earns a cache rule.
    Both,
    /// Any form of the path, method and parameters that a common origin accepts: none escapes a limit.
    Equivalent,
    /// As `Both`, and every form of the method and parameters must match too: no form earns an exemption.
    Strict,
}

/// A field that is left out matches.
fn matches_any<T>(items: &[T], is_match: impl FnMut(&T) -> bool) -> bool {
    items.is_empty() || items.iter().any(is_match)
}
