//! Derivatives where a function has none, and the requests that are refused.

use rlx_ir::{DType, Tensor, interpret};
use rlx_opt::{grad, jvp, value_and_grad, vjp};

use crate::parse;

/// The gradient of the sum of `y` for each vector, named `a` and then `b`.
fn gradients(op: &str, vectors: &[&[f64]]) -> Vec<Vec<f64>> {
    let names = &["a", "b"][..vectors.len()];
    let declare = |(name, x): (&&str, &&[f64])| format!("input {name}: f64[{}];;", x.len());
    let inputs: String = names.iter().zip(vectors).map(declare).collect();
    let graph = parse(&format!("{inputs} {op};; loss = reduce(y) op=sum axes=[0];; output loss"));
    let inputs: Vec<_> = vectors.iter().map(|x| Tensor::new([x.len()], x).unwrap()).collect();
    interpret(&grad(&graph, names).unwrap(), &inputs).unwrap().iter().map(Tensor::to_f64).collect()
}

#[test]
fn ties_share_the_gradient() {
    let pair: [&[f64]; 2] = [&[1.0, 2.0, 3.0], &[2.0, 2.0, 2.0]];
    assert_eq!(gradients("y = max(a, b)", &pair), [[0.0, 0.5, 1.0], [1.0, 0.5, 0.0]]);
    assert_eq!(gradients("y = min(a, b)", &pair), [[1.0, 0.5, 0.0], [0.0, 0.5, 1.0]]);

    let reduce = |op| format!("m = reduce(a) op={op} axes=[0];; y: f64[1] = reshape(m)");
    let (x, third) = ([1.0, 3.0, 3.0, 1.0, 3.0], 1.0 / 3.0);
    assert_eq!(gradients(&reduce("max"), &[&x]), [[0.0, third, third, 0.0, third]]);
    assert_eq!(gradients(&reduce("min"), &[&x]), [[0.5, 0.0, 0.0, 0.5, 0.0]]);

    let scatter = "i: i32[3] = constant(0, 0, 1);; y = scatter(a, b, i) op=max";
    let shares = gradients(scatter, &[&[3.0, 5.0], &[3.0, 3.0, 1.0]]);
    assert_eq!(shares, [vec![third, 1.0], vec![third, third, 0.0]]);
}

#[test]
fn a_window_gives_its_gradient_to_the_first_of_a_tie() {
    let pool = "y = window_reduce(a) op=max window=[3] steps=[1]";
    assert_eq!(gradients(pool, &[&[1.0, 3.0, 3.0, 3.0, 2.0]]), [[0.0, 2.0, 1.0, 0.0, 0.0]]);
}

#[test]
fn abs_and_pow_at_zero() {
    assert_eq!(gradients("y = abs(a)", &[&[-2.0, 0.0, -0.0]]), [[-1.0, 1.0, 1.0]]);
    let slopes = gradients("y = pow(a, b)", &[&[0.0; 4], &[0.0, 0.5, 1.0, 2.0]]);
    assert_eq!(slopes, [[0.0, f64::INFINITY, 1.0, 0.0], [0.0; 4]]);
}

#[test]
fn a_branch_that_is_not_taken_leaves_no_nan() {
    let safe_root = "zero: f64[] = constant(0);; s: f64[] = reshape(a);; positive = gt(s, zero)
        y = if(positive, a) {
          input a: f64[1];; root = sqrt(a);; yield root
        } else {
          input a: f64[1];; yield a
        }";
    assert_eq!(gradients(safe_root, &[&[-4.0]]), [[1.0]]);
    assert_eq!(gradients(safe_root, &[&[4.0]]), [[0.25]]);
}

#[test]
fn a_derivative_has_the_type_of_its_value() {
    let graph = parse("input x: f16[];; wide: f64[] = convert(x);; y = mul(wide, wide);; output y");
    let x = Tensor::from_f64(DType::F16, [], &[1.5]).unwrap();
    let gradient = interpret(&grad(&graph, &["x"]).unwrap(), std::slice::from_ref(&x)).unwrap();
    assert_eq!(gradient, [Tensor::from_f64(DType::F16, [], &[3.0]).unwrap()]);
    let outputs = interpret(&jvp(&graph, &["x"]).unwrap(), &[x.clone(), x]).unwrap();
    assert_eq!(outputs, [2.25, 4.5].map(Tensor::scalar));
}

#[test]
fn an_ignored_input_gets_zeros() {
    assert_eq!(gradients("y = neg(a)", &[&[1.0], &[1.0, 2.0]]), [vec![-1.0], vec![0.0, 0.0]]);
}

const PORTS: &str = "input x: f32[];; input n: i32[];; input v: f32[2];; y = exp(x)";

#[test]
fn new_ports_are_named_after_old_ones() {
    let graph = parse(&format!("{PORTS};; output y, n"));
    let ports = |transform: fn(&_, &[&str]) -> rlx_ir::Result<rlx_ir::Graph>| {
        let graph = transform(&graph, &["v", "x"]).unwrap();
        [graph.inputs(), graph.outputs()]
            .map(|ports| ports.iter().map(|port| &*port.name).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(ports(grad), ["x n v", "grad_v grad_x"]);
    assert_eq!(ports(value_and_grad), ["x n v", "y n grad_v grad_x"]);
    assert_eq!(ports(vjp), ["x n v cotangent_y", "y n grad_v grad_x"]);
    assert_eq!(ports(jvp), ["x n v tangent_v tangent_x", "y n tangent_y"]);
}

#[test]
fn a_request_that_makes_no_sense_is_refused() {
    let refusal = |loss: &str, inputs: &[&str]| {
        let error = grad(&parse(&format!("{PORTS};; output {loss}")), inputs).unwrap_err();
        error.to_string().lines().next().unwrap().to_owned()
    };
    assert_eq!(refusal("y", &["n"]), "input \"n\": only floats have derivatives, found i32[]");
    assert_eq!(refusal("y", &["x", "x"]), "input \"x\": it is named twice");
    assert_eq!(
        refusal("y", &["z"]),
        "input \"z\": the graph has no such input; it has [\"x\", \"n\", \"v\"]"
    );
    assert_eq!(
        refusal("v", &["x"]),
        "output \"v\": expected a float scalar as the loss, found f32[2]"
    );
    assert_eq!(
        refusal("n", &["x"]),
        "output \"n\": expected a float scalar as the loss, found i32[]"
    );
}
