//! What can go wrong in setting up a worker, or a list of them.

use std::net::SocketAddr;

/// A result whose error is this crate's [`Error`], unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why workers were not listed, or one did not serve. A call's errors are those of `rlx-runtime`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An entry in a list of workers is malformed.
    #[error(
        "worker {position}: expected host:port, found {found}\n  \
         help: a list of workers, as in RLX_WORKERS, is host:port,host:port with no comma at its end"
    )]
    Address {
        /// Its place in the list, from 1.
        position: usize,
        /// The entry, unless it may hold a secret.
        found: String,
    },
    /// A token cannot be sent in a header.
    #[error("expected a token of 16 to 1024 visible ASCII characters")]
    Token,
    /// A client would let the network see its token.
    #[error(
        "the token would reach {0} in clear text\n  \
         help: name the certificate to trust in RLX_WORKER_CA, or set RLX_WORKER_INSECURE=1"
    )]
    ClearText(String),
    /// A worker would be open to the network.
    #[error(
        "{0} is not a loopback address, so it needs a token and TLS\n  \
         help: give --token-file, --tls-cert and --tls-key, or --insecure to do without"
    )]
    Exposed(SocketAddr),
    /// A certificate or a key cannot be used.
    #[error("TLS: {0}")]
    Tls(String),
    /// The system or the device has failed a worker.
    #[error("{0}")]
    Serving(String),
}

/// The innermost cause, since the transport's outer errors say only that it has failed.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().unwrap_or(error).to_string()
}
