//! What earlier filters left in Envoy's dynamic metadata.
//!
//! Envoy hands single values over without their type, so the whole message is fetched. Only the
//! levels that a lookup passes through are decoded.

use bytes::Bytes;
use prost::Message;

use super::{Request, Value};
use crate::json_scan::Pointer;

pub const JWT_FILTER: &str = "envoy.filters.http.jwt_authn";

/// `Metadata` and `Struct` both begin with a map from strings to messages.
#[derive(Message)]
struct Map {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

/// `google.protobuf.Value`.
#[derive(Message)]
struct Node {
    #[prost(int32, optional, tag = "1")]
    null: Option<i32>,
    #[prost(double, optional, tag = "2")]
    number: Option<f64>,
    #[prost(bytes = "vec", optional, tag = "3")]
    text: Option<Vec<u8>>,
    #[prost(bool, optional, tag = "4")]
    flag: Option<bool>,
    #[prost(bytes = "bytes", tag = "5")]
    fields: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    items: Bytes,
}

#[derive(Message)]
struct List {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    items: Vec<Bytes>,
}

fn entries(map: &Bytes) -> Vec<Entry> {
    Map::decode(map.clone()).unwrap_or_default().entries
}

fn entry(map: &Bytes, key: &str) -> Option<Bytes> {
    entries(map).into_iter().find(|entry| entry.key == key).map(|entry| entry.value)
}

impl Node {
    fn items(&self) -> impl Iterator<Item = Node> {
        let items = List::decode(self.items.clone()).unwrap_or_default().items;
        items.into_iter().filter_map(|item| Node::decode(item).ok())
    }

    fn follow(self, pointer: &Pointer) -> Option<Node> {
        pointer.0.iter().try_fold(self, |node, step| match entry(&node.fields, step) {
            Some(child) => Node::decode(child).ok(),
            None => node.items().nth(step.parse().ok()?),
        })
    }

    fn into_text(self) -> Option<Vec<u8>> {
        let spelled = || {
            self.number.map(|number| number.to_string()).or(self.flag.map(|flag| flag.to_string()))
        };
        self.text.or_else(|| spelled().map(String::into_bytes))
    }

    /// Returns `None` for null.
    fn into_value(self) -> Option<Value<'static>> {
        if self.null.is_some() {
            None
        } else if self.items.is_empty() {
            Some(Value::from_repeats(self.into_text().map(Into::into)))
        } else {
            Some(Value::List(self.items().filter_map(Node::into_text).collect()))
        }
    }
}

impl Request {
    fn all_metadata(&self) -> &Bytes {
        self.metadata.get_or_init(|| self.property("metadata").unwrap_or_default().into())
    }

    pub(super) fn find_metadata(
        &self,
        namespace: &str,
        pointer: &Pointer,
    ) -> Option<Value<'static>> {
        let root =
            entry(self.all_metadata(), namespace).map(|fields| Node { fields, ..Node::default() });
        root?.follow(pointer)?.into_value()
    }

    /// Looks under every `payload_in_metadata` name, in alphabetical order.
    pub(super) fn find_jwt_claim(&self, pointer: &Pointer) -> Option<Value<'static>> {
        let mut payloads = entries(&entry(self.all_metadata(), JWT_FILTER).unwrap_or_default());
        payloads.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let claim = payloads
            .into_iter()
            .find_map(|payload| Node::decode(payload.value).ok()?.follow(pointer));
        claim?.into_value()
    }
}
