//! The line and column of each node of a YAML or JSON document.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer};
use serde_saphyr::{Location, Spanned};
use weir_core::config::Step;

/// Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl From<Location> for Position {
    fn from(location: Location) -> Self {
        Self { line: location.line() as usize, column: location.column() as usize }
    }
}

/// The children of a node; a scalar has none. Behind an alias, they are where the anchor defines them.
#[derive(Default)]
pub struct PositionTree(HashMap<Step, Child>);

struct Child {
    /// Of the field's key, or of the list item.
    entry: Position,
    value: Position,
    tree: PositionTree,
}

impl PositionTree {
    /// Returns the position of the node at `path`, or of its nearest ancestor if it is missing.
    /// That is a scalar's own position unless `prefers_key` is set, and otherwise that of the key.
    pub fn find_position(&self, path: &[Step], prefers_key: bool) -> Position {
        let (mut tree, mut position) = (self, Position { line: 1, column: 1 });
        for (depth, step) in (1..).zip(path) {
            let Some(child) = tree.0.get(step) else { break };
            let is_scalar = depth == path.len() && child.tree.0.is_empty();
            position = if is_scalar && !prefers_key { child.value } else { child.entry };
            tree = &child.tree;
        }
        position
    }
}

impl<'de> Deserialize<'de> for PositionTree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<PositionTree, E> {
            Ok(PositionTree::default())
        }
    )*};
}

impl<'de> de::Visitor<'de> for TreeVisitor {
    type Value = PositionTree;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any YAML node")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<PositionTree, E> {
        Ok(PositionTree::default())
    }

    fn visit_none<E: de::Error>(self) -> Result<PositionTree, E> {
        self.visit_unit()
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<PositionTree, A::Error> {
        let mut children = HashMap::new();
        while let Some(item) = items.next_element::<Spanned<PositionTree>>()? {
            let child = Child {
                entry: item.referenced.into(),
                value: item.defined.into(),
                tree: item.value,
            };
            children.insert(Step::Index(children.len()), child);
        }
        Ok(PositionTree(children))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<PositionTree, A::Error> {
        let mut children = HashMap::new();
        while let Some((key, field)) = map.next_entry::<Spanned<String>, Spanned<PositionTree>>()? {
            let child =
                Child { entry: key.defined.into(), value: field.defined.into(), tree: field.value };
            children.insert(Step::Field(key.value), child);
        }
        Ok(PositionTree(children))
    }
}
