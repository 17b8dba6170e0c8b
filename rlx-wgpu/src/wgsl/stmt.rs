//! How WGSL spells the parts of statements.

use rlx_kernel::ir::{Access, Expr, Kernel, Val};
use rlx_kernel::source::{Language, Var, statements};

use super::expr::{expression, index};
use super::memory::array_name;
use super::team::TeamFold;
use super::type_name;
use crate::Error;

/// The kernel's statements, indented for the inside of `main`, and the team folds that they call.
pub(super) fn body(kernel: &Kernel) -> Result<(String, Vec<TeamFold>), Error> {
    let mut wgsl = Wgsl { kernel, folds: Vec::new() };
    Ok((statements(kernel, &mut wgsl)?, wgsl.folds))
}

struct Wgsl<'a> {
    kernel: &'a Kernel,
    folds: Vec<TeamFold>,
}

impl Language for Wgsl<'_> {
    type Error = Error;

    const BARRIER: &'static str = "workgroupBarrier();";
    const ENDLESS_LOOP: &'static str = "loop";

    fn inexpressible(what: &'static str) -> Error {
        Error::Inexpressible(what)
    }

    fn variable(&self, value: Val) -> Result<String, Error> {
        Ok(format!("var {}: {}", Var(value), type_name(self.kernel.ty(value).scalar)?))
    }

    fn constant(&self, value: Val) -> String {
        format!("let {}", Var(value))
    }

    fn zero(&self, value: Val) -> Result<String, Error> {
        Ok(format!("{}()", type_name(self.kernel.ty(value).scalar)?))
    }

    fn expression(&mut self, value: Val, expr: &Expr) -> Result<String, Error> {
        if let Expr::TeamFold(op, _, width) = *expr {
            let fold = TeamFold { op, scalar: self.kernel.ty(value).scalar, width };
            if !self.folds.contains(&fold) {
                self.folds.push(fold);
            }
        }
        expression(self.kernel, value, expr)
    }

    fn store(&self, access: &Access, value: Val) -> String {
        format!("store_{}({}, {});", array_name(access.array), index(&access.index), Var(value))
    }
}
