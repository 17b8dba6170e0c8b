//! Finds the sequences that a step's inputs are a part of, in a model whose state is that of its scans.
//!
//! A model may leave its length open, and does not say which axis is time. So it is imported for each
//! way to lengthen the inputs, until a scan walks what was lengthened. It is then imported at a second
//! length and at a very long one, and has to give the same step.

use std::collections::HashMap;

use rlx_ir::{Graph, Name, Op, Tensor, TensorType};
use rlx_opt::{Causal, Steps};

use super::recipe::{Draft, Recipe, arrange};
use super::roles::{NEEDS_INITIAL, NOT_STATE, Named, fixed_type};
use super::{invalid, refusal};
use crate::model_file::Specialized;
use crate::{Declaration, Error, Extent, Result};

/// An open axis is made this many times longer. Other loops seldom have such lengths.
const STRETCHES: [usize; 2] = [13, 17];

/// A window such as `ys[-100:]` is the whole of a short sequence, so the last stretch is as long as
/// these allow. The zeros are never read, and so take no memory.
const LONGEST_STRETCH: usize = 1_000_003;
const LONGEST_BYTES: usize = 1 << 30;

/// Bounds the imports. Time is nearly always on the first or second axis, which are tried first.
const MOST_GUESSES: usize = 256;

const OTHER_WAYS: &str =
    "help: name the `state`, or make the stream `stateless` if each step is a whole run";

/// How a step's input lies in the model's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guess {
    /// It lacks this axis.
    Lacks(usize),
    /// It has a part of this axis.
    Part(usize),
    Whole,
}

/// Why a guess has come to nothing. The later kinds tell the user more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Import,
    NoScan,
    Shape,
    Refused,
}

type Attempt<T> = Result<T, (Miss, Error)>;

impl Recipe {
    pub(super) fn draft_along_scans(&self, fed: &Named) -> Result<Draft> {
        let whole = self.import(&[fed]);
        let whole = match whole {
            Ok(whole) if scan_lengths(&whole.graph).is_empty() => {
                return match &self.roles.started {
                    Some(name) => Err(refusal(name, NOT_STATE.into())),
                    None => self.draft_of_whole(whole, fed, &Named::new()),
                };
            }
            other => other.err(),
        };
        let mut choices = Vec::new();
        for (name, tensor) in fed {
            choices.push(guesses(self.roles.declaration(name)?, tensor.shape()));
        }
        let count = choices.iter().map(Vec::len).fold(1, usize::saturating_mul);
        let mut best: Option<(Miss, Error)> = None;
        for mut number in 0..count.min(MOST_GUESSES) {
            let pick = |choices: &Vec<Guess>| {
                let guess = choices[number % choices.len()];
                number /= choices.len();
                guess
            };
            match self.confirm(fed, &choices.iter().map(pick).collect::<Vec<_>>()) {
                Ok(draft) => return Ok(draft),
                Err(miss) if best.as_ref().is_none_or(|best| miss.0 > best.0) => best = Some(miss),
                Err(_) => {}
            }
        }
        let empty = fed.iter().find(|(_, tensor)| tensor.ty().elements() == 0);
        if let (Some((name, tensor)), Some((Miss::NoScan, _))) = (empty, &best) {
            let problem = format!("expected at least one step, found {}", tensor.ty());
            return Err(refusal(name, problem));
        }
        Err(match (best, whole) {
            (Some((Miss::Import | Miss::NoScan, _)) | None, Some(error)) => error,
            (Some((_, error)), _) => error,
            (None, None) => unreachable!("inputs that the model takes whole have that guess"),
        })
    }

    /// The draft for a guess, if it is the same at every length.
    fn confirm(&self, fed: &Named, guesses: &[Guess]) -> Attempt<Draft> {
        let [first, second] = STRETCHES.map(|stretch| self.sequences(fed, guesses, stretch));
        let (first, second) = (first?, second?);
        let (draft, is_open) = self.attempt(fed, &first)?;
        let is_stretched = first.iter().zip(&second).any(|(a, b)| a.1.ty() != b.1.ty());
        if is_open && !is_stretched {
            return Err((Miss::Import, invalid("the model's length was not found".into())));
        }
        if is_stretched
            && (self.attempt(fed, &second)?.0 != draft || self.changes_late(fed, guesses, &draft))
        {
            let problem = "the model cannot run in a stream: it computes with the length of its \
                           sequence, as a mean or a window does, and a stream has none";
            return Err((Miss::Refused, invalid(problem.into())));
        }
        Ok(draft)
    }

