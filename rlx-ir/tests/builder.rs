//! The graphs that the builder makes, and the errors that it gives.

use rlx_ir::DType::{self, *};
use rlx_ir::{
    Builder, Direction, Error, MAX_NESTING, Op, ReduceOp, Result, ScanOutputs, Tensor, TensorType,
    Value, interpret, verify,
};

fn input(b: &mut Builder, name: &str, dtype: DType, shape: &[usize]) -> Value {
    b.input(name, TensorType::new(dtype, shape)).unwrap()
}

fn carry(value: Value) -> Result<ScanOutputs<Value>> {
    Ok(ScanOutputs { carries: vec![value], per_step: vec![] })
}

fn floats(shape: &[usize], elements: &[f64]) -> Tensor {
    Tensor::from_f64(F32, shape, elements).unwrap()
}

/// What `build` makes of some constants.
fn run(operands: &[Tensor], build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>) -> Tensor {
    let mut b = Builder::new();
    let values: Vec<Value> = operands.iter().map(|tensor| b.constant(tensor.clone())).collect();
    let result = build(&mut b, &values).unwrap();
    interpret(&b.finish([("y", result)]).unwrap(), &[]).unwrap().remove(0)
}

#[test]
fn captures_pass_through_each_level_and_dead_nodes_go() -> Result<()> {
    let mut b = Builder::new();
    let (two, unused) = (b.scalar(F32, 2.0), input(&mut b, "unused", F32, &[]));
    let xs = input(&mut b, "xs", F32, &[3]);
    let outer = b.scan(&[two], &[xs], |b, h, x| {
        b.exp(unused)?;
        b.scan_with(5, Direction::Reverse, h, &[], |b, h, _| {
            let doubled = b.mul(h[0], two)?;
            carry(b.add(doubled, x[0])?)
        })
    })?;
    let graph = b.finish([("y", outer.carries[0])])?;
    verify(&graph)?;
    let expected = "\
rlx 1
input unused: f32[]
input xs: f32[3]
%2: f32[] = constant(2.0)
%3: f32[] = scan(%2; %2; xs) length=3 {
  input %0: f32[]
  input %1: f32[]
  input %2: f32[]
  %3: f32[] = scan(%0, %2; %1;) length=5 direction=reverse {
    input %0: f32[]
    input %1: f32[]
    input %2: f32[]
    %3: f32[] = mul(%2, %0)
    %4: f32[] = add(%3, %1)
    yield %4
  }
  yield %3
}
output y = %3
";
    assert_eq!(graph.to_string(), expected);
    Ok(())
}

#[test]
fn an_op_that_changes_nothing_gives_its_operand() -> Result<()> {
    let mut b = Builder::new();
    let (x, zero) = (input(&mut b, "x", F32, &[1, 3]), b.scalar(F32, 0.0));
    let results = [
        b.convert(x, F32)?,
        b.broadcast_to(x, &[1, 3])?,
        b.reshape(x, &[1, 3])?,
        b.move_axis(x, 1, 1)?,
        b.slice_axis(x, 1, 0..3)?,
        b.reverse(x, &[0])?,
        b.pad(x, zero, &[Default::default(); 2])?,
        b.concat(&[x], 1)?,
        b.reduce(ReduceOp::Sum, x, &[])?,
    ];
    assert_eq!(results, [x; 9]);
    assert_ne!(b.apply(Op::Convert(F32), &[x])?, x);
    Ok(())
}

#[test]
fn inlining_keeps_names() -> Result<()> {
    let inner = "rlx 1\ninput x: f32[]\ngrown = exp(x)\noutput grown".parse()?;
    let mut b = Builder::new();
    let (x, wrong) = (input(&mut b, "x", F32, &[]), input(&mut b, "wrong", I32, &[]));
    b.set_name("outer");
    let grown = b.inline(&inner, &[x])?[0];
    let negated = b.neg(grown)?;
    assert_eq!([grown, negated].map(|value| &*b.producer(value).unwrap().name), ["grown", "outer"]);
    assert_eq!(
        b.inline(&inner, &[wrong]).unwrap_err().to_string(),
        "input \"x\": expected f32[], found i32[]"
    );
    Ok(())
}

