//! A run can be stopped inside a loop that has become one kernel of the CPU.

use std::time::Duration;

use rlx::runtime::Error::DeadlinePassed;
use rlx::{Builder, Cancel, CompareOp, DType, Direction, Emitter, Graph, Options, Result};
use rlx::{ScanOutputs, Tensor, TensorType};

fn assert_stops(graph: &Graph, endless: &Tensor) {
    for emitter in Emitter::available() {
        let options = Options { emitter: Some(emitter), ..Options::default() };
        let program = rlx::compile(graph, &options).unwrap();
        assert_eq!(program.plan().thunks.len(), 1, "{}", program.plan());
        let cancel = Cancel::after(Duration::from_millis(20)).unwrap();
        let outcome = program.until(&cancel).run(std::slice::from_ref(endless));
        assert!(matches!(outcome, Err(DeadlinePassed)), "{emitter}: {outcome:?}");
    }
}

#[test]
fn an_endless_while_stops() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, []))?;
    let zero = b.scalar(DType::F32, 0.0);
    let last = b.while_loop(
        &[x],
        |b, now| b.compare(CompareOp::Gt, now[0], zero),
        |b, now| Ok(vec![b.add(now[0], now[0])?]),
    )?;
    assert_stops(&b.finish([("y", last[0])])?, &Tensor::scalar(1.0f32));
    Ok(())
}

#[test]
fn a_scan_of_very_many_steps_stops() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [64]))?;
    let last = b.scan_with(1 << 39, Direction::Forward, &[x], &[], |b, now, _| {
        Ok(ScanOutputs { carries: vec![b.tanh(now[0])?], per_step: Vec::new() })
    })?;
    assert_stops(&b.finish([("y", last.carries[0])])?, &Tensor::new([64], &[1.0f32; 64])?);
    Ok(())
}

#[test]
fn a_very_long_sum_stops() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [1 << 12]))?;
    let [rows, columns, layers] = [0, 1, 2].map(|axis| b.broadcast(x, &[1 << 12; 3], &[axis]));
    let sum = b.add(rows?, columns?)?;
    let power = b.binary(rlx::BinaryOp::Pow, sum, layers?)?;
    let slab = b.slice_axis(power, 2, 0..1 << 10)?;
    let total = b.reduce(rlx::ReduceOp::Sum, slab, &[2])?;
    assert_stops(&b.finish([("y", total)])?, &Tensor::new([1 << 12], &[1.0f32; 1 << 12])?);
    Ok(())
}
