//! The secret that a worker and its clients share.

use std::fmt;

use http::HeaderValue;
use ring::digest::{SHA256, digest};

use crate::{Error, Result};

/// A bearer token. It cannot be printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(HeaderValue);

impl Token {
    /// White space around it is dropped, since a file ends in a line feed. So is a byte order mark.
    pub fn new(text: &str) -> Result<Token> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if !(16..=1024).contains(&text.len()) || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Token);
        }
        let mut value = HeaderValue::try_from(format!("Bearer {text}")).or(Err(Error::Token))?;
        value.set_sensitive(true);
        Ok(Token(value))
    }

    /// The value of the `authorization` header.
    pub(crate) fn header(&self) -> &HeaderValue {
        &self.0
    }

    /// Digests are compared, so that the time taken says nothing of how much of a guess is right.
    pub(crate) fn admits(&self, offered: &HeaderValue) -> bool {
        let [own, offered] = [&self.0, offered].map(|value| digest(&SHA256, value.as_bytes()));
        own.as_ref() == offered.as_ref()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
