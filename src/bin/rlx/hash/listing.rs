//! The lines of a list of digests, as `sha256sum` writes and reads them.

use std::path::{Path, PathBuf};

/// Each byte that is escaped in a name, with the letter that follows its backslash.
const ESCAPES: [(u8, u8); 3] = [(b'\\', b'\\'), (b'\n', b'n'), (b'\r', b'r')];

/// `DIGEST  NAME`, or `DIGEST *NAME`
pub fn entry(digest: &[u8], path: &Path, binary: bool) -> Vec<u8> {
    let mode = if binary { '*' } else { ' ' };
    line(&format!("{} {mode}", const_hex::encode(digest)), path, "")
}

/// `NAME: VERDICT`
pub fn verdict(path: &Path, verdict: &str) -> Vec<u8> {
    line("", path, &format!(": {verdict}"))
}

/// A backslash at the start of a line says that its name has escapes.
fn line(before: &str, path: &Path, after: &str) -> Vec<u8> {
    let name = path.as_os_str().as_encoded_bytes();
    let mut escaped = Vec::with_capacity(name.len());
    for &byte in name {
        match ESCAPES.iter().find(|escape| escape.0 == byte) {
            Some(&(_, letter)) => escaped.extend([b'\\', letter]),
            None => escaped.push(byte),
        }
    }
    let mark = if escaped.len() > name.len() { "\\" } else { "" };
    [mark.as_bytes(), before.as_bytes(), &escaped, after.as_bytes(), b"\n"].concat()
}

/// The digest, of `length` bytes, and the path in a line that has lost its ending.
pub fn parse(line: &[u8], length: usize) -> Option<(Vec<u8>, PathBuf)> {
    let line = line.trim_ascii_start();
    let unmarked = line.strip_prefix(b"\\");
    let (digits, rest) = unmarked.unwrap_or(line).split_at_checked(2 * length)?;
    // The second separator is the mode, text or binary. BSD's tools leave it out.
    let name = match rest {
        [b' ' | b'\t', b' ' | b'*', name @ ..] if !name.is_empty() => name,
        [b' ' | b'\t', name @ ..] if !name.is_empty() => name,
        _ => return None,
    };
    let name = if unmarked.is_some() { unescape(name)? } else { name.to_vec() };
    let digest = const_hex::decode(digits).ok().filter(|digest| digest.len() == length)?;
    Some((digest, path_of(name)?))
}

fn unescape(name: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = name.iter();
    let mut plain = Vec::with_capacity(name.len());
    while let Some(&byte) = bytes.next() {
        plain.push(match byte {
            b'\\' => {
                let letter = *bytes.next()?;
                ESCAPES.iter().find(|escape| escape.1 == letter)?.0
            }
            _ => byte,
        });
    }
    Some(plain)
}

#[cfg(unix)]
fn path_of(name: Vec<u8>) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStringExt;
    (!name.contains(&0)).then(|| std::ffi::OsString::from_vec(name).into())
}

#[cfg(not(unix))]
fn path_of(name: Vec<u8>) -> Option<PathBuf> {
    String::from_utf8(name).ok().map(PathBuf::from)
}
