//! A loop over threads for each op and type, in which [`Word`] gives the meaning.

use rlx_ir::{CompareOp, DType};
use rlx_kernel::ir::{Binary, Expr, Scalar, Unary, Word};

/// Computes a column from up to three others of its length.
pub(super) type Formula = fn(&mut [u64], [&[u64]; 3]);

/// For each listed thread, moves between its place in a column and the element at its offset.
pub(super) type Gather = fn(&mut [u64], &[u8], Elements<'_>);
/// As [`Gather`], the other way.
pub(super) type Scatter = fn(&[u64], &mut [u8], Elements<'_>);

/// The threads that take part in an access, and the offset in bytes for each thread of the batch.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a> {
    pub threads: &'a [usize],
    pub offsets: &'a [i64],
}

/// Repeats `$body` for each variant, which it sees as the constant `$name`.
macro_rules! specialize {
    ($value:expr, $ty:ident [$($variant:ident)*], $name:ident => $body:expr) => {
        match $value {
            $($ty::$variant => {
                const $name: $ty = $ty::$variant;
                $body
            })*
            #[allow(unreachable_patterns)]
            other => unreachable!("a verified kernel has no {other:?} here"),
        }
    };
}

/// The formula of an expression that works lane by lane. `from` is the type of its last operand.
pub(super) fn formula(expr: &Expr, from: Scalar, to: Scalar) -> Formula {
    match *expr {
        Expr::Unary(op, _) => unary(op, from),
        Expr::Binary(op, ..) => binary(op, from),
        Expr::Compare(op, ..) => compare(op, from),
        Expr::Select(..) => |out, [condition, a, b]| {
            for (((out, &condition), &a), &b) in out.iter_mut().zip(condition).zip(a).zip(b) {
                *out = if condition != 0 { a } else { b };
            }
        },
        Expr::Fma(..) => fma(from),
        Expr::Convert(_) => specialize!(from, Scalar [I32 U32 I64 U64 F32 F64], FROM => {
            specialize!(to, Scalar [I32 U32 I64 U64 F32 F64], TO => |out, operands| {
                each(FROM, out, operands, |x, _, _| x.convert(TO));
            })
        }),
        Expr::Narrow(dtype, _) => specialize!(dtype, DType [F16 BF16], TO => |out, operands| {
            each(Scalar::F32, out, operands, |x, _, _| x.narrow(TO));
        }),
        Expr::Packed(dtype, op, ..) => specialize!(dtype, DType [I8 U8 I16 U16], PART => {
            specialize!(op, Binary [Add Sub Mul Max Min], OP => |out, operands| {
                each(Scalar::U64, out, operands, |a, b, _| a.packed(PART, OP, b));
            })
        }),
        Expr::Bitcast(_) | Expr::Splat(_) => |out, [x, ..]| out.copy_from_slice(x),
        _ => unreachable!("no simulated processor computes {expr:?} lane by lane"),
    }
}

fn fma(scalar: Scalar) -> Formula {
    #[cfg(target_arch = "x86_64")]
    if let Some(formula) = super::fused::formula(scalar) {
        return formula;
    }
    specialize!(scalar, Scalar [F32 F64], TYPE => |out, operands| multiply_add(TYPE, out, operands))
}

#[inline(always)]
pub(super) fn multiply_add(scalar: Scalar, out: &mut [u64], operands: [&[u64]; 3]) {
    each(scalar, out, operands, Word::fma);
}

fn unary(op: Unary, scalar: Scalar) -> Formula {
    macro_rules! table {
        ($ops:tt, $types:tt) => {
            specialize!(op, Unary $ops, OP => specialize!(scalar, Scalar $types, TYPE => {
                |out, operands| each(TYPE, out, operands, |x, _, _| x.unary(OP))
            }))
        };
    }
    match scalar.is_float() {
        true => table!([Neg Abs Floor Ceil Round Trunc Sqrt], [F32 F64]),
        false => table!([Neg Abs Not], [Bool I32 U32 I64 U64]),
    }
}

/// A divisor that could trap gives an unspecified value, since an idle thread may hold any.
pub(super) fn binary(op: Binary, scalar: Scalar) -> Formula {
    macro_rules! table {
        ($ops:tt, $types:tt) => {
            specialize!(op, Binary $ops, OP => specialize!(scalar, Scalar $types, TYPE => {
                |out, operands| each(TYPE, out, operands, |a, b, _| {
                    a.binary(OP, b).unwrap_or(Word::unspecified(TYPE))
                })
            }))
        };
    }
    match scalar {
        Scalar::Bool => table!([And Or Xor], [Bool]),
        Scalar::F32 | Scalar::F64 => {
            table!([Add Sub Mul Div Max Min PickGreater PickLess], [F32 F64])
        }
        _ => {
            table!([Add Sub Mul Div Rem Max Min And Or Xor ShiftLeft ShiftRight], [I32 U32 I64 U64])
        }
    }
}

pub(super) fn compare(op: CompareOp, scalar: Scalar) -> Formula {
    specialize!(op, CompareOp [Eq Ne Lt Le Gt Ge], OP => {
        specialize!(scalar, Scalar [I32 U32 I64 U64 F32 F64], TYPE => |out, operands| {
            each(TYPE, out, operands, |a, b, _| a.compare(OP, b).into());
        })
    })
}

#[inline(always)]
fn each(
    scalar: Scalar,
    out: &mut [u64],
    [a, b, c]: [&[u64]; 3],
    compute: impl Fn(Word, Word, Word) -> Word,
) {
    let word = |bits| Word::new(scalar, bits);
    let (a, b, c) = (&a[..out.len()], &b[..out.len()], &c[..out.len()]);
    for thread in 0..out.len() {
        out[thread] = compute(word(a[thread]), word(b[thread]), word(c[thread])).bits;
    }
}

/// The load and the store of an element of this type.
pub(super) fn movers(dtype: DType) -> (Gather, Scatter) {
    specialize!(dtype, DType [Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 BF16 F32 F64], TYPE => (
        |column, bytes, Elements { threads, offsets }| {
            for &thread in threads {
                let element = &bytes[offsets[thread] as usize..][..TYPE.size()];
                column[thread] = Word::load(TYPE, element).bits;
            }
        },
        |column, bytes, Elements { threads, offsets }| {
            for &thread in threads {
                let element = &mut bytes[offsets[thread] as usize..][..TYPE.size()];
                Word::new(Scalar::holding(TYPE), column[thread]).store(TYPE, element);
            }
        },
    ))
}
