//! What a model file takes and gives, as its weights become inputs and gradients are asked for.

use crate::{Model, ModelFile, Options, Registry, Result, Tensor};

fn product() -> ModelFile {
    let text = "rlx 1\ninput x: f32[]\nw: f32[] = constant(3)\ny = mul(x, w)\noutput y";
    ModelFile::from_bytes(text.as_bytes(), &Registry::default()).unwrap()
}

/// Each output as `name=value`.
fn run(file: Result<ModelFile>, inputs: &[(&str, &Tensor)]) -> Result<String> {
    let outputs = Model::new(file?, &Options::default())?.run(inputs)?;
    Ok(Vec::from_iter(outputs.iter().map(|(name, y)| format!("{name}={}", y.to_f64()[0])))
        .join(" "))
}

#[test]
fn weights_and_gradients_are_asked_for_in_any_order() -> Result<()> {
    let (x, w) = (("x", &Tensor::scalar(2f32)), ("w", &Tensor::scalar(5f32)));
    let lifted = product().with_weights_as_inputs(&["w"])?;
    assert_eq!(run(Ok(lifted.clone()), &[x])?, "y=6");
    assert_eq!(run(lifted.clone().with_gradients(&["x"]), &[x, w])?, "y=10 grad_x=5");
    assert_eq!(run(lifted.with_gradients(&["w"]), &[x])?, "y=6 grad_w=2");
    let differentiated = product().with_gradients(&["x"])?;
    assert_eq!(
        run(differentiated.clone().with_weights_as_inputs(&["w"]), &[x, w])?,
        "y=10 grad_x=5"
    );
    let twice = differentiated.clone().with_gradients(&["x"]).unwrap_err();
    assert!(twice.to_string().contains("asked for twice"), "{twice}");
    let second = differentiated.with_vjp(&["w"], &["y"]).unwrap_err();
    assert!(second.to_string().contains("cannot be differentiated again"), "{second}");
    Ok(())
}

#[test]
fn a_cotangent_is_checked_as_any_input_is() -> Result<()> {
    let (x, seed) = (("x", &Tensor::scalar(2f32)), ("cotangent_y", &Tensor::scalar(10f32)));
    let pulled = |inputs| run(product().with_vjp(&["x", "w"], &["y"]), inputs);
    let (good, missing, twice) = ([x, seed], [x], [x, seed, seed]);
    assert_eq!(pulled(&good[..])?, "grad_x=30 grad_w=20");
    let wrong = [x, ("cotangent_y", &Tensor::scalar(10f64))];
    for (inputs, problem) in [(&missing[..], "missing"), (&twice, "twice"), (&wrong, "found f64")] {
        let error = pulled(inputs).unwrap_err().to_string();
        assert!(error.starts_with("input \"cotangent_y\"") && error.contains(problem), "{error}");
    }
    Ok(())
}
