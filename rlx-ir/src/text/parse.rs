//! Reads a graph from text, one statement to a line.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use super::attributes::Attributes;
use super::line::{Line, excerpt};
use super::{VERSION, custom, is_identifier, literal, ops};
use crate::custom::Catalog;
use crate::error::ensure;
use crate::limits::{check_nesting, check_node_count};
use crate::tensor::check_count;
use crate::wording::counted;
use crate::{
    Builder, Error, Graph, If, Name, Op, Result, Scan, ScanBackward, Tensor, TensorType, Value,
    While,
};

/// Reads the text form. Every error is an [`Error::Syntax`].
impl FromStr for Graph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Graph> {
        Graph::parse(text, &Catalog::default())
    }
}

impl Graph {
    /// As [`FromStr`], for a text that may use these custom ops.
    pub fn parse(text: &str, catalog: &Catalog) -> Result<Graph> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        check_length(text)?;
        let mut source =
            Source { lines: text.lines().enumerate(), last: Line::new(1, ""), catalog };
        source
            .version()
            .and_then(|()| source.outermost())
            .map_err(|error| source.last.locate(error))
    }
}

/// Refuses a text with too many nodes before any is built.
fn check_length(text: &str) -> Result<()> {
    let mut count = 0;
    for (index, text) in text.lines().enumerate() {
        let statement = text.trim_start();
        let without_nodes = ["#", "}", "output ", "rlx ", "yield "];
        count += usize::from(
            !statement.is_empty()
                && !without_nodes.iter().any(|start| statement.starts_with(start)),
        );
        check_node_count(count).map_err(|error| Line::new(index + 1, text).locate(error))?;
    }
    Ok(())
}

struct Source<'a> {
    lines: std::iter::Enumerate<std::str::Lines<'a>>,
    /// The line that was read last, which an error is about unless it says otherwise.
    last: Line<'a>,
    catalog: &'a Catalog,
}

impl<'a> Source<'a> {
    /// The next line that has more than a comment.
    fn next_line(&mut self) -> Option<Line<'a>> {
        let mut lines = self.lines.by_ref().map(|(index, text)| Line::new(index + 1, text));
        self.last = lines.find(|line| !line.is_at_end())?;
        Some(self.last)
    }

    fn version(&mut self) -> Result<()> {
        let mut line = self.next_line().unwrap_or(self.last);
        let header = format!("`rlx {VERSION}` to start the file");
        line.word(&header, |word| (word == "rlx").then_some(()))?;
        line.word(
            &format!("format version {VERSION}, the only one that this build reads"),
            |word| (word == VERSION).then_some(()),
        )?;
        line.expect_end()
    }

    fn outermost(&mut self) -> Result<Graph> {
        let mut scope = Scope::default();
        while let Some(line) = self.next_line() {
            scope.statement(line, self).map_err(|error| line.locate(error))?;
        }
        scope.finish()
    }

    /// The graph after the `{` that ends `line`, which moves on to just after the matching `}`.
    fn body(&mut self, line: &mut Line<'a>, depth: usize) -> Result<Arc<Graph>> {
        line.expect('{')?;
        line.expect_end()?;
        check_nesting(depth)?;
        let mut scope = Scope { depth, ..Scope::default() };
        while let Some(mut inner) = self.next_line() {
            if inner.eat('}') {
                *line = inner;
                return scope.finish().map(Arc::new);
            }
            scope.statement(inner, self).map_err(|error| inner.locate(error))?;
        }
        Err(Error::Invalid("the file ends before the `}` that closes this body".into()))
    }

    /// A body, a keyword, and another body.
    fn two_bodies(
        &mut self,
        line: &mut Line<'a>,
        joiner: &str,
        depth: usize,
    ) -> Result<[Arc<Graph>; 2]> {
        let first = self.body(line, depth)?;
        let second = line.keyword(joiner).and_then(|()| self.body(line, depth));
        Ok([first, second.map_err(|error| line.locate(error))?])
    }
}

/// One graph, as far as it has been read.
#[derive(Default)]
struct Scope<'a> {
    builder: Builder,
    values: HashMap<&'a str, Value>,
    /// `None` until a statement gives outputs, so that a file that was cut short is refused.
    outputs: Option<Vec<(Name, Value)>>,
    depth: usize,
}

/// A result's label, and its type if that is stated.
type Definition<'a> = (&'a str, Option<TensorType>);