    /// Whether a very long sequence needs another step. One that the model cannot take says nothing.
    fn changes_late(&self, fed: &Named, guesses: &[Guess], draft: &Draft) -> bool {
        let timed = fed.iter().zip(guesses).filter(|(_, guess)| **guess != Guess::Whole);
        let step_bytes: usize = timed.map(|((_, tensor), _)| tensor.ty().bytes()).sum();
        let stretch = (LONGEST_BYTES / step_bytes.max(1)).clamp(STRETCHES[1], LONGEST_STRETCH);
        match self.sequences(fed, guesses, stretch).and_then(|long| self.attempt(fed, &long)) {
            Ok((other, _)) => other != *draft,
            Err((miss, _)) => miss != Miss::Import,
        }
    }

    /// What the model would take. A sequence holds zeros.
    fn sequences(&self, fed: &Named, guesses: &[Guess], stretch: usize) -> Attempt<Named> {
        let sequence = |((name, tensor), &guess): (&(Name, Tensor), &Guess)| {
            let ty = TensorType::new(
                tensor.dtype(),
                lengthened(self.roles.declaration(name)?, tensor.shape(), guess, stretch),
            );
            Ok((
                name.clone(),
                if guess == Guess::Whole { tensor.clone() } else { Tensor::zeros(ty)? },
            ))
        };
        fed.iter().zip(guesses).map(sequence).collect::<Result<_>>().map_err(|e| (Miss::Import, e))
    }

    /// The draft for these sequences, and whether the model leaves their length open.
    fn attempt(&self, fed: &Named, sequences: &Named) -> Attempt<(Draft, bool)> {
        let refused = |error| (Miss::Refused, error);
        let assumed = self.assumed(sequences).map_err(|error| (Miss::Shape, error))?;
        let Specialized { graph, pinned } =
            self.import(&[sequences, &assumed]).map_err(|error| (Miss::Import, error))?;
        let graph = self.with_replies(&graph).map_err(refused)?;
        let mut miss = None;
        for causal in timelines(&graph)? {
            match self.along(&graph, &causal, fed, &pinned) {
                Err(failure) => miss = miss.or(Some(failure)),
                Ok(draft) => {
                    let signature = self.file.signature();
                    let is_open = graph.inputs().iter().any(|port| {
                        let axis = causal.time_axis(port.value);
                        axis.is_some_and(|axis| signature.is_open(&port.name, axis))
                    });
                    return Ok((draft, is_open));
                }
            }
        }
        Err(miss.expect("there is a timeline"))
    }

    /// Zeros for the inputs that are missing, which do for those that only start a carry.
    fn assumed(&self, sequences: &Named) -> Result<Named> {
        let mut symbols = HashMap::new();
        for (name, tensor) in sequences.iter().chain(&self.roles.constants) {
            let extents = self.roles.declaration(name)?.shape.iter().flatten();
            for (extent, &size) in extents.zip(tensor.shape()) {
                if let Extent::Named(symbol) = extent {
                    symbols.insert(symbol.clone(), size);
                }
            }
        }
        let missing = self.roles.fed().filter(|input| find(sequences, &input.name).is_none());
        let zeros = |input: &Declaration| match fixed_type(input, &symbols) {
            Some(ty) => Ok((input.name.clone(), Tensor::zeros(ty)?)),
            None => {
                Err(refusal(&input.name, format!("it is missing; if it is state, {NEEDS_INITIAL}")))
            }
        };
        missing.map(zeros).collect()
    }

    /// The graph with only the outputs that a step gives, so that the others are not refused.
    fn with_replies(&self, graph: &Graph) -> Result<Graph> {
        arrange(graph, &[], &Named::new(), graph.inputs().len(), &self.roles.replies)
    }

    fn along(
        &self,
        graph: &Graph,
        causal: &Causal,
        fed: &Named,
        pinned: &[Name],
    ) -> Attempt<Draft> {
        let roles = &self.roles;
        let steps = graph.inputs().iter().find_map(|port| {
            let (axis, given) = (causal.time_axis(port.value)?, find(fed, &port.name)?.shape());
            let one = causal.shape(port.value, Some(1));
            (given.len() == one.len()).then(|| (given[axis] / one[axis]).max(1))
        });
        for (port, only_starts) in graph.inputs().iter().zip(causal.only_starts()) {
            let (name, is_timed) = (&port.name, causal.time_axis(port.value).is_some());
            let expected =
                TensorType::new(graph.ty(port.value).dtype, causal.shape(port.value, steps));
            let is_given_once =
                find(&roles.constants, name).or(find(&roles.shared, name)).is_some();
            let (miss, problem) = match find(fed, name).map(Tensor::ty) {
                None if is_given_once && is_timed => (
                    Miss::Refused,
                    "it has a value for each step, so each step has to give it".into(),
                ),
                None if is_given_once || (only_starts && !pinned.contains(name)) => continue,
                None => (Miss::Shape, format!("it is missing: expected {expected}, found nothing")),
                Some(ty) if *ty != expected => {
                    (Miss::Shape, format!("expected {expected}, found {ty}"))
                }
                Some(_) if only_starts => (
                    Miss::Refused,
                    format!("it starts a scan's carry, so it belongs in `initial`\n  {OTHER_WAYS}"),
                ),
                Some(_) if is_timed && pinned.contains(name) => {
                    (Miss::Refused, "the values of all its steps shape the graph".into())
                }
                Some(_) => continue,
            };
            return Err((miss, refusal(name, problem)));
        }
        let is_fixed = |name: &Name| find(fed, name).or(find(&roles.shared, name)).is_none();
        let draft = || {
            let Steps { step, start, names } = causal.steps(steps, is_fixed)?;
            let all = |graph: &Graph| Vec::from_iter(0..graph.outputs().len());
            let inputs = [fed, &roles.shared];
            Ok(Draft {
                graph: arrange(&step, &inputs, &roles.constants, names.len(), &all(&step))?,
                start: Some((arrange(&start, &[], &roles.constants, 0, &all(&start))?, names)),
                pinned: pinned.to_vec(),
            })
        };
        draft().map_err(|error| (Miss::Refused, error))
    }

