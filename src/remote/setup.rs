//! The workers that a user names to the command or to Python, completed from the environment.

use std::env;
use std::path::{Path, PathBuf};

use rlx_remote::{Access, Token, Workers};

use crate::{Error, Result};

/// What a user has said of workers. Each part that is left out is read from the environment.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// `host:port,host:port`, or else `RLX_WORKERS`.
    pub list: Option<String>,
    /// A file with the token, or else the token itself in `RLX_WORKER_TOKEN`.
    pub token_file: Option<PathBuf>,
    /// A PEM file of the certificates to trust, or else the one that `RLX_WORKER_CA` names.
    pub trusted_file: Option<PathBuf>,
    /// See [`Access::insecure`]. `RLX_WORKER_INSECURE=1` says the same.
    pub insecure: bool,
}

impl Setup {
    /// Reads the files and the environment. It connects nothing.
    pub fn workers(&self) -> Result<Workers> {
        let from_variable = || variable("RLX_WORKERS").map(|list| list.to_string_lossy().into());
        let list = self.list.clone().or_else(from_variable).unwrap_or_default();
        if list.is_empty() {
            return Ok(Workers::default());
        }
        let trusted =
            self.trusted_file.clone().or_else(|| variable("RLX_WORKER_CA").map(Into::into));
        let access = Access {
            token: token(self.token_file.as_deref())?,
            trusted: trusted.as_deref().map(read).transpose()?,
            insecure: self.insecure || variable("RLX_WORKER_INSECURE").is_some_and(|it| it == "1"),
        };
        Ok(Workers::new(&list, access)?)
    }
}

/// The token in a file, or else that in `RLX_WORKER_TOKEN`, if there is one.
pub fn token(file: Option<&Path>) -> Result<Option<Token>> {
    let text = match file {
        // The path is left out, in case it is the token itself.
        Some(path) => Some(rlx_ir::read_model_file(path).map_err(|cause| Error::File {
            path: "the token's file".into(),
            problem: cause.to_string(),
        })?),
        None => variable("RLX_WORKER_TOKEN").map(|text| text.into_encoded_bytes()),
    };
    // A byte order mark may select UTF-16, which PowerShell writes.
    Ok(text.map(|text| Token::new(&encoding_rs::UTF_8.decode(&text).0)).transpose()?)
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    rlx_ir::read_model_file(path)
        .map_err(|cause| Error::File { path: path.into(), problem: cause.to_string() })
}