impl<'a> Scope<'a> {
    fn statement(&mut self, mut line: Line<'a>, source: &mut Source<'a>) -> Result<()> {
        let mut rest = line;
        let first = rest.word("a statement", Some)?;
        // No word is reserved: models often have values named `input` and `output`.
        let is_label = rest.is_at(&[':', ',', '=']);
        match first {
            "input" if !is_label => self.input(&mut rest)?,
            "output" if !is_label => self.named_outputs(&mut rest)?,
            "yield" if !is_label => self.unnamed_outputs(&mut rest)?,
            _ => return self.node(&mut line, source),
        }
        rest.expect_end()
    }

    fn input(&mut self, line: &mut Line<'a>) -> Result<()> {
        let label = line.label()?;
        line.expect(':')?;
        let ty = line.tensor_type()?;
        let value = self.builder.input(&read_name(line, label)?, ty)?;
        self.define(label, value)
    }

    fn named_outputs(&mut self, line: &mut Line<'a>) -> Result<()> {
        let outputs = line.separated(',', |line| {
            let mut ahead = *line;
            if line.is_at(&['"']) || (ahead.name().is_ok() && ahead.is_at(&['='])) {
                let name = line.name()?;
                line.expect('=')?;
                return Ok((name, self.value(line.label()?)?));
            }
            let label = line.label()?;
            Ok((implied_name(label), self.value(label)?))
        })?;
        self.outputs.get_or_insert_default().extend(outputs);
        Ok(())
    }

    fn unnamed_outputs(&mut self, line: &mut Line<'a>) -> Result<()> {
        let outputs = self.values(line)?.into_iter().map(|value| (Name::default(), value));
        self.outputs.get_or_insert_default().extend(outputs);
        Ok(())
    }

