//! Loads and stores of every element type: packing, rounding, masks, scratch and segments.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx_ir::DType;
use rlx_kernel::ir::{Access, Binary, Expr, Index, Scalar};

use crate::case::{Case, Draft, Floats};

/// Several workgroups, and a last word that is only partly used.
const PIECES: usize = 301;

pub fn cases() -> Vec<(String, Case)> {
    let mut cases = vec![("many_arguments_share_few_bindings".to_owned(), many_arguments())];
    for dtype in rlx_wgpu::target().dtypes {
        cases.push((format!("{dtype}_round_trip"), round_trip(dtype)));
        cases.push((format!("{dtype}_masks"), masks(dtype)));
    }
    for dtype in [DType::F16, DType::BF16] {
        cases.push((format!("{dtype}_widens_exactly"), widening(dtype)));
        cases.push((format!("{dtype}_rounds_to_nearest_even"), rounding(dtype)));
    }
    cases
}

fn random(dtype: DType, seed: u64) -> Vec<u64> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mask = if dtype == DType::Bool { 1 } else { u64::MAX };
    (0..PIECES).map(|_| rng.random::<u64>() & mask).collect()
}

/// Narrows registers into an argument and into scratch, and widens them again from each.
fn round_trip(dtype: DType) -> Case {
    let register = Scalar::holding(dtype).dtype();
    let mut draft = Draft::new(PIECES);
    let value = draft.input(register, &random(register, 1));

    let backwards = Index::constant(PIECES as i64 - 1).plus(&draft.piece.into(), -1);
    let argument = Access::new(draft.blank(dtype), backwards);
    let three = draft.builder.int(Scalar::I32, 3);
    let place = draft.builder.binary(Binary::Rem, draft.piece, three);
    let scratch = Access::new(draft.builder.scratch(dtype, 3), place.into());
    for access in [argument, scratch] {
        draft.builder.store(access.clone(), value);
        let stored = draft.builder.load(access);
        draft.output(stored);
    }
    draft.finish(Floats::Ulps(0))
}

/// Where the mask is false the index leads into another argument, which must stay as it is.
fn masks(dtype: DType) -> Case {
    let mut draft = Draft::new(PIECES);
    let mask = draft.input(DType::Bool, &random(DType::Bool, 2));
    let source = draft.array(dtype, &random(dtype, 3), false);
    let target = draft.blank(dtype);
    let b = &mut draft.builder;
    let stray = b.int(Scalar::I32, -100);
    let index: Index = b.select(mask, draft.piece, stray).into();
    let value = b.load(Access { array: source, index: index.clone(), mask: Some(mask) });
    b.store(Access { array: target, index, mask: Some(mask) }, value);
    draft.finish(Floats::Bits)
}

/// Each high byte, with the low bytes at which something changes, and one where nothing does.
fn half_patterns() -> impl Iterator<Item = u64> {
    (0..=0xff).flat_map(|high| [0x00, 0x01, 0x5a, 0x7f, 0x80, 0xff].map(|low| high << 8 | low))
}

fn widening(dtype: DType) -> Case {
    let patterns: Vec<u64> = half_patterns().collect();
    let mut draft = Draft::new(patterns.len());
    let value = draft.input(dtype, &patterns);
    draft.output(value);
    draft.finish(Floats::Ulps(0))
}

/// The floats that the type holds, those halfway to the next, and the neighbours of both.
fn rounding(dtype: DType) -> Case {
    let widen = |bits: u64| match dtype {
        DType::F16 => rlx_ir::f16::from_bits(bits as u16).to_f64(),
        _ => rlx_ir::bf16::from_bits(bits as u16).to_f64(),
    };
    let mut values = vec![65519.996, 65520.0, 65536.0, 1e30, f32::MAX, 1e-30, 1e-45];
    values.extend([0x7f80_0001, 0x7fff_ffff, 0xffff_ffff].map(f32::from_bits));
    for bits in half_patterns() {
        let (exact, next) = (widen(bits), widen(bits + 1));
        for x in [exact as f32, exact.midpoint(next) as f32] {
            values.extend([x.next_down(), x, x.next_up()]);
        }
    }
    let bits: Vec<u64> = values.iter().map(|x| x.to_bits().into()).collect();
    let mut draft = Draft::new(bits.len());
    let value = draft.input(DType::F32, &bits);
    draft.output_as(dtype, value);
    let narrowed = draft.builder.expr(Expr::Narrow(dtype, value), Scalar::F32);
    draft.output(narrowed);
    draft.finish(Floats::Ulps(0))
}

fn many_arguments() -> Case {
    let mut draft = Draft::new(PIECES);
    let mut sum = draft.builder.int(Scalar::U32, 0);
    for seed in 0..40 {
        let dtype = [DType::U8, DType::U16, DType::U32][seed % 3];
        let term = draft.input(dtype, &random(dtype, seed as u64));
        sum = draft.builder.binary(Binary::Add, sum, term);
    }
    draft.output(sum);
    draft.output_as(DType::U8, sum);
    let mut case = draft.finish(Floats::Bits);
    case.segments = 4;
    case
}
