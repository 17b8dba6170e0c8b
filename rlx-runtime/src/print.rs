//! Plans for people: one line for each thunk.
//!
//! ```text
//! plan for wgpu, arena 50.3 KiB
//! 0  kernel  dot  x:f32[100,32]@0x0 w:f32[32,64]@0x3200 -> %3:f32[100,64]@0x5200
//! 1  host    scan "rnn"  %3 -> %4:f32[100,64]@0xb600   down 25 KiB, up 25 KiB
//! ```

use std::fmt::{self, Display, Formatter};

use rlx_ir::wording::counted;
use rlx_kernel::{Product, custom};
use rustc_hash::FxHashSet;

use crate::{Address, Location, Plan, Segment, Slot, Thunk};

/// The most slots that a line names on either side of its arrow.
const NAMED_SLOTS: usize = 6;

/// A number of bytes, shown in the largest binary unit that fits: `25.3 KiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub usize);

impl Display for ByteSize {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        let power = (self.0.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
        let amount = format!("{:.1}", self.0 as f64 / 1024_f64.powi(power as i32));
        write!(f, "{} {}", amount.trim_end_matches(".0"), UNITS[power])
    }
}

/// The offset in hexadecimal, after the segment unless that is the first: `0x40`, `2:0x40`.
impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.segment != Segment(0) {
            write!(f, "{}:", self.segment.0)?;
        }
        write!(f, "{:#x}", self.offset.0)
    }
}

impl Display for Slot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", short_name(self), self.ty)?;
        match self.location {
            Location::Input(_) | Location::Output(_) => Ok(()),
            Location::Constant(_) => write!(f, "@const"),
            Location::Host { .. } => write!(f, "@host"),
            Location::Arena(address) => write!(f, "@{address}"),
        }
    }
}

/// One line, without the thunks that are nested in it.
impl Display for Thunk {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&Printer::default().line(self))
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "plan for {}, arena {}", self.target.name, ByteSize(self.arena_bytes()))?;
        if self.segments.len() > 1 {
            write!(f, " in {} segments", self.segments.len())?;
        }
        writeln!(f)?;
        self.thunk_lines().iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl Plan {
    /// A numbered line for each thunk. Nested thunks are indented, and a slot's type and place are
    /// given where it first appears.
    pub fn thunk_lines(&self) -> Vec<String> {
        let constants = self.constants.iter().map(|constant| constant.slot.id).collect();
        let mut printer = Printer { constants, ..Printer::default() };
        printer.list(&self.thunks, "");
        let width = printer.lines.len().saturating_sub(1).to_string().len();
        let numbered = printer.lines.iter().enumerate();
        numbered.map(|(number, line)| format!("{number:<width$}  {line}")).collect()
    }
}

impl Thunk {
    /// Its kind and what it does, with which its line begins.
    pub(crate) fn label(&self) -> String {
        match self {
            Thunk::Launch(launch) => format!("kernel  {}", launch.label),
            Thunk::Library(call) => {
                let Product { batch, rows, depth, columns, .. } = call.product;
                let batch = if batch == 1 { String::new() } else { format!("{batch} of ") };
                format!("library {} dot, {batch}{rows}x{depth}x{columns}", call.library)
            }
            Thunk::Function(call) => format!("call    {}", custom::label(&call.op)),
            Thunk::Repeat { name, steps, .. } => {
                format!("{}  {}", named("repeat ", name), counted(*steps, "step"))
            }
            Thunk::While { name, .. } => named("while  ", name),
            Thunk::Branch { name, .. } => named("branch ", name),
            Thunk::HostOp(op) => format!("host    {}", op.label()),
        }
    }
}

#[derive(Default)]
struct Printer {
    lines: Vec<String>,
    /// The ids of the slots that have been shown in full.
    introduced: FxHashSet<usize>,
    /// The ids of the plan's constants.
    constants: FxHashSet<usize>,
}

impl Printer {
    fn list(&mut self, thunks: &[Thunk], margin: &str) {
        for thunk in thunks {
            let line = self.line(thunk);
            self.lines.push(format!("{margin}{line}"));
            for (role, nested) in thunk.nested() {
                self.list(nested, &format!("{margin}{role}| "));
            }
        }
    }

    fn line(&mut self, thunk: &Thunk) -> String {
        let reads = self.slots(&thunk.reads());
        let writes = self.slots(&thunk.writes());
        let label = thunk.label();
        match thunk {
            Thunk::Launch(launch) if launch.pieces != 1 => {
                format!("{label} {reads} ->{writes}   {} pieces", launch.pieces)
            }
            Thunk::Launch(_) | Thunk::Library(_) | Thunk::Function(_) => {
                format!("{label} {reads} ->{writes}")
            }
            Thunk::Repeat { .. } => label,
            Thunk::While { .. } | Thunk::Branch { .. } => format!("{label} {reads}"),
            Thunk::HostOp(op) => {
                let (down, up) = (ByteSize(op.bytes_to_host()), ByteSize(op.bytes_to_device()));
                format!("{label} {reads} ->{writes}   down {down}, up {up}")
            }
        }
    }

    /// The slots, each after a space. A long list only counts its constants, and what still overflows.
    fn slots(&mut self, slots: &[&Slot]) -> String {
        let is_counted =
            |slot: &&Slot| slots.len() > NAMED_SLOTS && self.constants.contains(&slot.id);
        let (constants, others): (Vec<&Slot>, Vec<&Slot>) =
            slots.iter().copied().partition(is_counted);
        let (shown, rest) = others.split_at(others.len().min(NAMED_SLOTS));
        let mention = |slot: &&Slot| match self.introduced.insert(slot.id) {
            true => format!(" {slot}"),
            false => format!(" {}", short_name(slot)),
        };
        let mut list: String = shown.iter().map(mention).collect();
        if !rest.is_empty() {
            list += &format!(" +{} more", rest.len());
        }
        if !constants.is_empty() {
            list += &format!(" +{}", counted(constants.len(), "constant"));
        }
        list
    }
}

fn short_name(slot: &Slot) -> String {
    if slot.name.is_empty() {
        format!("%{}", slot.id)
    } else {
        slot.name.escape_debug().to_string()
    }
}

/// A kind of thing, followed by its name in the user's model if it has one: `scan "rnn"`.
pub(crate) fn named(kind: &str, name: &str) -> String {
    if name.is_empty() { kind.trim_end().into() } else { format!("{kind} {name:?}") }
}