    fn node(&mut self, line: &mut Line<'a>, source: &mut Source<'a>) -> Result<()> {
        let definitions: Vec<Definition<'a>> = line.separated(',', |line| {
            Ok((line.label()?, line.eat(':').then(|| line.tensor_type()).transpose()?))
        })?;
        line.expect('=')?;
        let (op, operands) = self.application(line, &definitions[0], source)?;
        line.expect_end().map_err(|error| line.locate(error))?;

        let results = match op {
            Op::Binary(_) | Op::Compare(_) | Op::Select => {
                vec![self.builder.apply_broadcasting(op, &operands)?]
            }
            _ => self.builder.push(op, &operands)?,
        };
        let (expected, found) = (results.len(), definitions.len());
        ensure!(
            expected == found,
            "expected {}, one for each result, found {found}",
            counted(expected, "label")
        );
        for ((label, declared), value) in definitions.into_iter().zip(results) {
            let ty = self.builder.ty(value);
            if let Some(declared) = declared {
                ensure!(
                    declared == *ty,
                    "`{}` is declared as {declared}, and is {ty}",
                    excerpt(label)
                );
            }
            self.define(label, value)?;
        }
        Ok(())
    }

    /// Reads all that follows the `=`, and gives the builder the node's name.
    fn application(
        &mut self,
        line: &mut Line<'a>,
        (label, declared): &Definition<'a>,
        source: &mut Source<'a>,
    ) -> Result<(Op, Vec<Value>)> {
        let name = line.word("an op", Some)?;
        let custom = (name == "custom").then(|| line.name()).transpose()?;
        line.expect('(')?;
        let (mut tensor, mut groups) = (None, Vec::new());
        if name == "constant" {
            tensor = Some(read_tensor(line, ops::result_type(name, declared.as_ref())?)?);
        } else {
            groups = line.separated(';', |line| self.values(line))?;
        }
        line.expect(')')?;
        let mut fields = Attributes::read(line)?;
        self.builder.set_name(read_name(line, label)?);

        let depth = self.depth + 1;
        let op = match (name, &groups[..], tensor) {
            (_, _, Some(tensor)) => Op::Constant(tensor),
            ("scan", [constants, carries, _], _) => {
                Op::Scan(read_scan(&mut fields, constants, carries, source.body(line, depth)?)?)
            }
            ("scan_backward", [constants, carries, _, cotangents], _) => {
                let [body, backward] = source.two_bodies(line, "back", depth)?;
                let intervals = fields.optional("intervals", |line| line.list(Line::count))?;
                Op::ScanBackward(ScanBackward {
                    forward: read_scan(&mut fields, constants, carries, body)?,
                    backward,
                    cotangents: cotangents.len(),
                    sums: fields.optional("sums", Line::count)?.unwrap_or(0),
                    intervals: intervals.unwrap_or_default(),
                })
            }
            ("while", [constants, _], _) => {
                let [condition, body] = source.two_bodies(line, "do", depth)?;
                Op::While(While { condition, body, constants: constants.len() })
            }
            ("if", [_], _) => {
                let [then_branch, else_branch] = source.two_bodies(line, "else", depth)?;
                Op::If(If { then_branch, else_branch })
            }
            ("scan", ..) => {
                return Err(wrong_groups("scan(constants; carries; per-step inputs)", &groups));
            }
            ("scan_backward", ..) => {
                let expected = "scan_backward(constants; carries; per-step inputs; cotangents)";
                return Err(wrong_groups(expected, &groups));
            }
            ("while", ..) => return Err(wrong_groups("while(constants; carries)", &groups)),
            (_, [_], _) => match custom {
                Some(name) => Op::Custom(custom::read(&name, &mut fields, source.catalog)?),
                None => ops::read(name, declared.as_ref(), &mut fields)?,
            },
            _ => return Err(wrong_groups("one group of operands", &groups)),
        };
        fields.finish(op.name())?;
        Ok((op, groups.concat()))
    }

    /// Any number of labels, with commas between them.
    fn values(&self, line: &mut Line<'a>) -> Result<Vec<Value>> {
        if line.peek_word().is_none() {
            return Ok(Vec::new());
        }
        line.separated(',', |line| self.operand(line))
    }

    fn operand(&self, line: &mut Line<'a>) -> Result<Value> {
        let is_number = |word: &&str| !is_identifier(word) && word.parse::<f64>().is_ok();
        if let Some(number) = line.peek_word().filter(is_number).map(excerpt) {
            return Err(Error::Invalid(format!(
                "expected the label of a value, found `{number}`\n  \
                 help: a number gets a line of its own, as in `c: f32[] = constant({number})`"
            )));
        }
        let label = line.label()?;
        ensure!(
            !line.is_at(&['(']),
            "calls do not nest\n  help: give `{}(...)` a line of its own, and pass its label",
            excerpt(label)
        );
        self.value(label)
    }

    fn value(&self, label: &str) -> Result<Value> {
        let scope =
            if self.depth == 0 { "" } else { " in this body, which sees only its own inputs" };
        let unknown = || Error::Invalid(format!("`{}` is not defined{scope}", excerpt(label)));
        self.values.get(label).copied().ok_or_else(unknown)
    }

    fn define(&mut self, label: &'a str, value: Value) -> Result<()> {
        ensure!(
            self.values.insert(label, value).is_none(),
            "`{}` is defined twice",
            excerpt(label)
        );
        Ok(())
    }

    fn finish(self) -> Result<Graph> {
        let missing =
            || Error::Invalid("a graph ends with no `output` or `yield` statement".into());
        self.builder.finish(self.outputs.ok_or_else(missing)?)
    }
}

/// The name after an `@`, or else the one that the label implies.
fn read_name(line: &mut Line<'_>, label: &str) -> Result<Name> {
    if line.eat('@') { line.name() } else { Ok(implied_name(label)) }
}

fn implied_name(label: &str) -> Name {
    if is_identifier(label) { label.into() } else { Name::default() }
}

fn read_scan(
    fields: &mut Attributes<'_>,
    constants: &[Value],
    carries: &[Value],
    body: Arc<Graph>,
) -> Result<Scan> {
    let (length, direction) = (fields.required("length", Line::count)?, ops::direction(fields)?);
    Ok(Scan { body, length, direction, constants: constants.len(), carries: carries.len() })
}

fn read_tensor(line: &mut Line<'_>, ty: TensorType) -> Result<Tensor> {
    let (dtype, mut bytes) = (ty.dtype, Vec::new());
    if !line.is_at(&[')']) {
        let what = format!("a value of type {dtype}");
        line.separated(',', |line| {
            let bits = line.word(&what, |word| literal::parse(dtype, word))?;
            bytes.extend(&bits.to_le_bytes()[..dtype.size()]);
            Ok(())
        })?;
    }
    check_count(&ty, bytes.len() / dtype.size())?;
    Tensor::from_bytes(ty, &bytes)
}

fn wrong_groups(expected: &str, groups: &[Vec<Value>]) -> Error {
    Error::Invalid(format!("expected {expected}, found {}", counted(groups.len(), "group")))
}
