//! The configuration reference, as Markdown made from the JSON Schema.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

pub fn markdown(schema: &Value) -> String {
    let mut reference = Reference {
        schema,
        titles: BTreeMap::new(),
        unwritten: VecDeque::new(),
        values: BTreeMap::new(),
    };
    let mut text = reference.section("Top level", "", schema);
    while let Some((path, mapping)) = reference.unwritten.pop_front() {
        text += &reference.section(&format!("`{path}`"), &format!("{path}."), mapping);
    }
    text += "\n## Values\n\n| Value | Meaning | Examples |\n|---|---|---|\n";
    for (name, value) in reference.values {
        let examples: Vec<_> = list(&value["examples"]).iter().map(literal).collect();
        text += &format!("| {name} | {} | {} |\n", description(value), examples.join(", "));
    }
    text
}

struct Reference<'a> {
    schema: &'a Value,
    /// Each mapping's section is named after the first field that holds it.
    titles: BTreeMap<&'a str, String>,
    unwritten: VecDeque<(String, &'a Value)>,
    values: BTreeMap<String, &'a Value>,
}

impl<'a> Reference<'a> {
    fn section(&mut self, title: &str, prefix: &str, mapping: &'a Value) -> String {
        let mut text = format!("\n## {title}\n\n");
        if !prefix.is_empty() && mapping["description"].is_string() {
            text += &format!("{}\n\n", description(mapping));
        }
        text += "| Field | Value | Meaning |\n|---|---|---|\n";
        let later = std::mem::take(&mut self.unwritten);
        for (name, field) in mapping["properties"].as_object().into_iter().flatten() {
            let is_required = list(&mapping["required"]).iter().any(|required| required == name);
            let mut meaning =
                vec![if is_required { "Required. " } else { "" }.to_owned() + &description(field)];
            let kind = self.kind(field, &format!("{prefix}{name}"), &mut meaning);
            text += &format!("| `{name}` | {kind} | {} |\n", meaning.join("<br>"));
        }
        self.unwritten.extend(later);
        text
    }

    /// Names what a field holds, and adds to `meaning` what each of its choices does.
    fn kind(&mut self, field: &'a Value, path: &str, meaning: &mut Vec<String>) -> String {
        if let Some(name) = field["$ref"].as_str().and_then(|target| target.rsplit('/').next()) {
            return self.definition(name, path, meaning);
        }
        if let Some(constant) = field.get("const") {
            meaning.extend(
                field
                    .get("description")
                    .map(|_| format!("{}: {}", literal(constant), description(field))),
            );
            return literal(constant);
        }
        let choices: Vec<_> =
            ["allOf", "anyOf", "oneOf"].iter().flat_map(|key| list(&field[key])).collect();
        let mut kinds: Vec<_> = match choices.as_slice() {
            [one, many] if many["items"] == **one => {
                return format!("{}, or a list", self.kind(one, path, meaning));
            }
            _ => choices.iter().map(|choice| self.kind(choice, path, meaning)).collect(),
        };
        kinds.extend(list(&field["enum"]).iter().filter(|choice| choice.is_string()).map(literal));
        kinds.retain(|kind| kind != "null");
        if !kinds.is_empty() {
            return kinds.join(", ");
        }
        match list(&field["type"]).first().unwrap_or(&field["type"]).as_str().expect("a type") {
            "array" => format!("list of {}", self.kind(&field["items"], path, meaning)),
            "object" => {
                format!("mapping to {}", self.kind(&field["additionalProperties"], path, meaning))
            }
            "string" => "text".to_owned(),
            other => other.to_owned(),
        }
    }

    fn definition(&mut self, name: &'a str, path: &str, meaning: &mut Vec<String>) -> String {
        let definition = &self.schema["definitions"][name];
        if definition["properties"].is_object() {
            // A match is first met under `exempt`, but is the same everywhere.
            let title = self.titles.entry(name).or_insert_with(|| {
                let path = if name == "Match" { "match" } else { path };
                self.unwritten.push_back((path.to_owned(), definition));
                path.to_owned()
            });
            return format!("[mapping](#{})", title.replace('.', ""));
        }
        let is_scalar = definition.get("type").is_some() && definition.get("enum").is_none();
        if is_scalar && definition.get("description").is_some() {
            self.values.insert(name.to_owned(), definition);
            return format!("[{name}](#values)");
        }
        let example = list(&definition["examples"])
            .first()
            .map(|example| format!(" such as {}", literal(example)));
        self.kind(definition, path, meaning) + &example.unwrap_or_default()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn literal(value: &Value) -> String {
    format!("`{}`", value.as_str().map_or_else(|| value.to_string(), String::from))
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}