#[test]
fn matmul_has_numpy_shapes() {
    let shapes: [[&[usize]; 3]; 7] = [
        [&[3], &[3], &[]],
        [&[2, 3], &[3], &[2]],
        [&[3], &[3, 4], &[4]],
        [&[3], &[5, 3, 4], &[5, 4]],
        [&[5, 2, 3], &[3, 4], &[5, 2, 4]],
        [&[2, 3], &[5, 3, 4], &[5, 2, 4]],
        [&[6, 1, 2, 3], &[5, 3, 4], &[6, 5, 2, 4]],
    ];
    for [left, right, expected] in shapes {
        let mut b = Builder::new();
        let (left, right) = (input(&mut b, "a", F32, left), input(&mut b, "b", F32, right));
        let product = b.matmul(left, right).unwrap();
        assert_eq!(b.shape(product), expected);
    }
}

#[test]
fn composite_functions_give_known_values() {
    let x = [floats(&[2, 3], &[7.0, 9.0, 9.0, 1.0, f64::NAN, 0.0])];
    assert_eq!(run(&x, |b, x| b.argmax(x[0], 1)), Tensor::new([2], &[1_i64, 1]).unwrap());
    assert_eq!(run(&x, |b, x| b.argmin(x[0], 1)).to_i64(), [0, 1]);
    let indices = Tensor::new([1, 2], &[2, 0]).unwrap();
    let taken = run(&[x[0].clone(), indices], |b, x| b.take(x[0], x[1], 1));
    assert_eq!(taken, floats(&[2, 1, 2], &[9.0, 7.0, 0.0, 1.0]));
    let large = [floats(&[3], &[1000.0, 1000.0, f64::NEG_INFINITY])];
    assert_eq!(run(&large, |b, x| b.softmax(x[0], 0)).to_f64(), [0.5, 0.5, 0.0]);
    let sum =
        run(&[floats(&[2, 1], &[10.0, 20.0]), floats(&[2], &[1.0, 2.0])], |b, x| b.add(x[0], x[1]));
    assert_eq!(sum, floats(&[2, 2], &[11.0, 12.0, 21.0, 22.0]));
}

