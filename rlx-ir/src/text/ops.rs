//! Writes each op's fields as attributes, and reads them back.

use std::fmt::Display;

use super::attributes::Attributes;
use super::line::{Line, excerpt};
use crate::infer::span;
use crate::{
    AxisPair, BinaryOp, CompareOp, Direction, Error, Op, Padding, ReduceOp, Result, SliceRange,
    TensorType, UnaryOp, WindowStep,
};

/// The ops that have no list of their own, for the message about an unknown one.
#[rustfmt::skip]
const OTHER_OPS: [&str; 27] = [
    "constant", "iota", "select", "convert", "bitcast", "broadcast", "reshape", "transpose",
    "slice", "reverse", "pad", "concat", "dynamic_slice", "dynamic_update", "gather", "scatter",
    "reduce", "cumulative", "sort", "dot", "convolution", "window_reduce", "scan", "scan_backward",
    "while", "if", "custom",
];

const NAMES_PER_LINE: usize = 9;

/// The fields that show neither in the result's type nor in the operands. Defaults are left out.
pub fn attributes(op: &Op) -> Vec<String> {
    let pair = |key: &str, value: &dyn Display| Some(format!("{key}={value}"));
    let unless =
        |is_default: bool, key, value: &dyn Display| pair(key, value).filter(|_| !is_default);
    let counts = |key, counts: &[usize]| pair(key, &list(counts, usize::to_string));
    let steps = |steps: &[WindowStep]| pair("steps", &list(steps, spell_step));
    let reduction = |op: &ReduceOp| pair("op", &op.name());
    let order = |order: Direction| unless(order == Direction::Forward, "direction", &order.name());
    let pairs = match op {
        Op::Iota { axis, .. } | Op::Concat { axis } => vec![pair("axis", axis)],
        Op::Broadcast { axes, .. } if axes.is_empty() => vec![],
        Op::Broadcast { axes, .. } | Op::Reverse { axes } => vec![counts("axes", axes)],
        Op::Transpose { permutation } => vec![counts("permutation", permutation)],
        Op::Slice { ranges } => vec![pair("ranges", &list(ranges, spell_range))],
        Op::Pad { padding } => vec![pair("padding", &list(padding, spell_padding))],
        Op::Gather { batch } => vec![unless(*batch == 0, "batch", batch)],
        Op::Scatter { batch, combine } => {
            vec![unless(*batch == 0, "batch", batch), combine.as_ref().and_then(reduction)]
        }
        Op::Reduce { op, axes } => vec![reduction(op), counts("axes", axes)],
        Op::Cumulative { op, axis, direction } => {
            vec![reduction(op), pair("axis", axis), order(*direction)]
        }
        Op::Sort { axis, descending } => {
            vec![pair("axis", axis), unless(!descending, "descending", descending)]
        }
        Op::Dot { batch, contract } => vec![
            unless(batch.is_empty(), "batch", &list(batch, spell_pair)),
            pair("contract", &list(contract, spell_pair)),
        ],
        Op::Convolution { groups, steps: movement } => {
            vec![unless(*groups == 1, "groups", groups), steps(movement)]
        }
        Op::WindowReduce { op, window, steps: movement } => {
            vec![reduction(op), counts("window", window), steps(movement)]
        }
        Op::Scan(scan) => vec![pair("length", &scan.length), order(scan.direction)],
        Op::ScanBackward(sweep) => vec![
            pair("length", &sweep.forward.length),
            order(sweep.forward.direction),
            unless(sweep.sums == 0, "sums", &sweep.sums),
            counts("intervals", &sweep.intervals).filter(|_| !sweep.intervals.is_empty()),
        ],
        Op::Custom(op) => return super::custom::attributes(op),
        Op::Constant(_) | Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select => vec![],
        Op::Convert(_) | Op::Bitcast(_) | Op::Reshape { .. } => vec![],
        Op::DynamicSlice { .. } | Op::DynamicUpdate | Op::While(_) | Op::If(_) => vec![],
    };
    pairs.into_iter().flatten().collect()
}

