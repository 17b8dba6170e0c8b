//! The check of derivatives against central differences, in f64.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rlx_ir::{DType, Graph, Tensor, TensorType, interpret, verify};
use rlx_opt::{jvp, vjp};
use rlx_testing::Case;

/// Near the cube root of the rounding error, where that balances the error of truncation.
const STEP: f64 = 1e-6;
/// A difference is good to about 1e-10 of the function's size, and less where it bends sharply.
const DIFFERENCE_TOLERANCE: f64 = 1e-7;
/// The two modes differ by rounding alone.
const MODE_TOLERANCE: f64 = 1e-11;

/// Floats from -1 to 1, and integers from -2 to 6, so that some indices are out of range.
pub fn random_tensor(ty: &TensorType, rng: &mut SmallRng) -> Tensor {
    let mut draw = |_| match ty.dtype {
        DType::Bool => rng.random_range(0..2).into(),
        dtype if dtype.is_float() => rng.random_range(-1.0..1.0),
        _ => rng.random_range(-2..7).into(),
    };
    let elements: Vec<f64> = (0..ty.elements()).map(&mut draw).collect();
    Tensor::from_f64(ty.dtype, ty.shape.clone(), &elements).unwrap()
}

/// The graph with these first inputs, and random ones for the rest.
pub fn completed(name: &str, graph: Graph, first: &[Tensor], seed: u64) -> Case {
    let mut rng = SmallRng::seed_from_u64(seed);
    let rest = graph.inputs()[first.len()..].iter();
    let rest = rest.map(|port| random_tensor(graph.ty(port.value), &mut rng));
    let inputs = first.iter().cloned().chain(rest).collect();
    Case { name: name.into(), graph, inputs }
}

/// First derivatives, and second ones: both modes over reverse mode.
pub fn check_twice(case: &Case) {
    check(case);
    let reversed = vjp(&case.graph, &case.float_inputs()).unwrap();
    check(&completed(&format!("the gradient of {}", case.name), reversed, &case.inputs, 3));
}

/// Both modes, for all inputs together.
pub fn check(case: &Case) {
    check_for(case, &case.float_inputs());
}

pub fn check_for(case: &Case, inputs: &[&str]) {
    let tangents = check_forward(case, inputs);
    check_reverse(case, inputs, &tangents);
}

/// What forward mode took and gave.
pub struct Tangents {
    of_inputs: Vec<Tensor>,
    of_outputs: Vec<Tensor>,
}

impl Tangents {
    pub fn new(case: &Case, inputs: &[&str]) -> Tangents {
        let forward = completed("", jvp(&case.graph, inputs).unwrap(), &case.inputs, 1);
        verify(&forward.graph).unwrap();
        let mut outputs = forward.expected();
        let of_outputs = outputs.split_off(case.graph.outputs().len());
        case.check(&outputs).unwrap();
        Tangents { of_inputs: forward.inputs[case.inputs.len()..].into(), of_outputs }
    }
}

pub fn check_forward(case: &Case, inputs: &[&str]) -> Tangents {
    let tangents = Tangents::new(case, inputs);
    let outputs_at = |step: f64| {
        let mut moved = case.inputs.clone();
        for (name, direction) in inputs.iter().zip(&tangents.of_inputs) {
            let position = case.graph.inputs().iter().position(|port| &*port.name == *name);
            let x = &mut moved[position.unwrap()];
            let pairs = x.to_f64().into_iter().zip(direction.to_f64());
            *x = Tensor::new(x.shape(), &pairs.map(|(x, d)| x + step * d).collect::<Vec<_>>())
                .unwrap();
        }
        let outputs = interpret(&case.graph, &moved).unwrap();
        elements(&outputs)
    };
    let (above, below, found) =
        (outputs_at(STEP), outputs_at(-STEP), elements(&tangents.of_outputs));
    assert_eq!(found.len(), above.len());
    for (position, ((above, below), found)) in above.iter().zip(below).zip(found).enumerate() {
        let expected = (above - below) / (2.0 * STEP);
        assert!(
            (found - expected).abs() <= DIFFERENCE_TOLERANCE * expected.abs().max(1.0),
            "{} for {inputs:?}: the tangent of element {position} is {found}, not {expected}",
            case.name
        );
    }
    tangents
}

/// `cotangent · (J tangent)` is `(cotangent J) · tangent`, which ties reverse mode to forward mode.
pub fn check_reverse(case: &Case, inputs: &[&str], tangents: &Tangents) {
    let reverse = completed("", vjp(&case.graph, inputs).unwrap(), &case.inputs, 2);
    verify(&reverse.graph).unwrap();
    let mut outputs = reverse.expected();
    let gradients = outputs.split_off(case.graph.outputs().len());
    case.check(&outputs).unwrap();
    let products = |a: &[Tensor], b: &[Tensor]| -> Vec<f64> {
        assert!(a.iter().map(Tensor::ty).eq(b.iter().map(Tensor::ty)), "{}", case.name);
        elements(a).iter().zip(elements(b)).map(|(a, b)| a * b).collect()
    };
    let terms = products(&reverse.inputs[case.inputs.len()..], &tangents.of_outputs);
    let (expected, size) = (terms.iter().sum::<f64>(), terms.iter().map(|x| x.abs()).sum::<f64>());
    let found: f64 = products(&gradients, &tangents.of_inputs).iter().sum();
    assert!(
        (found - expected).abs() <= MODE_TOLERANCE * size.max(1.0),
        "{} for {inputs:?}: reverse mode gives {found}, and forward mode {expected}",
        case.name
    );
}

/// Those of the float tensors.
fn elements(tensors: &[Tensor]) -> Vec<f64> {
    tensors.iter().filter(|tensor| tensor.dtype().is_float()).flat_map(Tensor::to_f64).collect()
}

/// Checks a graph in the text form at a few points: for each input alone, and twice for them all.
pub fn check_text(text: &str) {
    for seed in 10..13 {
        let case = completed(text, crate::parse(text), &[], seed);
        case.float_inputs().into_iter().for_each(|input| check_for(&case, &[input]));
        check_twice(&case);
    }
}
