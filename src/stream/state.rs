//! A stream's state on the host, and the file that it is saved in.
//!
//! The file is safetensors, with a note of this format's version and of a checksum: `1 89abcdef`. It is
//! one note because several would be written in any order. Every later release has to read each version.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use rlx_ir::{Name, Tensor, TensorType};

use super::invalid;
use crate::{Error, Result, tensor_file};

const NOTE_KEY: &str = "rlx_stream_state";
const VERSION: &str = "1";

/// The state of a [`Stream`](crate::Stream) between two steps. It belongs to no device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    /// Each with its name, in any order.
    pub tensors: Vec<(Name, Tensor)>,
}

impl State {
    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|(own, _)| **own == *name).map(|(_, tensor)| tensor)
    }

    /// The contents of its file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let tensors: Vec<_> = self.tensors.iter().map(|(name, tensor)| (&**name, tensor)).collect();
        tensor_file::encode(&tensors, Some((NOTE_KEY, &format!("{VERSION} {}", self.checksum()))))
    }

    /// Reads what [`to_bytes`](State::to_bytes) has given.
    pub fn from_bytes(bytes: &[u8]) -> Result<State> {
        let Some(note) = tensor_file::note(bytes, NOTE_KEY)? else {
            return Err(invalid("it holds tensors, but not a stream's state".into()));
        };
        let (version, checksum) = note.split_once(' ').unwrap_or((&note, ""));
        if version != VERSION {
            return Err(invalid(format!(
                "expected a stream's state of version {VERSION}, found version {version:?}\n  \
                 help: read it with the release that wrote it, or a later one"
            )));
        }
        let tensor = |(name, tensor): (String, Result<Tensor>)| match tensor {
            Ok(tensor) => Ok((name.into(), tensor)),
            Err(error) => Err(invalid(format!("state {name:?}: {error}"))),
        };
        let tensors = tensor_file::decode(bytes, &|_| true)?.map(tensor).collect::<Result<_>>()?;
        let state = State { tensors };
        match state.checksum() {
            found if found == checksum => Ok(state),
            found => Err(invalid(format!(
                "it is damaged: expected tensors whose checksum is {checksum:?}, found {found:?}"
            ))),
        }
    }

    /// The CRC-32 of each tensor's name, type and bytes, in the order of the names.
    fn checksum(&self) -> String {
        let (mut tensors, mut crc) = (Vec::from_iter(&self.tensors), crc32fast::Hasher::new());
        tensors.sort_by_key(|(name, _)| name);
        for (name, tensor) in tensors {
            crc.update(format!("{name}: {}", tensor.ty()).as_bytes());
            crc.update(tensor.bytes());
        }
        format!("{:08x}", crc.finalize())
    }

    /// Writes a file, which appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, bytes) = (path.as_ref(), self.to_bytes()?);
        let problem = |cause| format!("cannot write it: {cause}");
        replace(path, &bytes).map_err(|c| Error::File { path: path.into(), problem: problem(c) })
    }

    /// Reads a file that [`save`](State::save) has written.
    pub fn load(path: impl AsRef<Path>) -> Result<State> {
        let path = path.as_ref();
        let refusal = |problem: String| Error::File { path: path.into(), problem };
        let bytes = check_regular(path).and_then(|()| fs::read(path));
        let bytes = bytes.map_err(|cause| refusal(format!("cannot read it: {cause}")))?;
        State::from_bytes(&bytes).map_err(|error| refusal(error.to_string()))
    }

    /// Its tensors in the order of `expected`, if they have just those names and types.
    pub(super) fn arranged(&self, expected: &[(Name, Tensor)]) -> Result<Vec<Tensor>> {
        let refusal = |name: &Name, problem: String| invalid(format!("state {name:?}: {problem}"));
        let types: HashMap<&Name, &TensorType> =
            expected.iter().map(|(n, t)| (n, t.ty())).collect();
        let mut given = HashMap::new();
        for (name, tensor) in &self.tensors {
            let found = tensor.ty();
            let problem = match types.get(name) {
                _ if given.insert(name, tensor).is_some() => "it is given twice".to_owned(),
                Some(&ty) if ty == found => continue,
                Some(ty) => format!("expected {ty}, found {found}"),
                None => no_such_state(expected),
            };
            return Err(refusal(name, problem));
        }
        let find = |(name, tensor): &(Name, Tensor)| match given.get(name) {
            Some(&given) => Ok(given.clone()),
            None => Err(refusal(name, format!("expected {}, found nothing", tensor.ty()))),
        };
        expected.iter().map(find).collect()
    }
}

pub(super) fn no_such_state(state: &[(Name, Tensor)]) -> String {
    let names: Vec<&Name> = state.iter().map(|(name, _)| name).collect();
    format!("the stream has no such state; it has {names:?}")
}

/// A pipe or a device might never end, and must not be replaced.
fn check_regular(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
        _ => Ok(()),
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    check_regular(path)?;
    // Through a link it is the link's target that is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    // Made as any new file is, so that it does not get a temporary file's private permissions.
    let mut draft =
        tempfile::Builder::new().prefix(".rlx").make_in(folder, |p| File::create_new(p))?;
    if let Ok(old) = fs::metadata(&path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(&path).map(drop).map_err(|failure| failure.error)
}
