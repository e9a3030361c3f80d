//! Properties as a JSON object, with their order and types kept.

use std::fmt;

use quoit::Value;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use crate::terminal::preview;

#[derive(Debug, Default)]
pub struct Properties(pub Vec<(String, Value)>);

fn to_json(value: &Value) -> Json {
    match value {
        Value::Boolean(truth) => json!(truth),
        Value::Integer(number) => json!(number),
        Value::Float(number) if number.is_finite() => json!(number),
        // JSON has no number for these.
        Value::Float(number) => json!({ "float": number.to_string() }),
        other => json!(other.to_string()),
    }
}

/// A float that JSON has no number for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spelled {
    float: String,
}

/// Reads a value from its JSON text, since a parser would round a long integer, and build an array of any size.
fn from_json(json: &str) -> Result<Value, &'static str> {
    const KINDS: &str = "a string, a number or a boolean";
    match json.as_bytes() {
        b"true" => Ok(Value::Boolean(true)),
        b"false" => Ok(Value::Boolean(false)),
        [b'"', ..] => serde_json::from_str(json).map(Value::String).map_err(|_| "a string of whole characters"),
        [b'[', ..] => Err(KINDS),
        [b'{', ..] => {
            let spelled = serde_json::from_str::<Spelled>(json).ok();
            spelled.and_then(|spelled| spelled.float.parse().ok()).map(Value::Float).ok_or(KINDS)
        }
        _ if json.contains(['.', 'e', 'E']) => {
            serde_json::from_str(json).map(Value::Float).map_err(|_| "a number that fits a 64-bit float")
        }
        _ => json.parse().map(Value::Integer).map_err(|_| "in quotes, since it does not fit a signed 64-bit integer"),
    }
}

impl Serialize for Properties {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, to_json(value))))
    }
}

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Properties {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of properties")
    }

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, json)) = map.next_entry::<String, &RawValue>()? {
            if json.get() == "null" {
                continue;
            }
            let value = from_json(json.get()).map_err(|rule| {
                let (name, found) = (preview(&name, 60), preview(json.get(), 40));
                A::Error::custom(format!("property \"{name}\" must be {rule}; found {found}"))
            })?;
            // Each takes at least four bytes of the headers.
            if self.0.len() > quoit::limits::HEADERS / 4 {
                return Err(A::Error::custom("there are too many properties"));
            }
            self.0.push((name, value));
        }
        Ok(self)
    }
}
