//! Header fields, as the client and the origin receive them.

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

#[derive(Clone, Debug, Default)]
pub struct Headers(pub HeaderMap);

impl Headers {
    /// The first value of `name`. Fails the test if it is not UTF-8.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).into_iter().next()
    }

    /// Every value of `name`, in order. Fails the test if one is not UTF-8.
    pub fn all(&self, name: &str) -> Vec<&str> {
        self.0
            .get_all(name)
            .iter()
            .map(|value| str::from_utf8(value.as_bytes()).expect("a UTF-8 header"))
            .collect()
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(HeaderValue::as_bytes)
    }

    pub(crate) fn append(&mut self, name: &str, value: &[u8]) {
        let name = HeaderName::from_bytes(name.as_bytes()).expect("a valid header name");
        self.0.append(name, HeaderValue::from_bytes(value).expect("a valid header value"));
    }
}
