//! Softplus as a custom op, beside the loop that a program without RLX would have.

use std::hint::black_box;
use std::slice;

use anyhow::Result;
use rlx::custom::{CustomOp, Item, Items, Registry};
use rlx::{Options, Program, Tensor, UnaryOp};

use crate::clock::{Clock, Times};
use crate::exchange::Exchange;

pub fn softplus(exchange: &Exchange, clock: Clock) -> Result<Times> {
    let op = |name| CustomOp::new(name, |operands, _| Ok(operands.to_vec()));
    let mut registry = Registry::new();
    registry.register(op("function").function(|call| {
        plain_loop(call.operand(0)?, call.result(0)?);
        Ok(())
    }))?;
    registry.register_with_kernel(op("kernel"), |k: &mut Item| {
        let i = k.index();
        let x = k.get(k.operand(0), i);
        let power = k.math(UnaryOp::Exp, x);
        let y = k.math(UnaryOp::Log1p, power);
        k.set(k.result(0), i, y);
        Ok(Some(Items::new(k.signature().results[0].elements())))
    })?;

    let x = exchange.input("x")?;
    let compile = |name: &str| -> Result<Program> {
        let text = format!("rlx 1\ninput x: {}\ny = custom {name}(x)\noutput y", x.ty());
        Ok(rlx::compile(&registry.parse(&text)?, &Options::default())?)
    };
    let run =
        |program: &Program| Ok::<Tensor, rlx::Error>(program.run(slice::from_ref(x))?.remove(0));
    let (function, kernel, elements) = (compile("function")?, compile("kernel")?, x.as_slice()?);
    exchange.give(&[("function", run(&function)?), ("kernel", run(&kernel)?)])?;
    clock.medians(&mut [
        ("function", &mut || Ok(run(&function).map(drop)?)),
        ("kernel", &mut || Ok(run(&kernel).map(drop)?)),
        ("plain loop", &mut || {
            plain_loop(elements, black_box(&mut vec![0.0; elements.len()]));
            Ok(())
        }),
    ])
}

fn plain_loop(xs: &[f32], ys: &mut [f32]) {
    for (y, x) in ys.iter_mut().zip(xs) {
        *y = x.exp().ln_1p();
    }
}
