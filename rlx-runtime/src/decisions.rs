//! Why a plan's work is where it is, as plain data and for people.
//!
//! ```text
//! placement  chosen 84 µs, all on the device 131 µs, loops on the host 97 µs
//!   host    scan "rnn"  it is faster there   device 110 µs, host 31 µs + transfers 24 µs
//! ```

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::time::Duration;

use rlx_ir::Graph;
use rlx_ir::wording::counted;

/// The most choices that are printed one by one: the dearest.
const PRINTED_CHOICES: usize = 12;

/// The choices behind a plan. Every time in it is an estimate, unless it says otherwise.
#[derive(Clone, Debug, Default)]
pub struct Decisions {
    /// The devices that were weighed, unless one was named.
    pub candidates: Vec<Candidate>,
    /// The graph that was placed. A plan for a CPU has none.
    pub graph: Option<Arc<Graph>>,
    /// Where each of its nodes runs. A constant or a view that its readers repeat has no side.
    pub sides: Vec<Option<Side>>,
    /// One for each loop, branch, custom op and node on the host, in the graph's order.
    pub choices: Vec<Choice>,
    /// The placement that was chosen and then the forced ones, if costs were weighed.
    pub alternatives: Vec<Alternative>,
}

/// What runs a node of a graph for a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The GPU.
    Device,
    /// The CPU, in a host op.
    Host,
}

/// Where one node runs, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Its position among the nodes of [`Decisions::graph`].
    pub node: usize,
    /// Its op, with its name in the user's model: `scan "rnn"`.
    pub label: String,
    /// Where it runs.
    pub side: Side,
    /// Why it runs there.
    pub reason: Reason,
    /// Its time on the device, if costs were weighed and the device can run it.
    pub on_device: Option<Duration>,
    /// Its time on the host, if costs were weighed.
    pub on_host: Option<Duration>,
    /// The round trip that it would need as a host op of its own, if costs were weighed.
    pub transfers: Option<Duration>,
}

/// Why a node runs on its side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The device cannot run it, for this reason.
    Refused(String),
    /// The placement leaves no choice.
    Forced,
    /// It is faster there, even if all around it is on the device.
    Faster,
    /// By itself it would be on the other side, but the whole is faster with it beside its neighbours.
    Neighbours,
    /// The estimates were too close to call, and the whole was faster this way in a trial.
    Trial,
}

/// One way to place a whole graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alternative {
    /// What it is, for people.
    pub name: &'static str,
    /// One run, with the inputs on the device and the outputs left there.
    pub time: Duration,
    /// The same as a trial measured it, if it took part in one.
    pub measured: Option<Duration>,
}

/// A device that might run a whole graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidate {
    /// Its name.
    pub device: String,
    /// Opening it if it is not open, compiling for it, and sending it the constants.
    pub start: Duration,
    /// Moving the inputs and the outputs of all the runs that are expected.
    pub transfers: Duration,
    /// Those runs themselves.
    pub work: Duration,
    /// Why it was passed over without an estimate, if it was.
    pub obstacle: Option<String>,
    /// Whether the plan is for this one.
    pub is_chosen: bool,
}

impl Candidate {
    /// All that it would take, unless it has an obstacle.
    pub fn total(&self) -> Option<Duration> {
        let total = self.start.saturating_add(self.transfers).saturating_add(self.work);
        self.obstacle.is_none().then_some(total)
    }
}

/// Whole lines, and none if there was nothing to decide.
impl Display for Decisions {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(chosen) = self.candidates.iter().find(|candidate| candidate.is_chosen) {
            writeln!(f, "device  {}, the first to finish", chosen.device)?;
            self.candidates.iter().try_for_each(|candidate| writeln!(f, "  {candidate}"))?;
        }
        if self.choices.is_empty() {
            return Ok(());
        }
        let times = self.alternatives.iter().map(Alternative::to_string);
        let heading = format!("placement  {}", times.collect::<Vec<_>>().join(", "));
        writeln!(f, "{}", heading.trim_end())?;

        let mut shown: Vec<&Choice> = self.choices.iter().collect();
        shown.sort_by_key(|choice| std::cmp::Reverse(choice.on_host));
        let rest = shown.split_off(shown.len().min(PRINTED_CHOICES));
        shown.sort_by_key(|choice| choice.node);
        let width = shown.iter().map(|choice| choice.label.chars().count()).max().unwrap_or(0);
        for choice in shown {
            let Choice { side, label, reason, .. } = choice;
            writeln!(f, "  {side:<6}  {label:<width$}  {reason}{}", times_of(choice))?;
        }
        for side in [Side::Device, Side::Host] {
            match rest.iter().filter(|choice| choice.side == side).count() {
                0 => {}
                count => writeln!(f, "  {side:<6}  and {}", counted(count, "other op"))?,
            }
        }
        Ok(())
    }
}

fn times_of(choice: &Choice) -> String {
    let Some((on_host, transfers)) = choice.on_host.zip(choice.transfers) else {
        return String::new();
    };
    let on_device = choice.on_device.map(|time| format!("device {}, ", brief(time)));
    let on_device = on_device.unwrap_or_default();
    format!("   {on_device}host {} + transfers {}", brief(on_host), brief(transfers))
}

impl Display for Side {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Side::Device { "device" } else { "host" })
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Reason::Refused(reason) => reason,
            Reason::Forced => "the placement says so",
            Reason::Faster => "it is faster there",
            Reason::Neighbours => "it joins its neighbours",
            Reason::Trial => "a trial found that faster",
        })
    }
}

impl Display for Alternative {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, brief(self.time))?;
        self.measured.map_or(Ok(()), |time| write!(f, " (measured {})", brief(time)))
    }
}

impl Display for Candidate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:<6}  ", self.device)?;
        let Some(total) = self.total() else {
            return f.write_str(self.obstacle.as_deref().unwrap_or_default());
        };
        f.write_str(&brief(total))?;
        if total > self.work {
            let [start, transfers, work] = [self.start, self.transfers, self.work].map(brief);
            write!(f, " = start {start} + transfers {transfers} + work {work}")?;
        }
        Ok(())
    }
}

/// Two or three digits, which is more than an estimate is good for.
fn brief(time: Duration) -> String {
    let seconds = time.as_secs_f64();
    let mut units = [(1.0, "s"), (1e-3, "ms")].into_iter();
    let (size, unit) = units.find(|unit| seconds >= unit.0).unwrap_or((1e-6, "µs"));
    let amount = seconds / size;
    format!("{amount:.*} {unit}", usize::from(amount < 10.0))
}
