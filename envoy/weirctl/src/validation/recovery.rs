//! Continues past values that cannot be read, since serde stops at the first.
//!
//! Each node is parsed alone, inside a document that holds only its ancestors. A node that fails is
//! reported, and then corrected or removed, so that the rest can still be checked.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};
use weir_core::config::{Config, ConfigError, Step};

use super::suggestions::{
    list_similar_words, list_text_candidates, list_value_candidates, suggest_path_field,
};
use crate::diagnostics::Diagnostic;

/// A removed field, and a phrase in the messages that its absence causes elsewhere in its limit or rule.
const CONSEQUENCES: [(&str, &str); 5] = [
    ("algorithm", "`algorithm"),
    ("match", "path_template`"),
    ("path_template", "path_template`"),
    ("rate", "with a rate per"),
    ("max_ttl", "`max_ttl`"),
];

/// Fields that hold one mapping, and are often mistaken for lists.
const MAPPING_FIELDS: [&str; 3] = ["match", "cache", "admin"];

/// Paths are those of the repaired document, unless named `original`.
pub struct Recovery<'d> {
    original: &'d Value,
    errors: Vec<Diagnostic>,
    /// The last step that a renamed field or a shifted list item has in the original document.
    original_steps: HashMap<Vec<Step>, Step>,
    /// Fields that were removed or given a placeholder. Faults in them have been reported.
    replaced_paths: HashSet<Vec<Step>>,
    /// For each limit or rule, the phrases of `CONSEQUENCES` that apply.
    consequences: HashMap<Vec<Step>, HashSet<&'static str>>,
    placeholder_count: usize,
}

impl<'d> Recovery<'d> {
    pub fn new(original: &'d Value) -> Self {
        Self {
            original,
            errors: Vec::new(),
            original_steps: HashMap::new(),
            replaced_paths: HashSet::new(),
            consequences: HashMap::new(),
            placeholder_count: 0,
        }
    }

    /// Returns the configuration that remains, and the document that it was parsed from.
    pub fn parse_config(&mut self) -> (Option<Config>, Value) {
        if let Ok(config) = Config::parse(self.original) {
            return (Some(config), self.original.clone());
        }
        let repaired = self.repair_node(&[], self.original.clone()).unwrap_or_default();
        (Config::parse(&repaired).ok(), repaired)
    }

    pub fn into_errors(self) -> Vec<Diagnostic> {
        self.errors
    }

    /// Whether a value outside all lists was removed, so that the configuration has a default in its place.
    pub fn has_lost_setting(&self) -> bool {
        self.replaced_paths
            .iter()
            .any(|path| path.iter().all(|step| matches!(step, Step::Field(_))))
    }

    /// Returns `error` with its path in the original document, or `None` if a repair caused it.
    pub fn restore_error(&self, error: ConfigError) -> Option<ConfigError> {
        let path = &error.steps;
        let is_replaced =
            (1..=path.len()).any(|length| self.replaced_paths.contains(&path[..length]));
        let phrases = self.consequences.get(get_rule_path(path));
        let is_consequence =
            phrases.into_iter().flatten().any(|phrase| error.message.contains(phrase));
        (!is_replaced && !is_consequence).then(|| self.build_error(path, &error.message))
    }

    fn build_error(&self, path: &[Step], message: &str) -> ConfigError {
        let steps = path
            .iter()
            .enumerate()
            .map(|(index, step)| self.original_steps.get(&path[..=index]).unwrap_or(step));
        ConfigError::new(steps.cloned(), message, self.original)
    }

    fn add_error(&mut self, path: &[Step], message: &str, is_about_key: bool) {
        self.errors.push(Diagnostic { is_about_key, ..self.build_error(path, message).into() });
    }

