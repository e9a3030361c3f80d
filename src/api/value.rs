//! The values of properties.

use std::fmt;

use crate::format::extension::{self, BOOLEAN, FLOAT, INTEGER, STRING};

/// A property's value. It comes back with the type that it was pushed with.
///
/// ```
/// use quoit::Value;
///
/// assert_eq!(Value::from(7), Value::Integer(7));
/// assert_ne!(Value::from(7), Value::from("7"));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A whole number.
    Integer(i64),
    /// A floating-point number.
    Float(f64),
    /// Text.
    String(String),
    /// True or false.
    Boolean(bool),
}

impl Value {
    /// Appends the extension entry for a property whose name is within its limit.
    pub(crate) fn encode(&self, name: &str, out: &mut Vec<u8>) {
        let mut append =
            |tag: u8, bytes: &[u8]| extension::append(out, tag, &[&[name.len() as u8], name.as_bytes(), bytes]);
        match self {
            Self::Integer(number) => append(INTEGER, &number.to_le_bytes()),
            Self::Float(number) => append(FLOAT, &number.to_le_bytes()),
            Self::String(text) => append(STRING, text.as_bytes()),
            Self::Boolean(truth) => append(BOOLEAN, &[u8::from(*truth)]),
        }
    }

    /// The name of the property in an extension entry, if it is one.
    pub(crate) fn name_in((tag, entry): (u8, &[u8])) -> Option<&str> {
        Some(extension::property(entry).filter(|_| matches!(tag, INTEGER | FLOAT | STRING | BOOLEAN))?.0)
    }

    /// The property in an extension entry, if it is one.
    pub(crate) fn decode((tag, entry): (u8, &[u8])) -> Option<(&str, Self)> {
        let (name, bytes) = extension::property(entry)?;
        let value = match tag {
            INTEGER => Self::Integer(i64::from_le_bytes(bytes.try_into().ok()?)),
            FLOAT => Self::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
            STRING => Self::String(str::from_utf8(bytes).ok()?.into()),
            BOOLEAN => Self::Boolean(*bytes.first()? != 0),
            _ => return None,
        };
        Some((name, value))
    }

    /// The property called `name` in an extension.
    pub(crate) fn find(extension: &[u8], name: &str) -> Option<Self> {
        Some(Self::decode(extension::entries(extension).find(|&entry| Self::name_in(entry) == Some(name))?)?.1)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::String(text) => text.fmt(f),
            Self::Boolean(truth) => truth.fmt(f),
        }
    }
}

macro_rules! convert {
    ($($variant:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

convert! {
    Integer: i64, i32, u32;
    Float: f64, f32;
    String: String, &str;
    Boolean: bool;
}
