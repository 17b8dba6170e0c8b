//! Compares a device with the interpreter, and finds where they part or where a NaN begins.

mod agreement;
mod interpreter;
mod loops;
mod search;

use std::fmt;

use rlx_ir::{Graph, Name, Tensor};

use crate::{Cancel, Compiler, Result};
use agreement::{Judge, Outcome, Scale};
use interpreter::Interpreter;
use search::{Search, Sought};

/// What [`Compiler::check`] found.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The outputs agree, and hold no NaN.
    Agree {
        /// The largest difference, as a share of the largest magnitude in its output.
        difference: f64,
    },
    /// The device and the interpreter part here.
    Part(Finding),
    /// They agree, but an output holds a NaN, which begins here.
    Nan(Finding),
}

/// A place in a run, and what happens there.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// The loops and branches around the place, outermost first, and then the node itself.
    pub path: Vec<Place>,
    /// The element and its values, on one or more lines.
    pub detail: String,
}

/// A node, or an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// Its op, such as `scan`, or `input`.
    pub op: &'static str,
    /// Its name in the user's model.
    pub name: Name,
    /// For a loop, the step, from 0. That of a scan is the index that it reads along its inputs.
    pub step: Option<usize>,
}

impl Compiler {
    /// Runs a graph on this device and in the interpreter, which is slow, and compares the outputs.
    ///
    /// Integers must be equal. A float may differ by `tolerance` times its own magnitude, or that of what
    /// has cancelled in it, and at most times the largest in its tensor, unless all of that has
    /// cancelled. By default that is 1e-4 for f32, 1e-10 for f64, 1e-2 for f16 and 5e-2 for bf16.
    pub fn check(
        &self,
        graph: &Graph,
        inputs: &[Tensor],
        tolerance: Option<f64>,
    ) -> Result<Verdict> {
        self.check_until(graph, inputs, tolerance, Cancel::NEVER)
    }

    /// As [`check`](Compiler::check), but it ends early if `cancel` fires. A compile is not interrupted,
    /// and in the interpreter nor is an op that holds no graph.
    pub fn check_until(
        &self,
        graph: &Graph,
        inputs: &[Tensor],
        tolerance: Option<f64>,
        cancel: &Cancel,
    ) -> Result<Verdict> {
        let got = self.compile(graph)?.until(cancel).run(inputs)?;
        let interpreter = &Interpreter::until(cancel);
        let for_nan = Search { interpreter, sought: Sought::Nan };
        let run = for_nan.interpret(graph, inputs)?;
        let wanted = run.tensors(&graph.output_values());
        let outcome = Outcome { graph, inputs, got: &got, wanted: &wanted };
        // The first needs few shaken runs, and so is much quicker to follow to its source.
        let judges = [Scale::Largest, Scale::Own].map(|scale| Judge { tolerance, scale });
        for judge in judges {
            if let Some((_, detail)) = judge.first_difference(interpreter, &outcome)? {
                let search = Search { interpreter, sought: Sought::Difference(self, judge) };
                let detail = format!("{detail}\nthe outputs differ, but not on a second run");
                let finding = search.within(&run)?.unwrap_or(Finding { path: Vec::new(), detail });
                return Ok(Verdict::Part(finding));
            }
        }
        Ok(match for_nan.within(&run)? {
            Some(finding) => Verdict::Nan(finding),
            None => Verdict::Agree { difference: judges[0].largest_difference(&outcome) },
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Verdict::Agree { difference } => {
                write!(f, "the device and the interpreter agree, to {difference:.1e}")
            }
            Verdict::Part(finding) => write!(f, "the device and the interpreter part{finding}"),
            Verdict::Nan(finding) => write!(f, "a NaN first appears{finding}"),
        }
    }
}

/// The end of a sentence.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, Place { op, name, step }) in self.path.iter().rev().enumerate() {
            f.write_str(if depth == 0 { " at " } else { ", in " })?;
            if let Some(step) = step {
                write!(f, "step {step} of ")?;
            }
            f.write_str(op)?;
            if !name.is_empty() {
                write!(f, " {name:?}")?;
            }
        }
        self.detail.lines().try_for_each(|line| write!(f, "\n  {line}"))
    }
}
