//! An origin whose every response says whom it is for and how old it is.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use weir_core::http::Headers;
use weir_core::time::UnixTime;

use crate::seeds::{Draw, ms};
use crate::world::{Answer, Visit, text};

pub const PAGES: [&str; 3] = ["/a/1", "/a/2", "/b/1"];
pub const SLOWEST_ANSWER: Duration = ms(900);

pub struct Site {
    pages: BTreeMap<&'static str, Page>,
    max_age: Duration,
    pub stale_for: Duration,
    error_percent: u32,
}

struct Page {
    audience: Audience,
    has_etag: bool,
    padding: usize,
    changes: Vec<UnixTime>,
}

#[derive(Clone, Copy)]
enum Audience {
    Everyone,
    Language,
    /// With this `Cache-Control`, and perhaps a cookie.
    Caller(&'static str, bool),
}

impl Site {
    pub fn draw(rng: &mut Rng) -> Self {
        use Audience::{Caller, Everyone, Language};
        let personal =
            [Caller("private", false), Caller("public", true), Caller("no-transform", false)];
        let page = |name| {
            let personal = rng.pick(&personal);
            let audience = rng.pick(&[Everyone, Everyone, Language, Language, personal]);
            // Large bodies are stored in several pieces.
            let padding = if rng.percent(2) { 70_000 } else { 0 };
            (name, Page { audience, has_etag: rng.bool(), padding, changes: Vec::new() })
        };
        Self {
            pages: PAGES.into_iter().map(page).collect(),
            max_age: Duration::from_secs(rng.pick(&[1, 2, 60, 60])),
            stale_for: Duration::from_secs(rng.pick(&[0, 2])),
            error_percent: rng.pick(&[0, 0, 15]),
        }
    }

    pub fn change(&mut self, page: &str, now: UnixTime) {
        self.pages.get_mut(page).unwrap().changes.push(now);
    }

    pub fn version_at(&self, page: &str, time: UnixTime) -> usize {
        self.pages[page].changes.iter().filter(|change| **change <= time).count()
    }

    pub fn answer(&mut self, rng: &mut Rng, now: UnixTime, request: &Headers) -> Answer {
        let (path, mut headers) = (text(request, ":path"), Headers::default());
        let (delay, streams_for) =
            (rng.any_scale(SLOWEST_ANSWER - ms(100)), rng.any_scale(ms(100)));
        let answer = |status, headers, body: String| Answer {
            status,
            headers,
            body: body.into(),
            delay,
            streams_for,
            ..Answer::default()
        };
        if text(request, ":method") == "PUT" {
            let commit_delay = get_commit_delay(request);
            self.change(path, now + commit_delay);
            if text(request, "x-by-group") == "true" {
                headers.push("cache-group-invalidation", format!("\"{path}\""));
            }
            let respond = |status| Answer {
                delay: delay.max(commit_delay),
                ..answer(status, headers, String::new())
            };
            return match text(request, "x-outcome") {
                "timeout" => Answer { status: 504, delay, is_timed_out: true, ..Answer::default() },
                "error" => respond(500),
                _ => respond(204),
            };
        } else if rng.percent(self.error_percent) {
            return answer(503, headers, rng.pick(&["", "down"]).into());
        }
        let (page, version) = (&self.pages[path], self.version_at(path, now));
        let (scope, sets_cookie) = match page.audience {
            Audience::Caller(scope, sets_cookie) => (scope, sets_cookie),
            _ => ("public", false),
        };
        let (max_age, stale) = (self.max_age.as_secs(), self.stale_for.as_secs());
        let lifetimes =
            format!("max-age={max_age}, stale-while-revalidate={stale}, stale-if-error={stale}");
        headers.push("cache-control", format!("{scope}, {lifetimes}"));
        headers.push("cache-groups", format!("\"{path}\""));
        headers.push("x-edited", "origin");
        headers.push("x-fetched", now.as_micros().to_string());
        headers.extend(sets_cookie.then_some(("set-cookie", "a=b")));
        headers
            .extend(matches!(page.audience, Audience::Language).then_some(("vary", "x-language")));
        let etag = format!("\"{version} {}\"", page.content(request));
        headers.extend(page.has_etag.then_some(("etag", &etag)));
        if text(request, "if-none-match") == etag {
            return answer(304, headers, String::new());
        }
        let body = format!("{version} {}{}", page.content(request), " ".repeat(page.padding));
        Answer { is_cut_short: rng.percent(self.error_percent), ..answer(200, headers, body + ".") }
    }

    /// It is the origin's own error, or the whole of this caller's page, and not too old.
    pub fn assert_is_right(&self, visit: &Visit) {
        if visit.status() == Some(503) && self.error_percent > 0 {
            return assert!(["", "down"].contains(&visit.body.as_str()), "{visit:#?}");
        }
        let (request, version) = (&visit.request.headers, version_of(visit).unwrap());
        let page = &self.pages[text(request, ":path")];
        let expected = format!("{version} {}{}.", page.content(request), " ".repeat(page.padding));
        assert!(visit.body == expected, "another's response, or part of one: {visit:#?}");
        let fetched = UnixTime::from_micros(visit.response.number("x-fetched").unwrap());
        // Ages are kept in whole milliseconds.
        assert!(
            visit.arrived - fetched <= self.max_age + self.stale_for + ms(3),
            "too old: {visit:#?}"
        );
    }
}

impl Page {
    fn content(&self, request: &Headers) -> String {
        let reader = match self.audience {
            Audience::Everyone => "",
            Audience::Language => text(request, "x-language"),
            Audience::Caller(..) => {
                &[text(request, "authorization"), text(request, "x-subject")].concat()
            }
        };
        format!("{} for {reader}", text(request, ":path"))
    }
}

pub fn get_commit_delay(write: &Headers) -> Duration {
    ms(write.number("x-commit-delay-ms").unwrap())
}

pub fn version_of(visit: &Visit) -> Option<usize> {
    visit.body.split_once(' ')?.0.parse().ok().filter(|_| visit.status() == Some(200))
}
