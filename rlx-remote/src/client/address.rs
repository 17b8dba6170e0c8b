//! A worker's `host:port`, and how a connection to it is set up.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;
use std::time::Duration;

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use super::Access;
use super::health::{PROBE, SILENCE};
use crate::error::root_cause;
use crate::protocol::{FRAME_BYTES, WINDOW_BYTES};
use crate::{Error, Result};

/// The time for an HTTP/2 ping, which finds a dead connection to a worker that is well. It waits behind
/// up to a window of data, and this lets that pass at just over 1 Mbit/s.
const PING: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// An IPv6 address has its brackets.
    host: String,
    port: NonZeroU16,
}

impl Address {
    /// The entries of `host:port,host:port`, each once. A blank list has none.
    pub fn list(text: &str) -> Result<Vec<Address>> {
        let mut addresses = Vec::new();
        for (entry, position) in text.split(',').map(str::trim).zip(1..) {
            match Address::parse(entry) {
                Some(address) if addresses.contains(&address) => {}
                Some(address) => addresses.push(address),
                None if text.trim().is_empty() => {}
                None => {
                    let is_secret = entry.contains('@');
                    let found = if is_secret { "a login".into() } else { format!("{entry:?}") };
                    return Err(Error::Address { position, found });
                }
            }
        }
        Ok(addresses)
    }

    fn parse(entry: &str) -> Option<Address> {
        let (host, port) = entry.rsplit_once(':')?;
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
        };
        let is_host = match bracketed(host) {
            Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
            None if host.chars().all(|c| c.is_ascii_digit() || c == '.') => {
                host.parse::<Ipv4Addr>().is_ok()
            }
            None => host.len() < 255 && host.trim_end_matches('.').split('.').all(is_label),
        };
        let port = port.parse().ok().filter(|_| is_host && !port.starts_with('+'))?;
        Some(Address { host: host.to_ascii_lowercase(), port })
    }

    /// By its spelling alone: any other name might resolve to anything.
    fn is_loopback(&self) -> bool {
        let ip = self.bare_host().parse::<std::net::IpAddr>();
        self.host == "localhost" || ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
    }

    fn bare_host(&self) -> &str {
        bracketed(&self.host).unwrap_or(&self.host)
    }

    /// Connects nothing yet.
    pub fn endpoint(&self, access: &Access) -> Result<Endpoint> {
        let is_clear = access.trusted.is_none();
        if is_clear && access.token.is_some() && !self.is_loopback() && !access.insecure {
            return Err(Error::ClearText(self.to_string()));
        }
        let failure = |error| Error::Tls(root_cause(&error));
        let scheme = if is_clear { "http" } else { "https" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{self}"))
            .map_err(failure)?
            .connect_timeout(PROBE)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .http2_max_local_error_reset_streams(None)
            .http2_keep_alive_interval(SILENCE)
            .keep_alive_timeout(PING);
        let Some(pem) = &access.trusted else { return Ok(endpoint) };
        if !String::from_utf8_lossy(pem).contains("-----BEGIN CERTIFICATE-----") {
            return Err(Error::Tls("expected certificates to trust as PEM, found none".into()));
        }
        let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
        endpoint.tls_config(config.domain_name(self.bare_host()).timeout(PROBE)).map_err(failure)
    }
}

fn bracketed(host: &str) -> Option<&str> {
    host.strip_prefix('[')?.strip_suffix(']')
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Token;

    #[test]
    fn a_list_has_each_worker_once() {
        let list = Address::list(" a-1.test:1, [::1]:2 ,127.0.0.1:65535,A-1.test:1").unwrap();
        let shown = Vec::from_iter(list.iter().map(Address::to_string));
        assert_eq!(shown, ["a-1.test:1", "[::1]:2", "127.0.0.1:65535"]);
        assert_eq!(Address::list(" "), Ok(Vec::new()));
    }

    #[test]
    fn a_malformed_entry_is_an_error_that_names_it() {
        let entries = ["", "a", "a:", ":1", "a:0", "a:65536", "a:+1", "::1:2", "[a]:1", "1.2.3:4"];
        for entry in entries.into_iter().chain(["http://a:1", "a b:1", "a..b:1", "a:1/x"]) {
            let found = format!("{entry:?}");
            assert_eq!(
                Address::list(&format!("a:1,{entry}")),
                Err(Error::Address { position: 2, found })
            );
        }
        assert!(!Address::list("me:secret@a:1").unwrap_err().to_string().contains("secret"));
    }

    #[test]
    fn a_token_leaves_loopback_in_clear_text_only_with_the_flag() {
        let access = Access { token: Token::new("0123456789abcdef").ok(), ..Access::default() };
        let allows = |entry, access| Address::parse(entry).unwrap().endpoint(access).is_ok();
        let insecure = Access { insecure: true, ..access.clone() };
        for entry in ["localhost:1", "127.0.0.2:1", "[::1]:1"] {
            assert!(allows(entry, &access));
        }
        for entry in ["worker.test:1", "localhost.test:1", "127.0.0.1.test:1", "[::]:1"] {
            assert!(!allows(entry, &access) && allows(entry, &insecure));
        }
    }
}
