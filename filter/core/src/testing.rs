//! Requests for unit tests.

use std::rc::Rc;

use crate::config::ClientIp;
pub use crate::detached::DetachedHost as FakeHost;
use crate::host::StreamId;
use crate::request::Request;
use crate::runtime::Runtime;

impl FakeHost {
    pub fn request(
        self: &Rc<Self>,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
    ) -> Request {
        let headers = [(":method", method), (":path", target)]
            .into_iter()
            .chain(headers.iter().copied())
            .collect();
        Request::new(
            Runtime::new(self.clone()),
            StreamId(1),
            headers,
            method == "POST",
            ClientIp::default(),
        )
    }
}
