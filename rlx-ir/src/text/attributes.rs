//! Reads the `key=value` pairs that follow a node's operands.

use super::line::{Line, excerpt};
use crate::error::ensure;
use crate::{Error, Result};

/// No op has more, and the bound keeps the search for repeats short.
pub const MAX_ATTRIBUTES: usize = 16;

/// The pairs that the op has not yet asked for, each with the line positioned at its value.
pub struct Attributes<'a>(Vec<(&'a str, Line<'a>)>);

impl<'a> Attributes<'a> {
    /// Finds the keys, and skips the values until it is known what each should be.
    pub fn read(line: &mut Line<'a>) -> Result<Attributes<'a>> {
        let mut pairs = Vec::new();
        while line.peek_word().is_some() && pairs.len() < MAX_ATTRIBUTES {
            let key = line.word("an attribute", Some)?;
            ensure!(
                pairs.iter().all(|&(other, _)| other != key),
                "`{}` is given twice",
                excerpt(key)
            );
            line.expect('=')?;
            pairs.push((key, *line));
            if line.is_at(&['[']) {
                line.list(|line| line.separated(':', |line| line.word("a number", Some)))?;
            } else if line.is_at(&['"']) {
                line.name()?;
            } else {
                line.word("a value", Some)?;
            }
        }
        Ok(Attributes(pairs))
    }

    pub fn optional<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Line<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        let position = self.0.iter().position(|&(other, _)| other == key);
        position.map(|position| read(&mut self.0.remove(position).1)).transpose()
    }

    pub fn required<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Line<'a>) -> Result<T>,
    ) -> Result<T> {
        self.optional(key, read)?
            .ok_or_else(|| Error::Invalid(format!("the attribute `{key}=` is missing")))
    }

    pub fn take_all(&mut self) -> Vec<(&'a str, Line<'a>)> {
        std::mem::take(&mut self.0)
    }

    /// Refuses any pair that was not asked for.
    pub fn finish(self, op: &str) -> Result<()> {
        match self.0.first() {
            Some((key, _)) => {
                Err(Error::Invalid(format!("{op} has no attribute `{}`", excerpt(key))))
            }
            None => Ok(()),
        }
    }
}