#[test]
fn errors_name_the_node_and_what_was_found() {
    let mut b = Builder::new();
    let (x, ints) = (input(&mut b, "x", F32, &[2, 3]), input(&mut b, "i", I32, &[2, 3]));
    let (pair, empty) = (input(&mut b, "pair", F32, &[2]), input(&mut b, "empty", F32, &[0]));
    b.set_name("n");
    for (result, message) in [
        (b.add(x, ints), "add \"n\": expected operands of one type, found f32[2,3] and i32[2,3]"),
        (b.mul(x, pair), "mul \"n\": the shapes of f32[2,3] and f32[2] do not broadcast"),
        (b.select(x, x, x), "select \"n\": expected bool[2,3] as the condition, found f32[2,3]"),
        (b.reshape(x, &[5]), "reshape \"n\": f32[2,3] has 6 elements, and f32[5] has 5"),
        (b.transpose(x, &[0, 0]), "transpose \"n\": axis 0 of f32[2,3] is named twice"),
        (b.slice_axis(x, 1, 1..4), "slice \"n\": the range 1:4 runs past axis 1 of f32[2,3]"),
        (b.softmax(x, 2), "softmax \"n\": f32[2,3] has no axis 2"),
        (b.matmul(x, x), "dot \"n\": axis 1 of f32[2,3] and axis 0 of f32[2,3] differ in extent"),
        (b.concat(&[], 0), "concat \"n\": expected at least 1 operand, found 0"),
        (b.argmax(empty, 0), "argmax \"n\": axis 0 of f32[0] is empty"),
        (b.take(x, x, 0), "gather \"n\": expected integers as an index, found f32[2,3]"),
        (b.take(empty, ints, 0), "gather \"n\": an indexed axis of f32[0] is empty"),
        (
            b.broadcast_to(x, &[usize::MAX, 2, 3]),
            "broadcast \"n\": f32[18446744073709551615,2,3] is too large",
        ),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn a_carry_that_changes_shape_is_explained() {
    let mut b = Builder::new();
    let start = input(&mut b, "h", F32, &[8]);
    b.set_name("decoder");
    let result = b.scan_with(3, Direction::Forward, &[start], &[], |b, h, _| {
        b.set_name("concat_3");
        carry(b.concat(&[h[0], h[0]], 0)?)
    });
    assert_eq!(
        result.unwrap_err().to_string(),
        "scan \"decoder\": the body changes the shape of carry 0\n  \
         it goes in as f32[8] and comes out as f32[16], from node \"concat_3\"\n  \
         help: a carry keeps its shape; return a value that grows as a per-step output"
    );
}

#[test]
fn ill_formed_control_flow_is_refused() {
    let mut b = Builder::new();
    let (x, y, flag) =
        (input(&mut b, "x", F32, &[2]), input(&mut b, "y", F32, &[3]), b.scalar(Bool, 1.0));
    let errors = [
        b.scan(&[x], &[x, y], |_, h, _| carry(h[0])).unwrap_err(),
        b.scan(&[x, x], &[x], |_, h, _| carry(h[0])).unwrap_err(),
        b.while_loop(&[x], |_, h| Ok(h[0]), |_, h| Ok(h.into())).unwrap_err(),
        b.if_else(flag, |_| Ok(vec![x]), |_| Ok(vec![y])).unwrap_err(),
    ];
    let expected = [
        "scan: expected 2 steps in per-step input 1, found f32[3]",
        "scan: the body takes 2 carries, and gives 1",
        "while: expected bool[] as the condition, found f32[2]",
        "if: result 0 is f32[2] in one branch, and f32[3] in the other",
    ];
    assert_eq!(errors.map(|error| error.to_string()), expected);
}

#[test]
fn a_failed_body_leaves_the_builder_usable_and_its_values_unusable() -> Result<()> {
    let mut b = Builder::new();
    let (x, mut escaped) = (input(&mut b, "x", F32, &[2]), None);
    let failed = b.scan(&[x], &[x], |b, h, _| {
        escaped = Some(b.exp(h[0])?);
        Err(Error::Invalid("no".into()))
    });
    assert_eq!(failed, Err(Error::Invalid("no".into())));
    let escaped = escaped.unwrap();
    assert!(b.neg(escaped).unwrap_err().to_string().contains("outside the body that defines it"));
    assert_eq!(
        Builder::new().neg(escaped).unwrap_err().to_string(),
        "neg: a value comes from another builder"
    );
    let y = b.neg(x)?;
    assert_eq!(b.finish([("y", y)])?.nodes().len(), 1);
    Ok(())
}

#[test]
fn nesting_is_limited_even_by_way_of_inlining() -> Result<()> {
    let mut graph = "rlx 1\ninput x: f32[]\noutput x".parse()?;
    for depth in 1..=MAX_NESTING + 1 {
        let mut b = Builder::new();
        let x = input(&mut b, "x", F32, &[]);
        let wrapped =
            b.scan_with(1, Direction::Forward, &[x], &[], |b, h, _| carry(b.inline(&graph, h)?[0]));
        assert_eq!(wrapped.is_ok(), depth <= MAX_NESTING);
        graph = b.finish([("y", wrapped.map_or(x, |results| results.carries[0]))])?;
    }
    Ok(())
}

#[test]
fn a_long_chain_needs_no_deep_stack() -> Result<()> {
    let mut b = Builder::new();
    let x = input(&mut b, "x", I32, &[]);
    let total = (0..50_000).try_fold(x, |total, _| b.add(total, x))?;
    let graph: rlx_ir::Graph = b.finish([("total", total)])?.to_string().parse()?;
    verify(&graph)?;
    assert_eq!(interpret(&graph, &[Tensor::scalar(2)])?, [Tensor::scalar(100_002)]);
    Ok(())
}
