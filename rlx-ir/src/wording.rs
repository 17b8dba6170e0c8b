//! The phrases that messages share.

use std::fmt::Display;

/// A number and a noun that agrees with it: `1 label`, `2 carries`.
pub fn counted(count: usize, noun: &str) -> String {
    match (count, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "axis") => format!("{count} axes"),
        (_, "carry") => format!("{count} carries"),
        _ => format!("{count} {noun}s"),
    }
}

/// `text` with an escape for each character that a terminal would obey or hide. Tabs and line ends
/// are among those.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// The lines that follow a message about one missing input, for the others: names, with types.
pub fn also_missing<'a>(others: impl Iterator<Item = (&'a str, impl Display)>) -> String {
    others.map(|(name, ty)| format!("\n  input {name:?} is missing too: expected {ty}")).collect()
}
