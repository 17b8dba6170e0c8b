//! Checks one expression at every width, with its operands in every place.

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rlx_ir::DType;
use rlx_kernel::ir::Scalar::{self, Bool, I64};
use rlx_kernel::ir::{Array, Binary, Control, Expr, KernelBuilder, Type, Val};

use super::domains::Domain;
use super::{access, any_nan, available, check, load, magnitude, to_bytes, widest};
use crate::x86::{Isa, supports};

/// The number of elements that each case runs on.
const LEN: usize = 32;

/// Where an operand comes from.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Register,
    Memory,
    Constant,
    Broadcast,
    /// The first operand again, if it has the same type.
    Repeated,
}

/// Builds a result from operands, unless the instruction set lacks something that it needs.
pub type Build<'a> = &'a dyn Fn(&mut Supported, &[Val], usize) -> Option<Val>;

pub struct Supported {
    pub builder: KernelBuilder,
    isa: Isa,
    /// Whether there is a `Max` or a `Min`, which may give either zero.
    has_extreme: bool,
}

impl AsMut<KernelBuilder> for Supported {
    fn as_mut(&mut self) -> &mut KernelBuilder {
        &mut self.builder
    }
}

impl Supported {
    pub fn expr(&mut self, expr: Expr, scalar: Scalar, lanes: usize) -> Option<Val> {
        let ty = Type { scalar, lanes };
        let operands: Vec<Type> = expr.operands().iter().map(|&v| self.builder.ty(v)).collect();
        self.has_extreme |= matches!(expr, Expr::Binary(Binary::Max | Binary::Min, ..));
        supports(self.isa, &expr, ty, &operands).then(|| self.builder.expr(expr, ty))
    }
}

/// Checks what `build` makes, at each width from `least_lanes` up.
pub fn sweep(operands: &[(Scalar, Domain)], result: Scalar, least_lanes: usize, build: Build<'_>) {
    let mut ran = false;
    for isa in available() {
        let scalars = operands.iter().map(|operand| operand.0).chain([result]);
        let most_lanes = scalars.map(|scalar| widest(isa, scalar).lanes).min().unwrap();
        for lanes in [1, 2, 4, 8, 16].into_iter().filter(|n| (least_lanes..=most_lanes).contains(n))
        {
            ran |= case(isa, lanes, operands, result, build).is_some();
        }
    }
    assert!(ran || !available().contains(&Isa::Avx512), "nothing was supported");
}

fn case(
    isa: Isa,
    lanes: usize,
    operands: &[(Scalar, Domain)],
    result: Scalar,
    build: Build<'_>,
) -> Option<()> {
    let mut rng = SmallRng::seed_from_u64(lanes as u64);
    let mut this = Supported { builder: KernelBuilder::new(I64), isa, has_extreme: false };
    // As these count as written, their loads are not shared.
    let inputs: Vec<Array> =
        operands.iter().map(|o| this.builder.argument(o.0.dtype(), true)).collect();
    let output = this.builder.argument(result.dtype(), true);
    let marker = this.builder.scratch(DType::I64, 1);
    let mut layouts = vec![vec![Place::Register; operands.len()]; 2];
    layouts.push(vec![Place::Memory; operands.len()]);
    for position in 0..operands.len() {
        for place in [Place::Memory, Place::Constant, Place::Broadcast, Place::Repeated] {
            layouts.push(layouts[0].clone());
            layouts.last_mut().unwrap()[position] = place;
        }
    }

    let mut supported = true;
    let [start, end, stride] = [0, LEN / lanes, lanes].map(|n| this.builder.int(I64, n as i64));
    this.for_loop(start, end, &[], |this, step, _| {
        let position = Some(this.builder.binary(Binary::Mul, step, stride));
        for (number, layout) in layouts.iter().enumerate() {
            let b = &mut this.builder;
            let types = operands.iter().map(|operand| Type { scalar: operand.0, lanes });
            let from = |input: usize| access(inputs[input], position, 0);
            let mut values: Vec<Val> =
                (0..).zip(types.clone()).map(|(i, ty)| load(b, ty, from(i))).collect();
            // No load above is folded across this store.
            b.store(access(marker, None, 0), step);
            for (i, ty) in types.enumerate() {
                values[i] = match layout[i] {
                    Place::Memory => load(b, ty, from(i)),
                    Place::Constant => b.expr(Expr::Const(operands[i].1(&mut rng, ty.scalar)), ty),
                    Place::Broadcast if lanes > 1 => {
                        let scalar = b.load(from(i));
                        b.expr(Expr::Splat(scalar), ty)
                    }
                    Place::Repeated if operands[i] == operands[0] => values[0],
                    _ => values[i],
                };
            }
            let mut finish = |this: &mut Supported| {
                match build(this, &values, lanes) {
                    Some(value) => {
                        this.builder.store(access(output, position, number * LEN), value)
                    }
                    None => supported = false,
                }
                Vec::new()
            };
            if number == 1 {
                // On entry to a cold block, every operand is in a spill slot.
                let always = this.builder.int(Type { scalar: Bool, lanes: 2 }, 1);
                let rare = this.builder.expr(Expr::Fold(Binary::Or, always), Bool);
                this.if_else(rare, finish, |_| Vec::new());
            } else {
                finish(this);
            }
        }
        Vec::new()
    });

    let mut draw = |&(scalar, domain): &(Scalar, Domain)| {
        to_bytes(scalar.dtype(), (0..LEN).map(|_| domain(&mut rng, scalar)))
    };
    let mut buffers: Vec<Vec<u8>> = operands.iter().map(&mut draw).collect();
    buffers.push(vec![0; layouts.len() * LEN * result.size()]);
    let kernel = this.builder.finish();
    let canonical = |dtype: DType, bits| match magnitude(dtype, bits) {
        0 if this.has_extreme && dtype.is_float() => 0,
        _ => any_nan(dtype, bits),
    };
    supported.then(|| check(isa, &kernel, buffers, &[], canonical))
}
