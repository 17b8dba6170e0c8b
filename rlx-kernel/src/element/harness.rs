//! Runs one elementwise op over tensors through a kernel, for tests.

use rlx_ir::{Op, Tensor, TensorType};

use super::Elements;
use crate::ir::{
    Access, Binary, Block, Control, Expr, Form, Index, Kernel, KernelBuilder, LaneKind, Scalar,
    Stmt,
};
use crate::{CpuTarget, GpuTarget, Machine};

const WIDE: CpuTarget = CpuTarget {
    threads: 1,
    vector_bytes: 64,
    vector_registers: 32,
    has_scale: true,
    has_byte_products: true,
};

pub(crate) const GPU: Machine = Machine::Gpu(GpuTarget::PORTABLE);

/// One of each kind that gets different code.
pub(crate) const MACHINES: [Machine; 3] =
    [Machine::Cpu(WIDE), Machine::Cpu(CpuTarget { has_scale: false, ..WIDE }), GPU];

/// A verified kernel that applies `op`, and a tensor for its result. The first operand is a vector.
/// A later one that is a scalar becomes a constant.
pub(crate) fn kernel_for(machine: Machine, op: &Op, operands: &[Tensor]) -> (Kernel, Tensor) {
    let count = operands[0].ty().elements();
    let types = operands.iter().map(|x| TensorType::new(x.dtype(), [count]));
    let types: Vec<_> = types.collect();
    let result = op.result_types(&types.iter().collect::<Vec<_>>()).unwrap().remove(0);

    let mut builder = KernelBuilder::new(if machine == GPU { Scalar::I32 } else { Scalar::I64 });
    let output = builder.argument(result.dtype, true);
    builder.lanes(LaneKind::Vector, count, |builder, lane| {
        let mut elements = Elements { builder, machine };
        let mut read = |operand: &Tensor| {
            let array = elements.builder.argument(operand.dtype(), false);
            match operand.shape() {
                [] => elements.constant(operand, 0),
                _ => elements.builder.load(Access::new(array, Index::from(lane))),
            }
        };
        let values: Vec<_> = operands.iter().map(&mut read).collect();
        let value = elements.apply(op, operands[operands.len() - 1].dtype(), &values);
        builder.store(Access::new(output, Index::from(lane)), value);
        Vec::new()
    });
    let kernel = builder.finish();
    kernel.verify(Form::Scheduled).unwrap_or_else(|error| panic!("{error}\n{kernel}"));
    (kernel, Tensor::zeros(result).unwrap())
}

/// On the GPU, every f32 `Fma` rounds twice, as it may in a shader.
pub(crate) fn run(machine: Machine, op: &Op, operands: &[Tensor]) -> Tensor {
    let (mut kernel, mut result) = kernel_for(machine, op, operands);
    if machine == GPU && !kernel.types.contains(&Scalar::F64.into()) {
        unfuse(&mut kernel.body);
    }
    let mut operands = operands.to_vec();
    let tensors = std::iter::once(&mut result).chain(&mut operands);
    let mut arguments: Vec<&mut [u8]> = tensors.map(Tensor::bytes_mut).collect();
    kernel.evaluate(&mut arguments, &[], 0).unwrap_or_else(|fault| panic!("{op:?}: {fault}"));
    result
}

/// Defines each `Fma`'s value twice, which only the evaluator accepts.
fn unfuse(block: &mut Block) {
    for mut stmt in std::mem::take(&mut block.stmts) {
        match &mut stmt {
            &mut Stmt::Let(value, Expr::Fma(a, b, c)) => {
                block.stmts.push(Stmt::Let(value, Expr::Binary(Binary::Mul, a, b)));
                stmt = Stmt::Let(value, Expr::Binary(Binary::Add, value, c));
            }
            Stmt::If { then_block, .. } => unfuse(then_block),
            Stmt::Lanes(region) => unfuse(&mut region.body),
            _ => {}
        }
        block.stmts.push(stmt);
    }
}
