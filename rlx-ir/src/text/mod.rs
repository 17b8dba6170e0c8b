//! The text form of a graph, which `docs/text-format.md` describes.

mod attributes;
mod custom;
mod line;
mod literal;
mod ops;
mod parse;
mod print;

pub(crate) use attributes::MAX_ATTRIBUTES;

/// The number on the first line. It changes when an older reader would misread a file.
const VERSION: &str = "1";

/// Whether a name can be written without quotes.
pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'))
}
