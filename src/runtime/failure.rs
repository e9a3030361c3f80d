//! Errors and panics in the user's code.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Any error of a handler or a step. `?` converts into it, and so does `"text".into()`.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// How a call of the user's code ended, if not well.
#[derive(Debug)]
pub(super) enum Mishap {
    Error(Failure),
    Panic(Box<dyn Any + Send>),
}

impl Mishap {
    /// Calls the user's code. What a panic leaves of the user's own state is the user's affair, as it is with a thread.
    pub fn catch<T>(call: impl FnOnce() -> Result<T, Failure>) -> Result<T, Self> {
        Self::catch_panic(call)?.map_err(Self::Error)
    }

    pub fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T, Self> {
        catch_unwind(AssertUnwindSafe(call)).map_err(Self::Panic)
    }

    /// The words that travel with the message.
    #[cold]
    pub fn note(&self) -> String {
        match self {
            Self::Error(error) => error.to_string(),
            Self::Panic(payload) => {
                let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
                text.map_or_else(|| "panicked".into(), |text| format!("panicked: {text}"))
            }
        }
    }
}

impl From<crate::Error> for Mishap {
    #[cold]
    fn from(error: crate::Error) -> Self {
        Self::Error(error.into())
    }
}