/// Any op but a constant or one with nested graphs. `declared` is the type of its first result.
pub fn read(name: &str, declared: Option<&TensorType>, fields: &mut Attributes<'_>) -> Result<Op> {
    let ty = || result_type(name, declared);
    let counts = |line: &mut Line<'_>| line.list(Line::count);
    let steps = |line: &mut Line<'_>| line.list(read_step);
    let pairs = |line: &mut Line<'_>| line.list(read_pair);
    let reduction = |line: &mut Line<'_>| line.choice(&ReduceOp::ALL, ReduceOp::name);
    let flag = |line: &mut Line<'_>| line.word("true or false", |word| word.parse::<bool>().ok());
    Ok(match name {
        "iota" => Op::Iota { ty: ty()?, axis: fields.required("axis", Line::count)? },
        "select" => Op::Select,
        "convert" => Op::Convert(ty()?.dtype),
        "bitcast" => Op::Bitcast(ty()?.dtype),
        "broadcast" => Op::Broadcast {
            shape: ty()?.shape,
            axes: fields.optional("axes", counts)?.unwrap_or_default(),
        },
        "reshape" => Op::Reshape { shape: ty()?.shape },
        "transpose" => Op::Transpose { permutation: fields.required("permutation", counts)? },
        "slice" => Op::Slice { ranges: fields.required("ranges", |line| line.list(read_range))? },
        "reverse" => Op::Reverse { axes: fields.required("axes", counts)? },
        "pad" => Op::Pad { padding: fields.required("padding", |line| line.list(read_padding))? },
        "concat" => Op::Concat { axis: fields.required("axis", Line::count)? },
        "dynamic_slice" => Op::DynamicSlice { shape: ty()?.shape },
        "dynamic_update" => Op::DynamicUpdate,
        "gather" => Op::Gather { batch: fields.optional("batch", Line::count)?.unwrap_or(0) },
        "scatter" => Op::Scatter {
            batch: fields.optional("batch", Line::count)?.unwrap_or(0),
            combine: fields.optional("op", reduction)?,
        },
        "reduce" => Op::Reduce {
            op: fields.required("op", reduction)?,
            axes: fields.required("axes", counts)?,
        },
        "cumulative" => Op::Cumulative {
            op: fields.required("op", reduction)?,
            axis: fields.required("axis", Line::count)?,
            direction: direction(fields)?,
        },
        "sort" => Op::Sort {
            axis: fields.required("axis", Line::count)?,
            descending: fields.optional("descending", flag)?.unwrap_or(false),
        },
        "dot" => Op::Dot {
            batch: fields.optional("batch", pairs)?.unwrap_or_default(),
            contract: fields.required("contract", pairs)?,
        },
        "convolution" => Op::Convolution {
            groups: fields.optional("groups", Line::count)?.unwrap_or(1),
            steps: fields.required("steps", steps)?,
        },
        "window_reduce" => Op::WindowReduce {
            op: fields.required("op", reduction)?,
            window: fields.required("window", counts)?,
            steps: fields.required("steps", steps)?,
        },
        _ => elementwise_ops().find(|op| op.name() == name).ok_or_else(|| unknown_op(name))?,
    })
}

/// The declared type, for an op that takes a field from it.
pub fn result_type(op: &str, declared: Option<&TensorType>) -> Result<TensorType> {
    let missing = || format!("{op} needs the type of its result, as in `y: f32[2,3] = {op}(...)`");
    declared.cloned().ok_or_else(|| Error::Invalid(missing()))
}

pub fn direction(fields: &mut Attributes<'_>) -> Result<Direction> {
    let given =
        fields.optional("direction", |line| line.choice(&Direction::ALL, Direction::name))?;
    Ok(given.unwrap_or(Direction::Forward))
}

fn elementwise_ops() -> impl Iterator<Item = Op> {
    let unary = UnaryOp::ALL.into_iter().map(Op::Unary);
    unary.chain(BinaryOp::ALL.map(Op::Binary)).chain(CompareOp::ALL.map(Op::Compare))
}

fn unknown_op(name: &str) -> Error {
    let names: Vec<&str> = elementwise_ops().map(|op| op.name()).chain(OTHER_OPS).collect();
    let lines: Vec<String> = names.chunks(NAMES_PER_LINE).map(|names| names.join(" ")).collect();
    Error::Invalid(format!(
        "expected an op, found `{}`\n  help: the ops are\n    {}",
        excerpt(name),
        lines.join("\n    ")
    ))
}

pub fn list<T>(items: &[T], spell: fn(&T) -> String) -> String {
    format!("[{}]", items.iter().map(spell).collect::<Vec<_>>().join(","))
}

fn with_last(first: String, last: usize, default: usize) -> String {
    if last == default { first } else { format!("{first}:{last}") }
}

fn spell_range(&SliceRange { start, len, step }: &SliceRange) -> String {
    with_last(format!("{start}:{}", start + span(len, step)), step, 1)
}

fn read_range(line: &mut Line<'_>) -> Result<SliceRange> {
    let [start, end, step] = line.tuple("start:end or start:end:step", &[1])?;
    let backwards = || Error::Invalid(format!("the range {start}:{end} ends before it starts"));
    // Inference refuses a step of 0.
    let len = end.checked_sub(start).ok_or_else(backwards)?.div_ceil(step.max(1));
    Ok(SliceRange { start, len, step })
}

fn spell_padding(padding: &Padding) -> String {
    with_last(format!("{}:{}", padding.before, padding.after), padding.between, 0)
}

fn read_padding(line: &mut Line<'_>) -> Result<Padding> {
    let [before, after, between] = line.tuple("before:after or before:after:between", &[0])?;
    Ok(Padding { before, after, between })
}

fn spell_pair(pair: &AxisPair) -> String {
    format!("{}:{}", pair.left, pair.right)
}

fn read_pair(line: &mut Line<'_>) -> Result<AxisPair> {
    line.tuple("left:right", &[]).map(|[left, right]| AxisPair { left, right })
}

fn spell_step(step: &WindowStep) -> String {
    with_last(step.stride.to_string(), step.dilation, 1)
}

fn read_step(line: &mut Line<'_>) -> Result<WindowStep> {
    let [stride, dilation] = line.tuple("stride or stride:dilation", &[1])?;
    Ok(WindowStep { stride, dilation })
}
