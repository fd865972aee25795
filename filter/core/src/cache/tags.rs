//! The tags and groups by which a response is purged.

use super::purges::Target;
use super::reason::Reason;
use super::rfc::fields::{list, unquoted};
use crate::http::Headers;

pub const MAX_TAGS: usize = 256;

/// Returns the targets that purge a response of `host`.
pub fn get_response_targets(headers: &Headers, host: &str) -> Result<Vec<Target>, Reason> {
    let lines = headers.all("surrogate-key").chain(headers.all("cache-tag"));
    let words = lines.flat_map(split_tags).chain(list_groups(headers, "cache-groups"));
    let mut tags: Vec<_> = words.take(MAX_TAGS + 1).collect();
    if tags.len() > MAX_TAGS {
        return Err(Reason::TooManyTags);
    }
    // A purge may also name a whole member, with its commas or spaces.
    tags.extend(headers.all("surrogate-key").flat_map(|line| line.split(u8::is_ascii_whitespace)));
    tags.extend(list(headers, "cache-tag"));
    let mut targets = get_targets(tags);
    targets.extend(list_groups(headers, "cache-groups").map(|name| Target::group(host, name)));
    Ok(targets)
}

/// Returns the targets of a purge of `tag`, which may be a list in the form of either header.
pub fn get_purge_targets(tag: &[u8]) -> Vec<Target> {
    get_targets(split_tags(tag).chain([tag]).collect())
}

/// Case is ignored. The exact form is kept too, since the purge log's readers and writers may know only that.
fn get_targets(mut tags: Vec<&[u8]>) -> Vec<Target> {
    tags.sort_unstable();
    tags.dedup();
    let mut targets = Vec::with_capacity(tags.len());
    for tag in tags.into_iter().filter(|tag| !tag.is_empty()) {
        let lowercase = String::from_utf8_lossy(tag).to_lowercase();
        targets.push(Target::tag(tag));
        targets.extend((lowercase.as_bytes() != tag).then(|| Target::tag(lowercase.as_bytes())));
    }
    targets
}

/// Origins separate tags by commas or by spaces in either header.
fn split_tags(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = line.split(|byte| *byte == b',' || byte.is_ascii_whitespace());
    words.map(unquoted).filter(|tag| !tag.is_empty())
}

/// Returns the strings in an RFC 9875 list, without their parameters.
pub fn list_groups<'a>(headers: &'a Headers, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    list(headers, name).map(|member| {
        let end = member.windows(2).position(|pair| pair == b"\";");
        unquoted(end.and_then(|end| member.get(..=end)).unwrap_or(member))
    })
}