    /// Zeros for one step of the inputs that a step takes, from zeros for all of them.
    pub(super) fn one_step_of(&self, graph: &Graph, whole: Named) -> Result<Named> {
        if scan_lengths(graph).is_empty() {
            return Ok(whole);
        }
        let graph = self.with_replies(graph)?;
        let causal = timelines(&graph).map_err(|miss| miss.1)?.remove(0);
        let mut fed = Named::new();
        for (port, only_starts) in graph.inputs().iter().zip(causal.only_starts()) {
            if let Some(whole) = find(&whole, &port.name).filter(|_| !only_starts) {
                let ty = TensorType::new(whole.dtype(), causal.shape(port.value, None));
                fed.push((port.name.clone(), Tensor::zeros(ty)?));
            }
        }
        Ok(fed)
    }
}

fn find<'a>(tensors: &'a Named, name: &Name) -> Option<&'a Tensor> {
    tensors.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor)
}

/// Those of the outermost scans, each once and the longest first.
fn scan_lengths(graph: &Graph) -> Vec<usize> {
    let scans = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::Scan(scan) => Some(scan.length),
        _ => None,
    });
    std::collections::BTreeSet::from_iter(scans).into_iter().rev().collect()
}

/// The ways to take time in a graph: at least one. Among scans of several lengths, time is what some
/// input has.
fn timelines(graph: &Graph) -> Attempt<Vec<Causal>> {
    let lengths = Vec::from_iter(scan_lengths(graph).into_iter().filter(|&length| length >= 2));
    let (mut found, mut refused) = (Vec::new(), None);
    for &length in &lengths {
        match Causal::of(graph, length) {
            Ok(causal) => found.push(causal),
            Err(error) => refused = refused.or(Some((Miss::Refused, error.into()))),
        }
    }
    let reaches_input =
        |causal: &Causal| graph.inputs().iter().any(|p| causal.time_axis(p.value).is_some());
    found.retain(|causal| lengths.len() == 1 || reaches_input(causal));
    let unclear = || {
        let problem = "the model has no one scan of two steps or more to take its state from";
        (Miss::NoScan, invalid(format!("{problem}\n  {OTHER_WAYS}")))
    };
    if found.is_empty() { Err(refused.unwrap_or_else(unclear)) } else { Ok(found) }
}

/// The guesses that give a shape which the model admits, the likeliest first.
fn guesses(declared: &Declaration, given: &[usize]) -> Vec<Guess> {
    let admits = |guess: &Guess| {
        let shape = lengthened(declared, given, *guess, STRETCHES[0]);
        let fits =
            |(extent, size): (&Extent, &usize)| !matches!(extent, Extent::Fixed(n) if n != size);
        let all_fit =
            |all: &Vec<Extent>| all.len() == shape.len() && all.iter().zip(&shape).all(fits);
        declared.shape.as_ref().is_none_or(all_fit) && (*guess == Guess::Whole || shape != given)
    };
    let lacking = (0..=given.len()).map(Guess::Lacks);
    lacking.chain((0..given.len()).map(Guess::Part)).chain([Guess::Whole]).filter(admits).collect()
}

/// The shape of the model's input, by a guess.
fn lengthened(declared: &Declaration, given: &[usize], guess: Guess, stretch: usize) -> Vec<usize> {
    let mut shape = given.to_vec();
    let axis = match guess {
        Guess::Whole => return shape,
        Guess::Part(axis) => axis,
        Guess::Lacks(axis) => {
            shape.insert(axis, 1);
            axis
        }
    };
    shape[axis] = match declared.shape.as_ref().and_then(|extents| extents.get(axis)) {
        Some(&Extent::Fixed(extent)) => extent,
        _ => shape[axis].saturating_mul(stretch),
    };
    shape
}
