//! Server URLs, and the secrets in them. No error here quotes its input.

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

const MALFORMED: &str = "the URL is not like nats://HOST:PORT or tls://USER:PASSWORD@HOST:PORT \
    (it is not shown, in case it holds a secret; in a password, write a comma as %2C)";

#[derive(Clone, PartialEq, Eq)]
enum Login {
    Token(String),
    Password { user: String, password: String },
}

impl Login {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| MALFORMED);
        Ok(match text.split_once(':') {
            Some((user, password)) => Self::Password { user: decode(user)?, password: decode(password)? },
            None => Self::Token(decode(text)?),
        })
    }

    fn from_environment() -> Option<Self> {
        let read = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let password = |user: String| Self::Password { user, password: read("NATS_PASSWORD").unwrap_or_default() };
        read("NATS_USER").map(password).or_else(|| read("NATS_TOKEN").map(Self::Token))
    }
}

/// The servers of one cluster, and apart from them the login.
pub struct Address {
    pub servers: Vec<ServerAddr>,
    login: Option<Login>,
}

impl Address {
    pub fn parse(urls: &str) -> Result<Self, &'static str> {
        let (mut servers, mut login) = (Vec::new(), None);
        for url in urls.split(',').map(str::trim) {
            let (scheme, rest) = url.split_once("://").unwrap_or(("nats", url));
            let scheme = scheme.to_ascii_lowercase();
            let (secret, host) = rest.rsplit_once('@').map_or((None, rest), |(secret, host)| (Some(secret), host));
            if let Some(given) = secret.map(Login::parse).transpose()? {
                // Otherwise the start of a password with a comma would pass for a host.
                if !servers.is_empty() && login.as_ref() != Some(&given) {
                    return Err("several URLs share the login of the first; in a password, write a comma as %2C");
                }
                login = Some(given);
            }
            let host = host.strip_suffix('/').unwrap_or(host);
            let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
            if !matches!(&*scheme, "nats" | "tls") || !plain || host.is_empty() {
                return Err(MALFORMED);
            }
            servers.push(format!("{scheme}://{host}").parse().map_err(|_| MALFORMED)?);
        }
        Ok(Self { servers, login: login.or_else(Login::from_environment) })
    }

    pub fn log_in(&self, options: ConnectOptions) -> ConnectOptions {
        match self.login.clone() {
            Some(Login::Token(token)) => options.token(token),
            Some(Login::Password { user, password }) => options.user_and_password(user, password),
            None => options,
        }
    }

    /// The URLs without their login.
    pub fn shown(&self) -> String {
        self.servers.iter().map(ServerAddr::as_url_str).collect::<Vec<_>>().join(",")
    }

    /// Text from a library or a server, which might repeat what it was sent.
    pub fn scrub(&self, text: impl ToString) -> String {
        match &self.login {
            Some(Login::Token(secret) | Login::Password { password: secret, .. }) if !secret.is_empty() => {
                text.to_string().replace(secret, "***")
            }
            _ => text.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_kept_apart() {
        let address = Address::parse("TLS://me:p@s/s%2C#@a:1/, [::1]:2").unwrap();
        assert_eq!(address.shown(), "tls://a:1,nats://[::1]:2");
        assert!(address.login == Some(Login::Password { user: "me".into(), password: "p@s/s,#".into() }));
        assert_eq!(address.scrub("bad p@s/s,#"), "bad ***");
    }

    #[test]
    fn malformed_urls_are_refused() {
        for url in ["", "http://a", "nats://", "a:b", "a:99999", "a/b", "a?token=b", "nats://me:12,34@a", "a,", "é"] {
            assert!(Address::parse(url).is_err(), "{url}");
        }
    }
}
