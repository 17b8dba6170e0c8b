//! What large nests become on a large GPU.

use rlx_ir::DType::{F16, F32};
use rlx_ir::{Builder, DType, ReduceOp, Result, TensorType, Value};
use rlx_kernel::ir::{Array, Expr, Stmt};

use super::{H100, expanded, launches, statements, target};

/// For each launch: its label, its pieces and their size, and the bytes in its narrowest load from
/// an argument and its narrowest store to one.
fn forms(
    dtype: DType,
    shapes: &[&[usize]],
    build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
) -> Vec<String> {
    let mut builder = Builder::new();
    let input = |(number, &shape): (usize, &&[usize])| {
        builder.input(&format!("x{number}"), TensorType::new(dtype, shape))
    };
    let inputs: Vec<Value> = shapes.iter().enumerate().map(input).collect::<Result<_>>().unwrap();
    let result = build(&mut builder, &inputs).unwrap();
    let graph = builder.finish([("y".to_owned(), result)]).unwrap();
    let describe = |launch: rlx_kernel::Launch| {
        let kernel = expanded(&launch.kernel);
        let (mut loads, mut stores) = (Vec::new(), Vec::new());
        for stmt in statements(&kernel.body) {
            let (sizes, access, value) = match stmt {
                Stmt::Let(value, Expr::Load(access)) => (&mut loads, access, value),
                Stmt::Store(access, value) => (&mut stores, access, value),
                _ => continue,
            };
            if matches!(access.array, Array::Argument(_)) {
                sizes.push(kernel.ty(*value).lanes * kernel.dtype(access.array).size());
            }
        }
        let [load, store] = [loads, stores].map(|sizes| sizes.into_iter().min().unwrap());
        let (label, pieces, team) = (launch.label, launch.pieces, kernel.team);
        format!("{label}; {pieces} of {team}; loads {load}, stores {store}")
    };
    launches(&graph, &target(H100)).into_iter().map(describe).collect()
}

fn sum(shape: &[usize], axes: &[usize]) -> Vec<String> {
    forms(F32, &[shape], |b, x| b.reduce(ReduceOp::Sum, x[0], axes))
}

fn product(rows: usize, inner: usize, columns: usize) -> Vec<String> {
    forms(F32, &[&[rows, inner], &[inner, columns]], |b, x| b.matmul(x[0], x[1]))
}

#[test]
fn elementwise_work_moves_16_bytes_at_a_time_where_it_is_aligned() {
    let add = |dtype, shapes| forms(dtype, shapes, |b, x| b.add(x[0], x[1]));
    assert_eq!(
        add(F32, &[&[4096, 4096], &[4096]]),
        ["add, 4 a thread; 4194304 of 1; loads 16, stores 16"]
    );
    assert_eq!(
        add(F16, &[&[1 << 24], &[1 << 24]]),
        ["add, 8 a thread; 2097152 of 1; loads 16, stores 16"]
    );
    assert_eq!(
        add(F32, &[&[1_000_003], &[1_000_003]]),
        ["add, 4 a thread; 250001 of 1; loads 4, stores 4"]
    );
}

#[test]
fn a_transpose_turns_tiles_in_registers() {
    assert_eq!(
        forms(F32, &[&[4096, 4096]], |b, x| b.transpose(x[0], &[1, 0])),
        ["copy, 8x4 a thread; 524288 of 1; loads 16, stores 16"]
    );
}

#[test]
fn a_warp_takes_each_of_many_rows() {
    assert_eq!(
        sum(&[16384, 4096], &[1]),
        ["reduce, 32 threads together; 4096 of 128; loads 16, stores 4"]
    );
}

#[test]
fn reductions_with_few_results_are_split_to_fill_the_device() {
    assert_eq!(
        sum(&[1 << 26], &[0]),
        [
            "reduce+partial, 256 threads together; 1024 of 256; loads 16, stores 4",
            "reduce, 64 threads together; 1 of 64; loads 16, stores 4"
        ]
    );
    assert_eq!(
        sum(&[8192, 8192], &[0]),
        [
            "reduce+partial, 4 a thread; 262144 of 1; loads 16, stores 16",
            "reduce, 32 threads together; 2048 of 128; loads 4, stores 4"
        ]
    );
}

#[test]
fn products_get_the_largest_tiles_that_fill_the_device() {
    assert_eq!(
        product(4096, 4096, 4096),
        ["dot, shared tiles 128x128, 8x8 a thread; 1024 of 256; loads 16, stores 16"]
    );
    assert_eq!(
        product(512, 512, 512),
        ["dot, shared tiles 64x32, 4x4 a thread; 128 of 128; loads 8, stores 16"]
    );
    assert_eq!(
        product(64, 65536, 64),
        [
            "dot+partial, shared tiles 64x32, 4x4 a thread; 128 of 128; loads 8, stores 16",
            "dot, 16 threads together; 512 of 128; loads 4, stores 4"
        ]
    );
}
