//! An Envoy bootstrap that someone else wrote, read the way Envoy reads it.

use anyhow::Result;
use serde_json::{Value, json};
use weir_core::config::Step;

use crate::plugin::BODY_BUFFER_FIELD;
use crate::yaml;

pub struct EnvoyFile(Value);

/// A place in the file, which may hold nothing.
#[derive(Clone)]
pub struct Node<'a> {
    pub value: &'a Value,
    pub path: String,
    pub steps: Vec<Step>,
}

impl EnvoyFile {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        yaml::parse_as_envoy(bytes).map(Self)
    }

    pub fn root(&self) -> Node<'_> {
        Node::root(&self.0)
    }

    pub fn listeners(&self) -> Vec<Node<'_>> {
        self.root().get("static_resources.listeners").items()
    }

    pub fn cluster(&self, name: &str) -> Option<Node<'_>> {
        self.root()
            .get("static_resources.clusters")
            .items()
            .into_iter()
            .find(|cluster| cluster.get("name").is(name))
    }

    /// The HTTP connection managers that clients connect to.
    pub fn gateways(&self) -> Vec<Node<'_>> {
        let listeners = self
            .listeners()
            .into_iter()
            .filter(|listener| !listener.get("internal_listener").exists());
        listeners.flat_map(|listener| listener.connection_managers()).collect()
    }
}

impl<'a> Node<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new(), steps: Vec::new() }
    }

    /// Follows a dotted path of snake_case fields, which Envoy also accepts in camelCase.
    pub fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |node, field| {
            let camel = camel_case(field);
            node.key(if node.value.get(&camel).is_some() { &camel } else { field })
        })
    }

    pub fn key(&self, key: &str) -> Self {
        let path =
            if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { value: &self.value[key], path, steps: self.append_step(Step::Field(key.to_owned())) }
    }

    fn append_step(&self, step: Step) -> Vec<Step> {
        [self.steps.as_slice(), &[step]].concat()
    }

    /// The items of a repeated field. Envoy takes a lone item without its list.
    pub fn items(&self) -> Vec<Self> {
        match self.value {
            Value::Null => Vec::new(),
            Value::Array(items) => {
                let item = |(index, value)| Self {
                    value,
                    path: format!("{}[{index}]", self.path),
                    steps: self.append_step(Step::Index(index)),
                };
                items.iter().enumerate().map(item).collect()
            }
            _ => vec![self.clone()],
        }
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub fn is(&self, text: &str) -> bool {
        self.text().eq_ignore_ascii_case(text)
    }

    pub fn flag(&self) -> Option<bool> {
        self.value.as_bool().or_else(|| self.text().parse().ok())
    }

    pub fn number(&self) -> Option<f64> {
        self.value.as_f64().or_else(|| self.text().parse().ok())
    }

    /// A `google.protobuf.Duration`, in either of its spellings.
    pub fn seconds(&self) -> Option<f64> {
        if self.value.is_object() {
            return Some(
                self.get("seconds").number().unwrap_or(0.0)
                    + self.get("nanos").number().unwrap_or(0.0) / 1e9,
            );
        }
        self.text().strip_suffix('s')?.parse().ok()
    }

    /// An `Any`'s message type and fields, seen through a `TypedStruct`.
    pub fn unpack(&self) -> (&'a str, Self) {
        match self.key("@type").text() {
            wrapper if wrapper.ends_with(".TypedStruct") => {
                (self.get("type_url").text(), self.get("value"))
            }
            message => (message, self.clone()),
        }
    }

    /// This extension's configuration, if its message type holds `part`.
    pub fn config_of(&self, part: &str) -> Option<Self> {
        let (message, fields) = self.get("typed_config").unpack();
        message.contains(part).then_some(fields)
    }

    /// A listener's network filters.
    pub fn network_filters(&self) -> Vec<Self> {
        let chains =
            [self.get("filter_chains").items(), self.get("default_filter_chain").items()].concat();
        chains.iter().flat_map(|chain| chain.get("filters").items()).collect()
    }

    pub fn connection_managers(&self) -> Vec<Self> {
        self.network_filters()
            .iter()
            .filter_map(|filter| filter.config_of(".HttpConnectionManager"))
            .collect()
    }

    /// A connection manager's routes, under the field that holds them. Buffer limits are left out: a refresh has no body.
    pub fn routes(&self) -> Option<Value> {
        let field = ["route_config", "rds", "scoped_routes"]
            .into_iter()
            .find(|field| self.get(field).exists())?;
        let mut routes = json!({field: self.get(field).value});
        remove_field(&mut routes, &[BODY_BUFFER_FIELD, &camel_case(BODY_BUFFER_FIELD)]);
        Some(routes)
    }

    /// A cluster's endpoint addresses.
    pub fn endpoints(&self) -> Vec<Self> {
        let localities = self.get("load_assignment.endpoints").items();
        let endpoints = localities.iter().flat_map(|locality| locality.get("lb_endpoints").items());
        endpoints.map(|endpoint| endpoint.get("endpoint.address")).collect()
    }
}

/// Removes the field that has one of `names`, at every depth.
fn remove_field(value: &mut Value, names: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !names.contains(&name.as_str()));
            fields.values_mut().for_each(|field| remove_field(field, names));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| remove_field(item, names)),
        _ => {}
    }
}

fn camel_case(field: &str) -> String {
    let mut words = field.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |mut name, word| {
        let mut letters = word.chars();
        name.extend(letters.next().map(|letter| letter.to_ascii_uppercase()));
        name + letters.as_str()
    })
}
