//! Prints statements: definitions, stores, loops and branches.

use rlx_kernel::ir::{Access, Block, Carry, Expr, Kernel, Stmt, Val};

use super::expr::{Var, expression, index};
use super::memory::array_name;
use super::team::TeamFold;
use super::type_name;
use crate::Error;

/// The kernel's statements, indented for the inside of `main`, and the team folds that they call.
pub(super) fn body(kernel: &Kernel) -> Result<(String, Vec<TeamFold>), Error> {
    let mut printer = Printer { kernel, source: String::new(), depth: 1, folds: Vec::new() };
    printer.statements(&kernel.body)?;
    Ok((printer.source, printer.folds))
}

struct Printer<'a> {
    kernel: &'a Kernel,
    source: String,
    depth: usize,
    folds: Vec<TeamFold>,
}

impl Printer<'_> {
    fn line(&mut self, text: impl AsRef<str>) {
        self.source.extend(std::iter::repeat_n("    ", self.depth));
        self.source.extend([text.as_ref(), "\n"]);
    }

    fn braces(
        &mut self,
        head: &str,
        inside: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.line(format!("{head} {{"));
        self.depth += 1;
        inside(self)?;
        self.depth -= 1;
        self.line("}");
        Ok(())
    }

    fn statements(&mut self, block: &Block) -> Result<(), Error> {
        block.stmts.iter().try_for_each(|stmt| self.statement(stmt))
    }

    /// Prints a block, and assigns what it yields to variables that are declared outside it.
    fn block_into(&mut self, block: &Block, variables: &[Val]) -> Result<(), Error> {
        self.statements(block)?;
        for (&variable, &value) in variables.iter().zip(&block.yields) {
            self.line(format!("{} = {};", Var(variable), Var(value)));
        }
        Ok(())
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<(), Error> {
        match stmt {
            Stmt::Let(value, expr) => self.define(*value, expr),
            Stmt::Store(access, value) => {
                let (array, index) = (array_name(access.array), index(&access.index));
                self.masked(access, format!("store_{array}({index}, {});", Var(*value)));
                Ok(())
            }
            Stmt::Prefetch(..) => Ok(()),
            Stmt::Barrier => {
                self.line("workgroupBarrier();");
                Ok(())
            }
            Stmt::For { counter, start, end, carries, body } => {
                let (counter, start, end) = (Var(*counter), Var(*start), Var(*end));
                let head = format!("for (var {counter} = {start}; {counter} < {end}; {counter}++)");
                self.repeat(&head, carries, None, body)
            }
            Stmt::While { carries, test, body } => self.repeat("loop", carries, Some(test), body),
            Stmt::If { condition, results, then_block, else_block } => {
                results.iter().try_for_each(|&result| self.declare(result))?;
                let head = format!("if {}", Var(*condition));
                self.braces(&head, |printer| printer.block_into(then_block, results))?;
                self.braces("else", |printer| printer.block_into(else_block, results))
            }
            Stmt::Lanes(_) => Err(Error::Inexpressible("lanes that have not been expanded")),
        }
    }

    fn declare(&mut self, value: Val) -> Result<(), Error> {
        let ty = type_name(self.kernel.ty(value).scalar)?;
        self.line(format!("var {}: {ty};", Var(value)));
        Ok(())
    }

    fn define(&mut self, value: Val, expr: &Expr) -> Result<(), Error> {
        let text = expression(self.kernel, value, expr)?;
        if let Expr::TeamFold(op, _, width) = *expr {
            let fold = TeamFold { op, scalar: self.kernel.ty(value).scalar, width };
            if !self.folds.contains(&fold) {
                self.folds.push(fold);
            }
        }
        match expr {
            Expr::Load(access) if access.mask.is_some() => {
                self.declare(value)?;
                self.masked(access, format!("{} = {text};", Var(value)));
            }
            _ => self.line(format!("let {} = {text};", Var(value))),
        }
        Ok(())
    }

    fn masked(&mut self, access: &Access, statement: String) {
        match access.mask {
            Some(mask) => self.line(format!("if {} {{ {statement} }}", Var(mask))),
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
    ) -> Result<(), Error> {
        for carry in carries {
            self.line(format!("var {} = {};", Var(carry.last), Var(carry.initial)));
        }
        let variables: Vec<Val> = carries.iter().map(|carry| carry.last).collect();
        self.braces(head, |printer| {
            for carry in carries {
                printer.line(format!("let {} = {};", Var(carry.current), Var(carry.last)));
            }
            if let Some(test) = test {
                printer.statements(test)?;
                printer.line(format!("if !{} {{ break; }}", Var(test.yields[0])));
            }
            printer.block_into(body, &variables)
        })
    }
}
