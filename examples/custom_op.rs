//! Adds `softplus(x) = log(1 + exp(x))` as an op with a function, a kernel and a gradient.

use rlx::custom::{CustomOp, Item, Items, Registry};
use rlx::{Builder, DType, Options, ReduceOp, Tensor, UnaryOp};

fn main() -> rlx::Result<()> {
    let softplus = CustomOp::new("softplus", |operands, _| match operands {
        [x] if x.dtype == DType::F32 => Ok(vec![x.clone()]),
        _ => Err("expected one tensor of f32".into()),
    })
    .function(|call| {
        for (y, x) in call.result::<f32>(0)?.iter_mut().zip(call.operand::<f32>(0)?) {
            *y = x.exp().ln_1p();
        }
        Ok(())
    })
    .gradient(|b, at| {
        let slope = b.logistic(at.operands[0])?;
        Ok(vec![Some(b.mul(at.cotangents[0], slope)?)])
    });
    // The code for one element. It runs in vector lanes on a CPU, and in threads on a GPU.
    let kernel = |k: &mut Item| {
        let i = k.index();
        let x = k.get(k.operand(0), i);
        let power = k.math(UnaryOp::Exp, x);
        let y = k.math(UnaryOp::Log1p, power);
        k.set(k.result(0), i, y);
        Ok(Some(Items::new(k.signature().results[0].elements())))
    };
    let mut registry = Registry::new();
    registry.register_with_kernel(softplus, kernel)?;

    let input = Tensor::new([3], &[-1.0f32, 0.0, 1.0])?;
    let mut b = Builder::new();
    let x = b.input("x", input.ty().clone())?;
    let y = b.apply(registry.op("softplus", &[])?, &[x])?;
    let loss = b.reduce(ReduceOp::Sum, y, &[0])?;
    let graph = rlx::value_and_grad(&b.finish([("loss", loss)])?, &["x"])?;

    let outputs = rlx::compile(&graph, &Options::default())?.run(&[input])?;
    println!("loss: {}\ngradient: {}", outputs[0], outputs[1]);
    let found = outputs.iter().flat_map(Tensor::to_f64);
    let expected = [2.31967, 0.26894, 0.5, 0.73106];
    assert!(found.zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-5));
    Ok(())
}

#[test]
fn gives_the_known_value_and_gradient() {
    main().unwrap();
}
