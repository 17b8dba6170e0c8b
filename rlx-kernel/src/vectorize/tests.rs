//! The shape of the code that comes out. What it computes is tested with the emitters, in `rlx-cpu`.

use rlx_ir::{CompareOp, DType};

use super::vectorize;
use crate::ir::{
    Access, Array, Binary, Control, Form, Index, KernelBuilder, LaneKind, Scalar, Unary, Val,
};

/// A builder with two f32 inputs and an output.
fn start() -> (KernelBuilder, [Array; 3]) {
    let mut builder = KernelBuilder::new(Scalar::I64);
    let arrays = [false, false, true].map(|written| builder.argument(DType::F32, written));
    (builder, arrays)
}

fn at(array: Array, terms: &[(Val, i64)]) -> Access {
    let add = |sum: Index, &(value, stride): &(Val, i64)| sum.plus(&value.into(), stride);
    Access::new(array, terms.iter().fold(Index::default(), add))
}

fn region(
    builder: &mut KernelBuilder,
    kind: LaneKind,
    count: usize,
    body: impl FnOnce(&mut KernelBuilder, Val),
) {
    builder.lanes(kind, count, |builder, lane| {
        body(builder, lane);
        Vec::new()
    });
}

/// The printed vector form.
fn printed(builder: KernelBuilder, vector_bytes: usize) -> String {
    let kernel = vectorize(&builder.finish(), vector_bytes);
    kernel.verify(Form::Vector).unwrap();
    kernel.to_string()
}

/// A tile of a product, with `unroll` products in each step of its loop.
fn product(rows: usize, columns: usize, unroll: i64, epilogue: bool) -> String {
    let (mut builder, [a, b, c]) = start();
    let (zero, steps) = (builder.int(Scalar::I64, 0), builder.param());
    let nothing = builder.float(Scalar::F32, 0.0);
    region(&mut builder, LaneKind::Copies, rows, |builder, i| {
        region(builder, LaneKind::Vector, columns, |builder, j| {
            let mut sum = builder.for_loop(zero, steps, &[nothing], |builder, k, sum| {
                let add = |sum, part: i64| {
                    let mut left = at(a, &[(i, 100), (k, unroll)]);
                    let mut right = at(b, &[(k, unroll * columns as i64), (j, 1)]);
                    left.index.offset += part;
                    right.index.offset += part * columns as i64;
                    let (left, right) = (builder.load(left), builder.load(right));
                    builder.fma(left, right, sum)
                };
                vec![(0..unroll).fold(sum[0], add)]
            })[0];
            if epilogue {
                let root = builder.unary(Unary::Sqrt, sum);
                sum = builder.binary(Binary::Div, root, sum);
            }
            builder.store(at(c, &[(i, columns as i64), (j, 1)]), sum);
        });
    });
    printed(builder, 64)
}

/// One letter for each statement that matters: scalar `a`, vector `B`, `s`plat, `f`ma, `r`oot,
/// `d`ivide, `w`rite, and brackets for a loop.
fn outline(text: &str) -> String {
    let letters = [
        (" for ", '['),
        ("yield", ']'),
        (": f32 = load arg0", 'a'),
        ("x16 = load arg1", 'B'),
        ("= splat", 's'),
        ("x16 = fma", 'f'),
        ("= sqrt", 'r'),
        ("= div", 'd'),
        ("store", 'w'),
    ];
    let letter = |line: &str| letters.iter().find(|entry| line.contains(entry.0));
    text.lines().filter_map(letter).map(|entry| entry.1).collect()
}

/// The elements that are loaded, with the values' numbers left out.
fn loads(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| line.contains("= load"));
    let anonymous = |line: &str| {
        let mut parts = line.split_once(": ").unwrap().1.split('%');
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |all, part| all + "%" + part.trim_start_matches(char::is_numeric))
    };
    lines.map(anonymous).collect()
}

/// One step of a 4 by 4 tile. At most four vectors of B and one of A are live.
const TILE_STEP: &str = "aBsfBfBfBfasffffasffffasffff";

#[test]
fn a_product_tile_is_one_loop_with_shared_operands() {
    let text = product(4, 64, 1, false);
    assert_eq!(outline(&text), format!("[{TILE_STEP}]{}", "w".repeat(16)));
    let expected = [
        "f32 = load arg0[%]",
        "f32x16 = load arg1[64*%]",
        "f32x16 = load arg1[64*% + 16]",
        "f32x16 = load arg1[64*% + 32]",
        "f32x16 = load arg1[64*% + 48]",
        "f32 = load arg0[% + 100]",
        "f32 = load arg0[% + 200]",
        "f32 = load arg0[% + 300]",
    ];
    assert_eq!(loads(&text), expected);
}

