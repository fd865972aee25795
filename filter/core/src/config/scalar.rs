//! The small values that fields share. Each accepts what Envoy's YAML reader may turn it into.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, IntoDeserializer};

use super::Invalid;

/// Reads a type from any YAML scalar through `FromStr`, whose error says what was expected.
macro_rules! from_scalar {
    ($name:ident, $schema:tt) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = $crate::config::Text::deserialize(deserializer)?;
                text.0.trim().parse().map_err(serde::de::Error::custom)
            }
        }
        $crate::config::scalar::schema!($name, $schema);
    };
}

macro_rules! schema {
    ($name:ident, $schema:tt) => {
        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

pub(crate) use {from_scalar, schema};

/// A string, or a number or boolean as it is spelled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Text(pub String);

schema!(Text, {"type": ["string", "number", "boolean"]});

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde_json::Value;
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Null => Err(de::Error::custom("expected a value")),
            Value::Array(_) => Err(de::Error::custom("expected one value, not a list")),
            Value::Object(_) => Err(de::Error::custom(
                "expected text, not a mapping; quote it, with no space after a colon",
            )),
            other => Ok(Self(other.to_string())),
        }
    }
}

/// Reads an enum whose variants are in snake case, from text in any case and with `-` for `_`.
pub(super) fn deserialize_keyword<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(
    deserializer: D,
) -> Result<T, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    let keyword = match Text::deserialize(&value) {
        Ok(Text(text)) => text.trim().to_ascii_lowercase().replace('-', "_"),
        // An `Option` takes null.
        Err(error) => return T::deserialize(&value).map_err(|_| de::Error::custom(error)),
    };
    T::deserialize(&serde_json::Value::from(keyword)).map_err(de::Error::custom)
}

/// Safe as it is in Redis keys, metric names, headers and logs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub String);

from_scalar!(Name, {
    "description": "1 to 64 letters, digits, `-` or `_`.",
    "type": "string", "pattern": "^[A-Za-z0-9_-]{1,64}$"
});

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let is_valid = (1..=64).contains(&text.len()) && text.bytes().all(allowed);
        is_valid
            .then(|| Self(text.to_owned()))
            .ok_or("expected 1 to 64 letters, digits, `-` or `_`")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A whole number from 1 to [`Count::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count(pub u64);

from_scalar!(Count, {"type": "integer", "minimum": 1});

impl Count {
    /// Sums of counts stay exact in Lua's floats.
    pub const MAX: u64 = 1_000_000_000_000_000;
}

impl FromStr for Count {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.replace('_', "").parse::<f64>().ok();
        let whole = number
            .filter(|number| number.fract() == 0.0 && (1.0..=Self::MAX as f64).contains(number));
        whole.map(|number| Self(number as u64)).ok_or("expected a whole number from 1 to 10^15")
    }
}

/// A length of time, such as `250ms`, `30s` or `1h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

from_scalar!(Span, {
    "description": "A duration with its unit in lower case.",
    "type": ["string", "integer"], "examples": ["250ms", "30s", "1h"]
});

impl Span {
    pub fn check_timeout(self) -> Result<(), Invalid> {
        let is_valid = (Duration::from_millis(5)..=Duration::from_secs(60)).contains(&self.0);
        is_valid.then_some(()).ok_or_else(|| Invalid::new("expected 5ms to 60s"))
    }
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const TEN_YEARS: Duration = Duration::from_secs(3660 * 86_400);
        // To the parser, `5M` is five months.
        let duration = humantime::parse_duration(text)
            .ok()
            .filter(|span| *span <= TEN_YEARS && !text.contains('M'));
        duration.map(Self).ok_or("expected a duration with its unit in lower case, such as 250ms, 30s, 5m or 1h, up to ten years")
    }
}

/// A number of bytes, such as `64KiB` or `32MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

from_scalar!(Size, {
    "description": "A number of bytes, up to 1GiB.",
    "type": ["string", "integer"], "examples": ["64KiB", "32MiB"]
});

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = text.parse::<bytesize::ByteSize>().ok().filter(|size| size.0 <= 1 << 30);
        bytes
            .map(|size| Self(size.0 as usize))
            .ok_or("expected a size such as 64KiB or 32MiB, up to 1GiB")
    }
}

/// Ordered from least to most strict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Off,
    /// Counts and logs what it would do, and changes nothing that a client sees.
    Shadow,
    #[default]
    Enforce,
}

from_scalar!(Mode, {"enum": ["enforce", "shadow", "off", false]});

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Shadow => "shadow",
            Self::Enforce => "enforce",
        }
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "enforce" => Ok(Self::Enforce),
            "shadow" => Ok(Self::Shadow),
            // YAML 1.1, which Envoy and Kubernetes read, takes a bare `off` for false.
            "off" | "false" => Ok(Self::Off),
            _ => Err("expected enforce, shadow or off"),
        }
    }
}

/// A list, which may be written without brackets when it has one item.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrMany(PhantomData)).map(Self)
    }
}

struct OneOrMany<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for OneOrMany<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value or a list of them")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(map)).map(|item| vec![item])
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        T::deserialize(text.into_deserializer()).map(|item| vec![item])
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Vec<T>, E> {
        self.visit_str(&flag.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Vec<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Vec<T>, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(feature = "schema")]
impl<T: schemars::JsonSchema> schemars::JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("{}List", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let item = generator.subschema_for::<T>();
        schemars::json_schema!({"anyOf": [item, {"type": "array", "items": item}]})
    }
}
