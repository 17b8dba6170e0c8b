//! Nests that are too much for one launch.

use rlx_ir::DType::{F32, F64, I64};
use rlx_ir::{BinaryOp, Builder, DType, ReduceOp, Result, Tensor, Value};
use rlx_kernel::GpuTarget;
use rlx_kernel::ir::{Block, Expr, Kernel, Stmt};
use rlx_testing::Case;

use super::{H100, check, expanded, statements, target};

/// A case whose inputs hold small positive numbers.
fn case(
    dtype: DType,
    shapes: &[&[usize]],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
) -> Case {
    let tensor = |(number, &shape): (usize, &&[usize])| {
        let elements = (0..shape.iter().product()).map(|i: usize| ((i + number) % 7 + 1) as f64);
        Tensor::from_f64(dtype, shape, &elements.collect::<Vec<_>>()).unwrap()
    };
    let inputs: Vec<Tensor> = shapes.iter().enumerate().map(tensor).collect();
    let mut builder = Builder::new();
    let input =
        |(number, x): (usize, &Tensor)| builder.input(&format!("x{number}"), x.ty().clone());
    let values: Vec<Value> = inputs.iter().enumerate().map(input).collect::<Result<_>>().unwrap();
    let result = build(&mut builder, &values).unwrap();
    let graph = builder.finish([("y".to_owned(), result)]).unwrap();
    Case { name: "limits".to_owned(), graph, inputs }
}

/// How often one thread tests the conditions of loops, if it takes every branch.
fn loop_tests(kernel: &Kernel, block: &Block) -> usize {
    let all = statements(&kernel.body);
    let constant = |wanted| {
        let bits = all.iter().find_map(|stmt| match **stmt {
            Stmt::Let(value, Expr::Const(bits)) if value == wanted => Some(bits as usize),
            _ => None,
        });
        bits.unwrap()
    };
    let tests = block.stmts.iter().map(|stmt| match stmt {
        Stmt::For { start, end, body, .. } => {
            (constant(*end) - constant(*start)) * (1 + loop_tests(kernel, body)) + 1
        }
        Stmt::If { then_block, else_block, .. } => {
            loop_tests(kernel, then_block) + loop_tests(kernel, else_block)
        }
        _ => 0,
    });
    tests.sum()
}

#[test]
fn loops_within_math_functions_count_toward_a_threads_iterations() {
    let gpu = GpuTarget { thread_iterations: 2048, cores: 1, ..H100 };
    type Link = fn(&mut Builder, Value, Value) -> Result<Value>;
    let chains: [(DType, Link); 4] = [
        (F32, |b, x, y| b.binary(BinaryOp::Rem, y, x).and_then(|rest| b.add(rest, y))),
        (F64, |b, x, y| b.binary(BinaryOp::Rem, y, x).and_then(|rest| b.add(rest, y))),
        (I64, |b, x, y| b.binary(BinaryOp::Pow, x, y)),
        (F64, |b, x, _| b.sin(x)),
    ];
    for (dtype, link) in chains {
        for (links, rows) in [(40, 3), (1, 400)] {
            let case = case(dtype, &[&[rows, 2], &[rows, 2]], |b, x| {
                let last = (0..links).try_fold(x[0], |value, _| link(b, value, x[1]))?;
                b.reduce(ReduceOp::Sum, last, &[0])
            });
            for launch in [None, Some(1)].into_iter().flat_map(|s| check(&case, &target(gpu), s)) {
                let kernel = expanded(&launch.kernel);
                assert!(loop_tests(&kernel, &kernel.body) <= 2048, "{dtype}: {}", launch.label);
            }
        }
    }
}

#[test]
fn a_formula_with_more_operands_than_bindings_is_split() {
    let case = case(F32, &[&[3, 5][..]; 13], |b, x| {
        let total = x[1..].iter().try_fold(x[0], |total, &x| b.add(total, x))?;
        b.reduce(ReduceOp::Sum, total, &[1])
    });
    let launches = check(&case, &target(GpuTarget::PORTABLE), None);
    assert_eq!(launches.iter().map(|launch| launch.buffers.len()).collect::<Vec<_>>(), [8, 8]);
}

#[test]
fn partial_sums_fit_the_largest_buffer() {
    let case = case(F32, &[&[12, 9], &[9, 12]], |b, x| b.matmul(x[0], x[1]));
    let mut target = target(GpuTarget { thread_iterations: 16, ..H100 });
    target.largest_buffer = 12 * 12 * 4;
    assert!(check(&case, &target, None).len() > 2);
}
