//! Properties as a JSON object, with their order and types kept.

use std::fmt;

use quoit::Value;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value as Json, json};

#[derive(Debug, Default)]
pub struct Properties(pub Vec<(String, Value)>);

fn to_json(value: &Value) -> Json {
    match value {
        Value::Integer(number) => json!(number),
        Value::Float(number) if number.is_finite() => json!(number),
        // JSON has no number for these.
        Value::Float(number) => json!({ "float": number.to_string() }),
        other => json!(other.to_string()),
    }
}

fn from_json(json: Json) -> Option<Value> {
    match json {
        Json::String(text) => Some(Value::String(text)),
        Json::Number(number) if number.is_f64() => number.as_f64().map(Value::Float),
        Json::Number(number) => number.as_i64().map(Value::Integer),
        Json::Object(fields) if fields.len() == 1 => fields.get("float")?.as_str()?.parse().ok().map(Value::Float),
        _ => None,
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
        while let Some((name, json)) = map.next_entry::<String, Json>()? {
            if json.is_null() {
                continue;
            }
            let wrong = || A::Error::custom(format!("property {name:?} must be a string, a 64-bit integer or a float"));
            let value = from_json(json).ok_or_else(wrong)?;
            // Each takes at least four bytes of the headers.
            if self.0.len() > quoit::limits::HEADERS / 4 {
                return Err(A::Error::custom("there are too many properties"));
            }
            self.0.push((name, value));
        }
        Ok(self)
    }
}
