//! A kernel as text, for people to read.

use std::fmt::{self, Display, Formatter};

use super::{Access, Array, Block, Carry, Expr, Index, Kernel, Lanes, Scalar, Stmt, Type, Val};

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let arguments = self.arguments.iter().enumerate().map(|(position, argument)| {
            let mutable = if argument.written { "mut " } else { "" };
            format!("{}: {mutable}{}", Array::Argument(position), argument.dtype)
        });
        let team = if self.team > 1 { format!(" team {}", self.team) } else { String::new() };
        writeln!(f, "kernel({}){team} {{", list(arguments))?;
        for (position, scratch) in self.scratch.iter().enumerate() {
            let (array, shared) =
                (Array::Scratch(position), if scratch.shared { "shared " } else { "" });
            writeln!(f, "  {array}: {shared}{}[{}]", scratch.dtype, scratch.len)?;
        }
        Printer { kernel: self, out: f, depth: 0 }.block(&self.body, "}")
    }
}

struct Printer<'a, 'f> {
    kernel: &'a Kernel,
    out: &'a mut Formatter<'f>,
    depth: usize,
}

impl Printer<'_, '_> {
    fn line(&mut self, text: impl Display) -> fmt::Result {
        writeln!(self.out, "{}{text}", "  ".repeat(self.depth))
    }

    /// Prints a block one level in, and then the line that closes it.
    fn block(&mut self, block: &Block, closing: &str) -> fmt::Result {
        self.depth += 1;
        block.stmts.iter().try_for_each(|stmt| self.stmt(stmt))?;
        if !block.yields.is_empty() {
            self.line(format_args!("yield {}", list(&block.yields)))?;
        }
        self.depth -= 1;
        self.line(closing)
    }

    fn stmt(&mut self, stmt: &Stmt) -> fmt::Result {
        match stmt {
            Stmt::Let(value, expr) => self.define([*value], describe(expr, self.kernel.ty(*value))),
            Stmt::Store(access, value) => self.line(format_args!("store {value} to {access}")),
            Stmt::Prefetch(array, index) => self.line(format_args!("prefetch {array}[{index}]")),
            Stmt::Poll => self.line("poll"),
            Stmt::Barrier => self.line("barrier"),
            Stmt::For { counter, start, end, carries, body } => {
                let head = format!("for {counter} in {start}..{end}{} {{", carrying(carries));
                self.define(carries.iter().map(|carry| carry.last), head)?;
                self.block(body, "}")
            }
            Stmt::While { carries, test, body } => {
                let head = format!("while{} {{", carrying(carries));
                self.define(carries.iter().map(|carry| carry.last), head)?;
                self.block(test, "} do {")?;
                self.block(body, "}")
            }
            Stmt::If { condition, results, then_block, else_block } => {
                self.define(results.iter().copied(), format!("if {condition} {{"))?;
                if *else_block == Block::default() {
                    return self.block(then_block, "}");
                }
                self.block(then_block, "} else {")?;
                self.block(else_block, "}")
            }
            Stmt::Lanes(Lanes { kind, lane, count, folds, body }) => {
                let ops = list(folds.iter().map(|fold| word(fold.0)));
                let folding = if folds.is_empty() { ops } else { format!(" fold({ops})") };
                let head = format!("{} {lane} in 0..{count}{folding} {{", word(kind));
                self.define(folds.iter().map(|fold| fold.1), head)?;
                self.block(body, "}")
            }
        }
    }

    fn define(&mut self, values: impl IntoIterator<Item = Val>, text: String) -> fmt::Result {
        let typed = |value| format!("{value}: {}", self.kernel.ty(value));
        let names = list(values.into_iter().map(typed));
        if names.is_empty() { self.line(text) } else { self.line(format_args!("{names} = {text}")) }
    }
}

/// The text of an expression whose result has this type.
pub(super) fn describe(expr: &Expr, ty: Type) -> String {
    let name = match *expr {
        Expr::Const(bits) => return literal(bits, ty.scalar),
        Expr::Param(position) => return format!("param {position}"),
        Expr::Piece => return "piece".to_owned(),
        Expr::Member => return "member".to_owned(),
        Expr::TeamFold(op, x, width) => return format!("teamfold.{} {x}, width {width}", word(op)),
        Expr::Load(ref access) => return format!("load {access}"),
        Expr::Extract(vector, lane) => return format!("extract {vector}, lane {lane}"),
        Expr::Shuffle(a, b, ref lanes) => return format!("shuffle {a}, {b}, lanes {lanes:?}"),
        Expr::Packed(dtype, op, ..) => format!("{}.{dtype}", word(op)),
        Expr::Unary(op, _) => word(op),
        Expr::Binary(op, ..) => word(op),
        Expr::Compare(op, ..) => word(op),
        Expr::Narrow(dtype, _) => format!("narrow.{dtype}"),
        Expr::Fold(op, _) => format!("fold.{}", word(op)),
        Expr::Select(..) => "select".to_owned(),
        Expr::Fma(..) => "fma".to_owned(),
        Expr::DotBytes(..) => "dot_bytes".to_owned(),
        Expr::Scale(..) => "scale".to_owned(),
        Expr::Convert(_) => "convert".to_owned(),
        Expr::Bitcast(_) => "bitcast".to_owned(),
        Expr::Splat(_) => "splat".to_owned(),
        Expr::Pack(_) => "pack".to_owned(),
        Expr::LanesBelow(_) => "lanesbelow".to_owned(),
    };
    format!("{name} {}", list(expr.operands()))
}

fn literal(bits: u64, scalar: Scalar) -> String {
    match scalar {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::I32 => (bits as i32).to_string(),
        Scalar::I64 => (bits as i64).to_string(),
        Scalar::U32 | Scalar::U64 if bits < 256 => bits.to_string(),
        Scalar::U32 | Scalar::U64 => format!("{bits:#x}"),
        Scalar::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        Scalar::F64 => format!("{:?}", f64::from_bits(bits)),
    }
}

fn carrying(carries: &[Carry]) -> String {
    let pairs = list(carries.iter().map(|carry| format!("{} = {}", carry.current, carry.initial)));
    if carries.is_empty() { pairs } else { format!(" carry({pairs})") }
}

fn word(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Val {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index())
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.scalar.dtype())?;
        if self.lanes == 1 { Ok(()) } else { write!(f, "x{}", self.lanes) }
    }
}

impl Display for Array {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Array::Argument(position) => write!(f, "arg{position}"),
            Array::Scratch(position) => write!(f, "scratch{position}"),
        }
    }
}

impl Display for Index {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let term = |&(value, stride): &(Val, i64)| match stride {
            1 => value.to_string(),
            _ => format!("{stride}*{value}"),
        };
        let mut parts: Vec<String> = self.terms.iter().map(term).collect();
        if self.offset != 0 || parts.is_empty() {
            parts.push(self.offset.to_string());
        }
        f.write_str(&parts.join(" + ").replace("+ -", "- "))
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.array, self.index)?;
        self.mask.map_or(Ok(()), |mask| write!(f, " where {mask}"))
    }
}
