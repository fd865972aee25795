//! A request's dynamic metadata as a whole, from which a route can compute headers.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::value::Kind;
use prost_types::{Struct, Value};

use super::rfc::vary::write_part;
use super::url::Digest;

/// `envoy.config.core.v3.Metadata`, without the typed metadata.
#[derive(Message)]
struct Metadata {
    #[prost(btree_map = "string, message", tag = "1")]
    namespaces: BTreeMap<String, Struct>,
}

#[derive(Default)]
pub struct MetadataSummary {
    /// Whether a filter whose name contains `auth` or `jwt` has left metadata.
    pub has_auth_namespace: bool,
    /// Every string and number.
    pub values: Vec<Vec<u8>>,
    /// `None` if there is no metadata. It does not depend on the order in which Envoy serializes maps.
    pub digest: Option<Digest>,
}

impl MetadataSummary {
    pub fn parse(serialized: &[u8]) -> Self {
        let Ok(Metadata { namespaces }) = Metadata::decode(serialized) else {
            return Self {
                has_auth_namespace: true,
                digest: Some(Digest::of(serialized)),
                values: Vec::new(),
            };
        };
        let has_auth_namespace =
            namespaces.keys().any(|name| name.contains("auth") || name.contains("jwt"));
        let (mut values, mut canonical) = (Vec::new(), Vec::new());
        for (name, fields) in namespaces {
            flatten(&name, Some(Kind::StructValue(fields)), &mut values, &mut canonical);
        }
        Self {
            has_auth_namespace,
            values,
            digest: (!canonical.is_empty()).then(|| Digest::of(&canonical)),
        }
    }
}

/// The decoder's limit on nesting bounds the recursion.
fn flatten(name: &str, kind: Option<Kind>, values: &mut Vec<Vec<u8>>, canonical: &mut Vec<u8>) {
    write_part(name.as_bytes(), canonical);
    let text = match kind {
        Some(Kind::StructValue(Struct { fields })) => {
            for (name, Value { kind }) in fields {
                flatten(&name, kind, values, canonical);
            }
            String::new()
        }
        Some(Kind::ListValue(list)) => {
            for Value { kind } in list.values {
                flatten("-", kind, values, canonical);
            }
            String::new()
        }
        Some(Kind::StringValue(text)) => text,
        Some(Kind::NumberValue(number)) => number.to_string(),
        Some(Kind::BoolValue(flag)) => return write_part(&[flag.into()], canonical),
        Some(Kind::NullValue(_)) | None => String::new(),
    };
    write_part(text.as_bytes(), canonical);
    values.extend((!text.is_empty()).then(|| text.into_bytes()));
}
