//! Prints a kernel's statements in a language with braces. Each GPU backend supplies the rest.

use std::fmt;

use rlx_ir::CompareOp;

use crate::ir::{Access, Block, Carry, Expr, Kernel, Stmt, Val};

/// What differs between the languages.
pub trait Language {
    /// Why a kernel cannot be printed.
    type Error;

    /// The statement at which a team meets.
    const BARRIER: &'static str;
    /// The head of a loop that only `break` ends.
    const ENDLESS_LOOP: &'static str;

    /// The error for a construct that no language has.
    fn inexpressible(what: &'static str) -> Self::Error;

    /// Declares a value that is assigned more than once, up to where an `=` would go.
    fn variable(&self, value: Val) -> Result<String, Self::Error>;

    /// Declares a value that never changes, up to its `=`.
    fn constant(&self, value: Val) -> String;

    /// The zero of a value's type.
    fn zero(&self, value: Val) -> Result<String, Self::Error>;

    /// The expression that defines a value. A load's mask is not its concern.
    fn expression(&mut self, value: Val, expr: &Expr) -> Result<String, Self::Error>;

    /// The statement that stores a value. The mask is not its concern.
    fn store(&self, access: &Access, value: Val) -> String;
}

/// A value, which displays as its variable.
#[derive(Clone, Copy, Debug)]
pub struct Var(pub Val);

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0.index())
    }
}

/// The operator for a comparison.
pub fn comparison(op: CompareOp) -> &'static str {
    match op {
        CompareOp::Eq => "==",
        CompareOp::Ne => "!=",
        CompareOp::Lt => "<",
        CompareOp::Le => "<=",
        CompareOp::Gt => ">",
        CompareOp::Ge => ">=",
    }
}

/// The statements of a kernel with no lane regions, indented for the inside of a function.
pub fn statements<L: Language>(kernel: &Kernel, language: &mut L) -> Result<String, L::Error> {
    let mut printer = Printer { language, source: String::new(), depth: 1 };
    printer.statements(&kernel.body)?;
    Ok(printer.source)
}

struct Printer<'a, L> {
    language: &'a mut L,
    source: String,
    depth: usize,
}

impl<L: Language> Printer<'_, L> {
    fn line(&mut self, text: impl AsRef<str>) {
        self.source.extend(std::iter::repeat_n("    ", self.depth));
        self.source.extend([text.as_ref(), "\n"]);
    }

    fn braces(
        &mut self,
        head: &str,
        inside: impl FnOnce(&mut Self) -> Result<(), L::Error>,
    ) -> Result<(), L::Error> {
        self.line(format!("{head} {{"));
        self.depth += 1;
        inside(self)?;
        self.depth -= 1;
        self.line("}");
        Ok(())
    }

    fn statements(&mut self, block: &Block) -> Result<(), L::Error> {
        block.stmts.iter().try_for_each(|stmt| self.statement(stmt))
    }

    /// Prints a block, and assigns what it yields to variables that are declared outside it.
    fn block_into(&mut self, block: &Block, variables: &[Val]) -> Result<(), L::Error> {
        self.statements(block)?;
        for (&variable, &value) in variables.iter().zip(&block.yields) {
            self.line(format!("{} = {};", Var(variable), Var(value)));
        }
        Ok(())
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<(), L::Error> {
        match stmt {
            Stmt::Let(value, expr) => self.define(*value, expr)?,
            Stmt::Store(access, value) => self.masked(access, self.language.store(access, *value)),
            Stmt::Prefetch(..) | Stmt::Poll => {}
            Stmt::Barrier => self.line(L::BARRIER),
            Stmt::For { counter, start, end, carries, body } => {
                let declaration = self.language.variable(*counter)?;
                let (counter, start, end) = (Var(*counter), Var(*start), Var(*end));
                let head = format!("for ({declaration} = {start}; {counter} < {end}; {counter}++)");
                self.repeat(&head, carries, None, body)?;
            }
            Stmt::While { carries, test, body } => {
                self.repeat(L::ENDLESS_LOOP, carries, Some(test), body)?;
            }
            Stmt::If { condition, results, then_block, else_block } => {
                for &result in results {
                    self.line(format!("{};", self.language.variable(result)?));
                }
                let head = format!("if ({})", Var(*condition));
                self.braces(&head, |printer| printer.block_into(then_block, results))?;
                self.braces("else", |printer| printer.block_into(else_block, results))?;
            }
            Stmt::Lanes(_) => return Err(L::inexpressible("lanes that have not been expanded")),
        }
        Ok(())
    }

    fn define(&mut self, value: Val, expr: &Expr) -> Result<(), L::Error> {
        let text = self.language.expression(value, expr)?;
        match expr {
            Expr::Load(access) if access.mask.is_some() => {
                let (variable, zero) = (self.language.variable(value)?, self.language.zero(value)?);
                self.line(format!("{variable} = {zero};"));
                self.masked(access, format!("{} = {text};", Var(value)));
            }
            _ => self.line(format!("{} = {text};", self.language.constant(value))),
        }
        Ok(())
    }

    fn masked(&mut self, access: &Access, statement: String) {
        match access.mask {
            Some(mask) => self.line(format!("if ({}) {{ {statement} }}", Var(mask))),
            None => self.line(statement),
        }
    }

    /// A carry lives in the variable of its last value. Each step starts by copying it, so the
    /// assignments at the end of a step cannot disturb each other.
    fn repeat(
        &mut self,
        head: &str,
        carries: &[Carry],
        test: Option<&Block>,
        body: &Block,
    ) -> Result<(), L::Error> {
        for carry in carries {
            self.line(format!("{} = {};", self.language.variable(carry.last)?, Var(carry.initial)));
        }
        let variables: Vec<Val> = carries.iter().map(|carry| carry.last).collect();
        self.braces(head, |printer| {
            for carry in carries {
                let current = printer.language.constant(carry.current);
                printer.line(format!("{current} = {};", Var(carry.last)));
            }
            if let Some(test) = test {
                printer.statements(test)?;
                printer.line(format!("if (!{}) {{ break; }}", Var(test.yields[0])));
            }
            printer.block_into(body, &variables)
        })
    }
}
