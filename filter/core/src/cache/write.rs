//! What a write does to the cache (RFC 9111, section 4.4; RFC 9875).

use std::rc::Rc;

use super::Cache;
use super::invalidation::{Debt, FilterUpdate};
use super::purges::Target;
use super::rfc::fields::split_once;
use super::rfc::stored_headers::without;
use super::subject::Subject;
use super::tags::{MAX_TAGS, list_groups};
use super::url::{Url, resolve};
use super::write_outcome::WriteOutcome;
use crate::config::Mode;
use crate::config::cache::OnWrite;
use crate::http::Headers;
use crate::request::Request;

impl Cache {
    /// `response` is the origin's, or empty if there is none. Returns the requests that would refill the pages.
    pub(super) fn invalidate_after_write(
        self: &Rc<Self>,
        write: &Request,
        outcome: WriteOutcome,
        response: &Headers,
    ) -> Vec<Rc<Subject>> {
        if outcome == WriteOutcome::Rejected {
            return Vec::new();
        }
        let references =
            ["location", "content-location"].into_iter().filter_map(|name| response.get(name));
        let named = references
            .filter_map(|reference| resolve(reference, write.authority(), write.target()));
        let mut targets = vec![(write.authority(), write.target().to_vec())];
        targets.extend(named);
        targets.dedup();
        let pages = targets.iter().map(|(authority, target)| self.page(authority, target));
        let pages: Vec<_> = pages.filter(|page| page.host() == write.host()).collect();

        let (still_exists, is_pending) =
            (write.method() != b"DELETE", outcome == WriteOutcome::Pending);
        for page in &pages {
            for (url, rule) in self.urls_of(page) {
                let id = rule.known_ids.as_ref().and_then(|filter| filter.id_in(page));
                let filter_update =
                    id.filter(|_| still_exists).map(|id| (rule, FilterUpdate::Add(id)));
                self.owe(Debt::Url { url, is_pending, filter_update });
            }
        }
        if write.method() == b"POST" {
            self.drop_outdated_filters(&pages);
        }

        let groups: Vec<_> = list_groups(response, "cache-group-invalidation")
            .map(|name| Target::group(write.host(), name))
            .collect();
        if groups.len() > MAX_TAGS {
            self.owe_everything();
        } else {
            groups.into_iter().for_each(|group| self.owe(Debt::Group(group)));
        }
        let is_refillable = still_exists && outcome == WriteOutcome::Succeeded;
        pages
            .iter()
            .filter(|_| is_refillable)
            .filter_map(|page| self.build_refill(write, page))
            .collect()
    }

    /// A POST to a collection may create an ID. If its response names none, the Bloom filter would deny that ID.
    /// `pages` are the POST's own URL, then those that its response names.
    fn drop_outdated_filters(self: &Rc<Self>, pages: &[Request]) {
        let Some((collection, named_pages)) = pages.split_first() else { return };
        let path = split_once(collection.target(), b'?').0;
        let child = self.page(
            collection.authority(),
            &[path.strip_suffix(b"/").unwrap_or(path), b"/0"].concat(),
        );
        for rule in self.rules.iter() {
            let Some(filter) = &rule.known_ids else { continue };
            let matches =
                |page: &Request| self.urls_of(page).any(|(_, found)| Rc::ptr_eq(&found, rule));
            let has_id = |page: &Request| matches(page) && filter.id_in(page).is_some();
            let is_collection = has_id(&child) && filter.id_in(&child) != filter.id_in(collection)
                || matches(collection) && !has_id(collection);
            if is_collection && !named_pages.iter().any(has_id) {
                let url = Url::new(collection.host(), collection.target());
                let filter_update = Some((rule.clone(), FilterUpdate::Drop));
                self.owe(Debt::Url { url, is_pending: false, filter_update });
            }
        }
    }

    /// Returns the GET that the writer would make for `page`, if its rule refills.
    fn build_refill(self: &Rc<Self>, write: &Request, page: &Request) -> Option<Rc<Subject>> {
        self.rules.iter().find(|rule| rule.config.on_write == OnWrite::Refill)?;
        let inherited = get_inherited_headers(&write.headers);
        let headers = page.headers.iter().chain(inherited.iter()).collect();
        let get = Rc::new(Request::new(
            self.runtime.clone(),
            write.stream,
            headers,
            false,
            self.addressing,
        ));
        let rule = self
            .select_rule(&get)
            .filter(|rule| rule.config.on_write == OnWrite::Refill && rule.mode == Mode::Enforce)?;
        let subject = Subject::new(self, rule, &get);
        subject.outlive_stream();
        subject.survey.bypass.is_none().then(|| Rc::new(subject))
    }
}

/// Starts `refills`, unless a callout cannot repeat what the route did to `write`, which Envoy shows as `forwarded`.
pub fn start_refills(refills: &[Rc<Subject>], write: &Request, forwarded: &Headers) {
    let [received, forwarded] = [&write.headers, forwarded].map(get_inherited_headers);
    let can_start = |refill: &&Rc<Subject>| {
        refill.can_repeat_changes(&received, &forwarded) && refill.can_call_out(None)
    };
    for refill in refills.iter().filter(can_start) {
        refill.refresh_in_background(None, None, "refill");
    }
}

/// Returns the headers of a write that its client would also send with a GET.
fn get_inherited_headers(write: &Headers) -> Headers {
    without(write, |name| {
        name.starts_with(b"content-")
            || name.starts_with(b"if-")
            || matches!(
                name,
                b":method"
                    | b":path"
                    | b":authority"
                    | b"expect"
                    | b"cache-control"
                    | b"transfer-encoding"
            )
    })
}