    /// Returns `value` with its faults reported and repaired, or `None` if nothing of it can be kept.
    fn repair_node(&mut self, path: &[Step], value: Value) -> Option<Value> {
        let Some(error) = parse_node(path, &value) else { return Some(value) };
        let is_inside = error.steps.len() > path.len();
        match value {
            // Serde would read the items as the mapping's fields, in order.
            Value::Array(_)
                if path.is_empty() || MAPPING_FIELDS.contains(&get_field_name(path)) =>
            {
                self.add_error(path, "expected one mapping, not a list", false);
                None
            }
            Value::Array(items) if is_inside => self.repair_list(path, items),
            Value::Object(fields) if is_inside || get_missing_field(&error).is_some() => {
                self.repair_mapping(path, fields)
            }
            value => self.repair_value(path, &value, &error.message),
        }
    }

    fn repair_value(&mut self, path: &[Step], value: &Value, message: &str) -> Option<Value> {
        let is_item = matches!(path.last(), Some(Step::Index(_)));
        let list_path = &path[..path.len() - usize::from(is_item)];
        // A token may have been written in place of its hash, so no suggestion may repeat it.
        let candidates = if get_field_name(list_path) == "sha256" {
            Vec::new()
        } else {
            list_value_candidates(value, message)
        };
        let intended = candidates.into_iter().find(|candidate| {
            parse_node(if candidate.is_array() { list_path } else { path }, candidate).is_none()
        });
        let hint = match (&intended, suggest_path_field(get_field_name(list_path), value)) {
            (Some(Value::Array(_)), _) if value.is_object() => {
                "; write a list, with `- ` before each item".to_owned()
            }
            (Some(list @ Value::Array(_)), _) => {
                format!("; write a list: {}", list.to_string().replace("\",\"", "\", \""))
            }
            (Some(Value::String(text)), _) => format!("; did you mean `{text}`?"),
            (_, Some(field)) => format!("; write {field}"),
            _ => String::new(),
        };
        self.add_error(path, &format!("{message}{hint}"), false);
        intended.filter(Value::is_string)
    }

    fn repair_list(&mut self, path: &[Step], items: Vec<Value>) -> Option<Value> {
        let mut kept_items = Vec::new();
        for (original_index, item) in items.into_iter().enumerate() {
            let item_path = append_step(path, Step::Index(kept_items.len()));
            if original_index != kept_items.len() {
                self.original_steps.insert(item_path.clone(), Step::Index(original_index));
            }
            kept_items.extend(self.repair_node(&item_path, item));
        }
        Some(Value::Array(kept_items))
            .filter(|list| *list != json!([]) && parse_node(path, list).is_none())
    }

    fn repair_mapping(&mut self, path: &[Step], fields: Map<String, Value>) -> Option<Value> {
        let error_count = self.errors.len();
        let mut taken_keys = HashSet::<String>::from_iter(fields.keys().cloned());
        let mut mapping = json!({});
        for (key, value) in fields {
            let Some(key) = self.repair_key(path, key, &mut taken_keys) else { continue };
            let field_path = append_step(path, Step::Field(key.clone()));
            match self.repair_node(&field_path, value) {
                Some(value) => mapping[key] = value,
                None => self.remove_field(field_path, &mut mapping),
            }
        }
        let has_faults = self.errors.len() > error_count;
        if has_faults && is_match(path) {
            // A match that lost a field must not appear to cover later rules.
            mapping["route"] = self.create_placeholder("name")?;
        }
        while let Some(error) = parse_node(path, &mapping) {
            let Some(field) = get_missing_field(&error) else {
                if !has_faults {
                    self.add_error(path, &error.message, false);
                }
                return None;
            };
            let field_path = append_step(path, Step::Field(field.to_owned()));
            if self.replaced_paths.insert(field_path) {
                self.add_error(path, &error.message, false);
            }
            mapping[field] = self.create_placeholder(field)?;
        }
        Some(mapping)
    }