#[test]
fn an_unrolled_product_finishes_one_step_before_the_next() {
    let steps = TILE_STEP.repeat(3);
    assert_eq!(outline(&product(4, 64, 3, false)), format!("[{steps}]{}", "w".repeat(16)));
}

#[test]
fn a_wide_tile_keeps_its_few_rows_live_rather_than_its_many_columns() {
    assert_eq!(outline(&product(2, 48, 1, false)), "[aBsfasfBffBff]wwwwww");
}

#[test]
fn an_epilogue_over_many_copies_runs_in_groups() {
    let groups = "rrrrrrdddddd".repeat(2) + "rrrrdddd";
    assert_eq!(
        outline(&product(4, 64, 1, true)),
        format!("[{TILE_STEP}]{groups}{}", "w".repeat(16))
    );
}

/// The loads of a kernel that copies `count` elements from the access that `source` makes.
fn copy(
    count: usize,
    vector_bytes: usize,
    source: impl FnOnce(&mut KernelBuilder, Array, Val) -> Access,
) -> Vec<String> {
    let (mut builder, [input, _, output]) = start();
    region(&mut builder, LaneKind::Vector, count, |builder, j| {
        let access = source(builder, input, j);
        let x = builder.load(access);
        builder.store(at(output, &[(j, 1)]), x);
    });
    loads(&printed(builder, vector_bytes))
}

#[test]
fn only_the_last_vector_is_masked_and_a_short_region_has_short_vectors() {
    let unit_stride = |_: &mut KernelBuilder, input, j| at(input, &[(j, 1)]);
    assert_eq!(
        copy(20, 64, unit_stride),
        ["f32x16 = load arg0[0]", "f32x16 = load arg0[16] where %"]
    );
    assert_eq!(copy(3, 64, unit_stride), ["f32x4 = load arg0[0] where %"]);
    assert_eq!(copy(1, 64, unit_stride), ["f32 = load arg0[0]"]);
    assert_eq!(copy(2, 0, unit_stride), ["f32 = load arg0[0]", "f32 = load arg0[1]"]);
}

#[test]
fn an_edge_test_on_a_position_needs_no_vector_of_indices() {
    let found = copy(16, 64, |builder, input, j| {
        let (start, end) = (builder.param(), builder.param());
        let position = builder.binary(Binary::Add, start, j);
        let inside = builder.compare(CompareOp::Lt, position, end);
        Access { mask: Some(inside), ..at(input, &[(position, 1)]) }
    });
    assert_eq!(found, ["f32x16 = load arg0[%] where %"]);
}

#[test]
fn an_irregular_index_is_a_vector_access_where_it_is_consecutive() {
    let found = copy(32, 64, |builder, input, j| {
        let period = builder.int(Scalar::I64, 16);
        at(input, &[(builder.binary(Binary::Rem, j, period), 1)])
    });
    assert_eq!(found, ["f32x16 = load arg0[0]"]);
}

#[test]
fn a_rare_branch_is_compiled_once_and_leaves_its_region_all_its_lanes() {
    let (mut builder, [input, _, output]) = start();
    region(&mut builder, LaneKind::Vector, 64, |builder, j| {
        let (x, large) = (builder.load(at(input, &[(j, 1)])), builder.float(Scalar::F32, 1e6));
        let is_rare = builder.compare(CompareOp::Gt, x, large);
        let in_f64 = |builder: &mut KernelBuilder| {
            let wide = builder.convert(x, Scalar::F64);
            let root = builder.unary(Unary::Sqrt, wide);
            vec![builder.convert(root, Scalar::F32)]
        };
        let y = builder.if_else(is_rare, in_f64, |_| vec![x])[0];
        builder.store(at(output, &[(j, 1)]), y);
    });
    let text = printed(builder, 64);
    let count = |pattern: &str| text.matches(pattern).count();
    assert_eq!((count("f32x16 = load arg0"), count("fold.or"), count("sqrt")), (4, 1, 1), "{text}");
}

#[test]
fn a_long_chain_of_loads_needs_no_recursion() {
    const LINKS: usize = 3000;
    let (mut builder, [input, _, output]) = start();
    let links = builder.argument(DType::I64, false);
    let mut link = builder.param();
    region(&mut builder, LaneKind::Vector, 32, |builder, j| {
        let mut sum = builder.float(Scalar::F32, 1.0);
        for _ in 0..LINKS {
            link = builder.load(at(links, &[(link, 1)]));
            let position = builder.binary(Binary::Add, j, link);
            let x = builder.load(at(input, &[(position, 1)]));
            sum = builder.fma(sum, x, x);
        }
        builder.store(at(output, &[(j, 1)]), sum);
    });
    assert_eq!(printed(builder, 64).matches("f32x16 = load").count(), 2 * LINKS);
}
