//! The paths under which common routers may serve a request: any case, a trailing slash, a format suffix, a PHP script.

use std::borrow::Cow;

use percent_encoding::{percent_decode_str, percent_encode};
use smallvec::SmallVec;

use super::path::STAYS_ENCODED;

/// A GET for one of these is for a file, and not for the route of the same name.
const ASSET_EXTENSIONS: &str = "avif css eot gif ico jpeg jpg js map mjs mp3 mp4 otf png svg ttf wasm webm webmanifest webp woff woff2";
/// These select a representation, so they are not part of a resource's name.
const FORMAT_EXTENSIONS: &str = "api atom csv htm html json rss text turbo_stream xml yaml yml";
const FRONT_CONTROLLER: &str = "/index.php";

pub type PathBuffer = SmallVec<[u8; 128]>;

/// Calls `visit` with `path` and each variant of it, until it returns true. Their case is unchanged.
///
/// `can_be_asset` is true for a request that may be for a static file.
pub fn visit_variants(path: &str, can_be_asset: bool, visit: &mut dyn FnMut(&str) -> bool) -> bool {
    let mut visit_stems = |path: &str| {
        let trimmed = trim_slash(path);
        let mut visit_stem = |stem: &str| visit(stem) || visit_with_slash(stem, visit);
        visit_stem(trimmed) || list_stems(trimmed, can_be_asset).any(visit_stem)
    };
    visit_stems(path)
        || find_script(path).is_some_and(|script| {
            script != path && visit_stems(script)
                || remove_front_controller(path).is_some_and(|route| visit_stems(&route))
        })
}

fn visit_with_slash(path: &str, visit: &mut dyn FnMut(&str) -> bool) -> bool {
    let mut buffer = PathBuffer::from_slice(path.as_bytes());
    buffer.push(b'/');
    path != "/" && str::from_utf8(&buffer).is_ok_and(visit)
}

/// Returns `path` without its last extension, as Rails routes it, and without all of them, as Spring 4 does.
fn list_stems(path: &str, can_be_asset: bool) -> impl Iterator<Item = &str> {
    let name_start = path.rfind('/').map_or(0, |slash| slash + 1);
    let name = path.get(name_start..).unwrap_or_default();
    let is_asset = can_be_asset
        && name
            .rsplit_once('.')
            .is_some_and(|(_, extension)| is_listed(extension, ASSET_EXTENSIONS));
    let (last_dot, first_dot) = (name.rfind('.'), name.find('.'));
    let dots = [last_dot, first_dot.filter(|_| first_dot != last_dot)].into_iter().flatten();
    dots.filter(move |dot| *dot > 0 && !is_asset)
        .filter_map(move |dot| path.get(..name_start + dot))
}

/// Returns `/login.php` for itself and for `/login.php/anything`.
fn find_script(path: &str) -> Option<&str> {
    let ends = path.match_indices('.').map(|(dot, _)| (dot, dot + ".php".len()));
    ends.filter(|(_, end)| matches!(path.as_bytes().get(*end), None | Some(b'/')))
        .find(|(dot, end)| {
            path.get(*dot..*end).is_some_and(|text| text.eq_ignore_ascii_case(".php"))
        })
        .and_then(|(_, end)| path.get(..end))
}

/// Returns `/login` for `/index.php/login`, and `/` for `/index.php`.
fn remove_front_controller(path: &str) -> Option<String> {
    let script = find_script(path)?;
    let (directory, name) =
        script.split_at_checked(script.len().checked_sub(FRONT_CONTROLLER.len())?)?;
    let route = path.get(script.len()..).filter(|_| name.eq_ignore_ascii_case(FRONT_CONTROLLER))?;
    Some([directory, if route.is_empty() { "/" } else { route }].concat())
}

fn trim_slash(path: &str) -> &str {
    path.strip_suffix('/').filter(|trimmed| !trimmed.is_empty()).unwrap_or(path)
}

fn is_listed(extension: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(extension))
}

/// Removes a trailing slash and a format suffix from the end of a path.
///
/// Other suffixes tell resources apart, as in `john.doe` and `v1.2`, unless they follow a numeric ID.
pub fn remove_format_suffix(text: &str) -> &str {
    let text = trim_slash(text);
    let Some((stem, extension)) = text.rsplit_once('.') else { return text };
    let name = stem.rsplit('/').next().unwrap_or_default();
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_format = is_listed(extension, FORMAT_EXTENSIONS)
        || is_number(name) && !is_number(extension) && !extension.contains('/');
    if is_format && !name.is_empty() { stem } else { text }
}

/// Returns `path` in lower case, with escapes in their normal form.
pub fn fold_path_case(path: &str) -> PathBuffer {
    if !path.contains('%') && path.is_ascii() {
        return path.bytes().map(|byte| byte.to_ascii_lowercase()).collect();
    }
    let (mut folded, decoded) = (PathBuffer::new(), Cow::from(percent_decode_str(path)));
    for chunk in decoded.utf8_chunks() {
        let text = String::from_iter(chunk.valid().chars().flat_map(char::to_lowercase));
        for bytes in [text.as_bytes(), chunk.invalid()] {
            folded.extend(percent_encode(bytes, STAYS_ENCODED).flat_map(str::bytes));
        }
    }
    folded
}

/// Returns the one form that a normalised `path` shares with its variants, where no rule names the route.
pub fn canonicalize_path(path: &str) -> Cow<'_, [u8]> {
    let route = remove_front_controller(path);
    let folded = fold_path_case(remove_format_suffix(route.as_deref().unwrap_or(path)));
    if *folded == *path.as_bytes() { path.as_bytes().into() } else { folded.into_vec().into() }
}
