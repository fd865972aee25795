//! One request to the admin API, from its headers to its answer.
//!
//! Envoy shows a filter the body only once the headers have gone on. The `weir_hold` filter, which follows Weir,
//! stops them there. Where it is missing they reach the origin, without the token, and its response is dropped.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::auth::{self, TOKEN_HEADERS};
use super::problem::{Kind, Problem};
use super::{Admin, Outcome};
use crate::config::Name;
use crate::config::admin::Call;
use crate::exchange::Step;
use crate::host::{Side, StreamId};
use crate::request::Request;

pub const MAX_BODY: usize = 1 << 20;
/// The filter state that turns `weir_hold` on for a request, and its value.
pub const HOLD_STATE: (&str, &str) = ("weir.hold", "body");
/// For each worker.
const MAX_SESSIONS: usize = 128;
const MISSING_HOLD: &str = "An admin request went on to the router, and was answered there before Weir had answered it. \
    Add the weir_hold filter that `weirctl render envoy --fragments` prints";

pub struct Session {
    admin: Rc<Admin>,
    pub(super) stream: StreamId,
    call: Call,
    caller: Name,
    body: RefCell<Vec<u8>>,
    stage: Cell<Stage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Reading,
    Running,
    /// Answered by Weir or by Envoy, or gone.
    Over,
}

impl Session {
    pub(super) fn open(admin: &Rc<Admin>, request: &Request, name: &str) -> Result<Self, Problem> {
        let (token, call) = auth::authorize(admin.tokens(), &request.headers, name)?;
        let audit = format!("{} {}", token.name, call.name());
        request.envoy().set_filter_state(request.stream, "weir.admin", audit.as_bytes());
        if request.query().is_some_and(|query| !query.is_empty()) {
            return Err(Kind::Invalid.because("no call takes a query; put the fields in the body"));
        }
        if request.headers.get("content-encoding").is_some_and(|coding| coding != b"identity") {
            return Err(Kind::Encoded.because("expected a body without Content-Encoding"));
        }
        check_size(request.headers.number("content-length").unwrap_or(0))?;
        if admin.sessions.get() >= MAX_SESSIONS {
            return Err(Kind::Busy.because("this worker has 128 admin calls in progress"));
        }
        admin.sessions.set(admin.sessions.get() + 1);
        Ok(Self {
            admin: admin.clone(),
            stream: request.stream,
            call,
            caller: token.name.clone(),
            body: RefCell::default(),
            stage: Cell::new(Stage::Reading),
        })
    }

    pub(super) fn on_request_headers(self: &Rc<Self>, has_body: bool) -> Step {
        if !has_body || self.call == Call::Status {
            return self.run();
        }
        let envoy = self.admin.runtime.host();
        for name in TOKEN_HEADERS {
            envoy.remove_header(self.stream, Side::Request, name.as_bytes());
        }
        envoy.set_filter_state(self.stream, HOLD_STATE.0, HOLD_STATE.1.as_bytes());
        Step::Continue
    }

    pub fn on_request_body(self: &Rc<Self>, size: usize, is_last: bool) -> Step {
        if self.stage.get() != Stage::Reading {
            return Step::Pause;
        }
        if let Err(problem) = check_size(self.body.borrow().len() as u64 + size as u64) {
            self.close();
            return Step::Reply(self.admin.reply(Err(problem)));
        }
        if size > 0 {
            // Taking the bytes out of Envoy's buffer makes its limit, which may be 32 KiB, irrelevant.
            let envoy = self.admin.runtime.host();
            self.body.borrow_mut().extend(envoy.body(self.stream, Side::Request, 0..size));
            envoy.replace_body(self.stream, Side::Request, size, b"");
        }
        if is_last { self.run() } else { Step::Pause }
    }

    pub fn on_response_headers(&self) -> Step {
        if self.stage.get() == Stage::Over {
            return Step::Continue;
        }
        let envoy = self.admin.runtime.host();
        let details = envoy.property(self.stream, "response\0code_details").unwrap_or_default();
        let is_from_origin = details == b"via_upstream";
        if is_from_origin || details == b"direct_response" {
            self.admin.runtime.warn("weir_hold", || MISSING_HOLD.to_owned());
        }
        if is_from_origin && self.stage.get() == Stage::Running {
            return Step::Pause;
        }
        self.close();
        if is_from_origin {
            // Once the origin's response is complete, Envoy delivers no more of the request.
            return Step::Reply(self.admin.reply(Err(Kind::Unavailable.because(MISSING_HOLD))));
        }
        if details == b"direct_response" {
            // The route's own 200 must not pass for Weir's.
            envoy.set_header(self.stream, Side::Response, b":status", b"503");
        }
        Step::Continue
    }

    /// Whether the stream was still waiting for its answer.
    pub fn close(&self) -> bool {
        self.stage.replace(Stage::Over) != Stage::Over
    }

    /// A call that has begun runs to its end, even if the caller hangs up.
    fn run(self: &Rc<Self>) -> Step {
        self.stage.set(Stage::Running);
        let session = self.clone();
        self.admin.runtime.spawn(async move {
            let Self { admin, call, caller, body, .. } = &*session;
            let outcome: Outcome = admin.perform(*call, caller, &body.take()).await;
            let reply = admin.reply(outcome);
            admin.answered.borrow_mut().push_back((session.clone(), reply));
        });
        Step::Pause
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.admin.sessions.set(self.admin.sessions.get().saturating_sub(1));
    }
}

fn check_size(bytes: u64) -> Result<(), Problem> {
    if bytes > MAX_BODY as u64 {
        return Err(
            Kind::TooLarge.because("the body is larger than 1 MiB; send it in several calls")
        );
    }
    Ok(())
}