    fn remove_field(&mut self, path: Vec<Step>, mapping: &mut Value) {
        let field = get_field_name(&path);
        let phrases =
            CONSEQUENCES.into_iter().filter(|(cause, _)| *cause == field).map(|(_, phrase)| phrase);
        self.consequences.entry(get_rule_path(&path).to_vec()).or_default().extend(phrases);
        if field == "match" {
            mapping["match"] = self.create_placeholder("match").unwrap_or_default();
        }
        self.replaced_paths.insert(path);
    }

    /// Returns `key` if the mapping at `path` can have it, and otherwise the key that was probably meant.
    fn repair_key(
        &mut self,
        path: &[Step],
        key: String,
        taken_keys: &mut HashSet<String>,
    ) -> Option<String> {
        let is_source = get_field_name(path) == "where";
        let key_path = append_step(path, Step::Field(key.clone()));
        let find_fault = |key: &str| {
            let error = parse_node(path, &json!({key: "x"}));
            let is_key_fault = |error: &ConfigError| {
                is_source
                    || error.steps.len() == path.len() + 1
                        && error.message.starts_with("unknown field")
            };
            error.filter(is_key_fault).map(|error| error.message)
        };
        let Some(message) = find_fault(&key) else { return Some(key) };
        let candidates = match is_source {
            true => Vec::from_iter(list_text_candidates(&key, &message)),
            false => list_similar_words(&key, &message).into_iter().map(str::to_owned).collect(),
        };
        let intended = candidates.into_iter().find(|candidate| find_fault(candidate).is_none());
        let message = match (&intended, message.split_once(", expected")) {
            (Some(intended), Some((unknown, _))) => {
                format!("{unknown}; did you mean `{intended}`?")
            }
            (Some(intended), None) => format!("{message}; did you mean `{intended}`?"),
            (None, _) => message,
        };
        self.add_error(&key_path, &message, true);
        let intended = intended.filter(|intended| taken_keys.insert(intended.clone()))?;
        self.original_steps
            .insert(append_step(path, Step::Field(intended.clone())), Step::Field(key));
        Some(intended)
    }

    /// Returns a valid and unique value for a required field.
    fn create_placeholder(&mut self, field: &str) -> Option<Value> {
        self.placeholder_count += 1;
        let name = format!("unnamed-{}", self.placeholder_count);
        Some(match field {
            "name" | "body" => json!(name),
            "match" => json!({"route": name}),
            "default" | "capacity" => json!(1),
            "reserve" => json!({"default": 1}),
            "from" => json!("response_header:x-cost"),
            "id" => json!("path"),
            "sha256" => json!(format!("{:064x}", self.placeholder_count)),
            "allow" => json!("status"),
            _ => return None,
        })
    }
}

/// Returns the first fault in `value`, were it at `path`. Its ancestors may lack required fields.
fn parse_node(path: &[Step], value: &Value) -> Option<ConfigError> {
    let document = path.iter().rev().fold(value.clone(), |child, step| match step {
        Step::Field(key) => Value::Object(Map::from_iter([(key.clone(), child)])),
        Step::Index(_) => Value::Array(vec![child]),
    });
    Config::parse(&document).err().filter(|error| error.steps.len() >= path.len())
}

fn get_missing_field(error: &ConfigError) -> Option<&str> {
    error.message.strip_prefix("missing field `")?.strip_suffix('`')
}

fn append_step(path: &[Step], step: Step) -> Vec<Step> {
    [path, &[step]].concat()
}

/// Returns an empty name if `path` does not end in a field.
fn get_field_name(path: &[Step]) -> &str {
    if let Some(Step::Field(name)) = path.last() { name } else { "" }
}

fn is_match(path: &[Step]) -> bool {
    let list_path = if let [list_path @ .., Step::Index(_)] = path { list_path } else { path };
    matches!(get_field_name(list_path), "match" | "except" | "exempt")
}

/// Returns the path of the limit or rule that `path` is in.
fn get_rule_path(path: &[Step]) -> &[Step] {
    &path
        [..path.iter().position(|step| matches!(step, Step::Index(_))).map_or(0, |index| index + 1)]
}
