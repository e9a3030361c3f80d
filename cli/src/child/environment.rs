//! A message's headers as environment variables.

use std::process::Command;

use quoit::Job;

use crate::json::Properties;

const PROPERTY: &str = "QUOIT_PROP_";

/// Sets the variables for `job`, and removes those that this process inherited for some other message.
pub fn describe(command: &mut Command, job: &Job<'_>) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(PROPERTY.as_bytes())) {
        command.env_remove(name);
    }
    let properties = Properties(job.properties().map(|(name, value)| (name.into(), value)).collect());
    let headers = [
        ("QUOIT_ID", Some(job.id().to_string())),
        ("QUOIT_ATTEMPT", Some((job.requeue_count() + 1).to_string())),
        ("QUOIT_DELIVERY_COUNT", Some(job.delivery_count().to_string())),
        ("QUOIT_REQUEUE_COUNT", Some(job.requeue_count().to_string())),
        ("QUOIT_DESTINATION", Some(job.destination().into())),
        ("QUOIT_PRIORITY", Some(job.priority().to_string())),
        ("QUOIT_PERSISTENT", Some(job.is_persistent().to_string())),
        ("QUOIT_BORN_TIMESTAMP", Some(job.born_timestamp().to_string())),
        ("QUOIT_BORN_HOST", Some(job.born_host().into())),
        ("QUOIT_QUEUE_TIMESTAMP", Some(job.queue_timestamp().to_string())),
        ("QUOIT_EXPIRES_AT", job.expires_at().map(|end| end.to_string())),
        ("QUOIT_KEY", job.key().map(String::from)),
        ("QUOIT_GROUP", job.group().map(String::from)),
        ("QUOIT_DEDUP", job.dedup().map(String::from)),
        ("QUOIT_CORRELATION_ID", job.correlation_id().map(String::from)),
        ("QUOIT_TRACE_ID", job.trace_id().map(String::from)),
        ("QUOIT_NOTE", job.note().map(String::from)),
        ("QUOIT_PROPERTIES", serde_json::to_string(&properties).ok()),
    ];
    let mut set = |name: &str, value: Option<String>| match value {
        // A variable cannot hold a zero byte.
        Some(value) => _ = command.env(name, value.replace('\0', "\u{fffd}")),
        None => _ = command.env_remove(name),
    };
    for (name, value) in headers {
        set(name, value);
    }
    for (name, value) in &properties.0 {
        let letters = name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' });
        set(&PROPERTY.chars().chain(letters).collect::<String>(), Some(value.to_string()));
    }
}
