//! Reads the text form from a file's bytes.

use std::collections::HashSet;
use std::path::Path;

use rlx_ir::Graph;

use crate::Registry;

/// An ONNX model may happen to be UTF-8, but then it starts with the tag of its version.
#[cfg(feature = "onnx")]
pub(super) fn is_text(bytes: &[u8]) -> bool {
    let has_mark = encoding_rs::Encoding::for_bom(bytes).is_some();
    has_mark || (bytes.first() != Some(&0x08) && str::from_utf8(bytes).is_ok())
}

pub(super) fn read_text(path: &Path, registry: &Registry) -> Result<Graph, String> {
    let bytes = rlx_ir::read_model_file(path).map_err(|error| error.to_string())?;
    parse_text(&bytes, registry)
}

pub(super) fn parse_text(bytes: &[u8], registry: &Registry) -> Result<Graph, String> {
    // A byte order mark may select UTF-16, which some Windows programs write.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let before = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER));
        let (line, encoding) = (before.count() + 1, encoding.name());
        return Err(format!(
            "line {line}: expected text in {encoding}, found other bytes\n  help: save the file as UTF-8"
        ));
    }
    let graph = registry.parse(&text).map_err(|error| error.to_string())?;
    check_distinct(&graph)?;
    Ok(graph)
}

pub(super) fn check_distinct(graph: &Graph) -> Result<(), String> {
    let mut names = HashSet::new();
    if let Some(port) = graph.inputs().iter().find(|port| !names.insert(&port.name)) {
        return Err(format!("expected a name for each input, found two named {:?}", port.name));
    }
    Ok(())
}
