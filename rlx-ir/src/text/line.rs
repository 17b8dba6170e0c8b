//! Reads the tokens of one line.

use super::is_identifier;
use crate::error::ensure;
use crate::wording::{counted, printable};
use crate::{DType, Error, Name, Result, TensorType};

/// How many characters of a line or a word an error quotes. A constant's line can be megabytes.
const QUOTED_CHARS: usize = 100;

/// A line, and how much of it is left to read. A copy can look ahead.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    number: usize,
    text: &'a str,
    /// Starts at a token, and is empty if only a comment is left.
    rest: &'a str,
}

impl<'a> Line<'a> {
    pub fn new(number: usize, text: &'a str) -> Line<'a> {
        let mut line = Line { number, text, rest: text };
        line.advance(0);
        line
    }

    /// Makes an error point at this line, unless it points at another.
    pub fn locate(&self, error: Error) -> Error {
        if matches!(error, Error::Syntax { .. }) {
            return error;
        }
        Error::Syntax {
            line: self.number,
            text: excerpt(self.text.trim()),
            problem: error.to_string(),
        }
    }

    /// An error that says what comes next, and what should have.
    pub fn expected(&self, what: &str) -> Error {
        let token = self.peek_word().or_else(|| self.rest.split_inclusive(|_| true).next());
        let found =
            token.map_or("the end of the line".into(), |token| format!("`{}`", excerpt(token)));
        Error::Invalid(format!("expected {what}, found {found}"))
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.is_at_end() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    pub fn is_at(&self, symbols: &[char]) -> bool {
        self.rest.starts_with(symbols)
    }

    /// Reads `symbol` if it comes next.
    pub fn eat(&mut self, symbol: char) -> bool {
        let is_next = self.is_at(&[symbol]);
        if is_next {
            self.advance(symbol.len_utf8());
        }
        is_next
    }

    pub fn expect(&mut self, symbol: char) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    /// The identifier, label or number that comes next.
    pub fn peek_word(&self) -> Option<&'a str> {
        let in_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | '%' | '+' | '-');
        self.rest.split(|c| !in_word(c)).next().filter(|word| !word.is_empty())
    }

    /// Reads a word that `interpret` makes sense of.
    pub fn word<T>(
        &mut self,
        what: &str,
        interpret: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        let word = self.peek_word().ok_or_else(|| self.expected(what))?;
        let meaning = interpret(word).ok_or_else(|| self.expected(what))?;
        self.advance(word.len());
        Ok(meaning)
    }

    pub fn keyword(&mut self, keyword: &str) -> Result<()> {
        self.word(&format!("`{keyword}`"), |word| (word == keyword).then_some(()))
    }

    /// One of `options`, by its name.
    pub fn choice<T: Copy>(&mut self, options: &[T], name: fn(T) -> &'static str) -> Result<T> {
        let names: Vec<&str> = options.iter().map(|&option| name(option)).collect();
        let named = |word| names.iter().position(|&name| name == word).map(|index| options[index]);
        self.word(&format!("one of {}", names.join(", ")), named)
    }

    pub fn count(&mut self) -> Result<usize> {
        self.word("a whole number", |word| word.parse().ok())
    }

    /// What the text calls a value: an identifier, or `%` and a word.
    pub fn label(&mut self) -> Result<&'a str> {
        let is_label =
            |word: &&str| is_identifier(word) || (word.starts_with('%') && word.len() > 1);
        self.word("the label of a value", |word| Some(word).filter(is_label))
    }

    /// An identifier, or any text in quotes.
    pub fn name(&mut self) -> Result<Name> {
        let Some(quoted) = self.rest.strip_prefix('"') else {
            return self.word("a name", |word| is_identifier(word).then(|| word.into()));
        };
        let (mut name, mut chars) = (String::new(), quoted.chars());
        loop {
            match chars.next() {
                Some('"') => break,
                Some('\\') => name.push(unescape(&mut chars).ok_or_else(bad_escape)?),
                Some(plain) => name.push(plain),
                None => return Err(Error::Invalid("a name has no closing quote".into())),
            }
        }
        self.advance(self.rest.len() - chars.as_str().len());
        Ok(name.into())
    }

    pub fn tensor_type(&mut self) -> Result<TensorType> {
        let ty = TensorType::new(self.choice(&DType::ALL, DType::name)?, self.list(Line::count)?);
        ty.check().map(|()| ty)
    }

    /// Items in square brackets.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect('[')?;
        let items = if self.is_at(&[']']) { Vec::new() } else { self.separated(',', item)? };
        self.expect(']').map(|()| items)
    }

    /// One item or more.
    pub fn separated<T>(
        &mut self,
        separator: char,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Numbers joined by colons, of which those that have `defaults` may be left off the end.
    pub fn tuple<const N: usize>(&mut self, form: &str, defaults: &[usize]) -> Result<[usize; N]> {
        let mut numbers = self.separated(':', Line::count)?;
        let found = numbers.len();
        ensure!(
            (N - defaults.len()..=N).contains(&found),
            "expected {form}, found {}",
            counted(found, "number")
        );
        numbers.extend(&defaults[found + defaults.len() - N..]);
        Ok(std::array::from_fn(|position| numbers[position]))
    }

    fn advance(&mut self, bytes: usize) {
        let rest = self.rest[bytes..].trim_start();
        self.rest = if rest.starts_with('#') { "" } else { rest };
    }
}

/// The character for what follows a backslash, as in a Rust string.
fn unescape(chars: &mut std::str::Chars<'_>) -> Option<char> {
    match chars.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '0' => Some('\0'),
        itself @ ('\\' | '"' | '\'') => Some(itself),
        'u' => {
            let (digits, rest) = chars.as_str().strip_prefix('{')?.split_once('}')?;
            *chars = rest.chars();
            char::from_u32(u32::from_str_radix(digits, 16).ok()?)
        }
        _ => None,
    }
}

fn bad_escape() -> Error {
    Error::Invalid(r#"expected one of \n \r \t \0 \\ \" \u{HEX} after a backslash"#.into())
}

/// The start of `text`, safe to show in a terminal.
pub fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(QUOTED_CHARS).collect();
    let start = printable(&start.replace('\t', " "));
    if text.chars().nth(QUOTED_CHARS).is_some() { start + "..." } else { start }
}
