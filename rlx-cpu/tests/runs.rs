//! What a run on the CPU promises: no allocation, no interference, and errors in place of crashes.

use std::num::NonZeroUsize;

use rlx_cpu::{Cpu, Emitter};
use rlx_ir::{Builder, DType, Graph, ScanOutputs, Tensor, TensorType};
use rlx_kernel::{LoopForm, Tuning};
use rlx_runtime::{Device, Error, Options, Program, lower};
use rlx_testing::heap;

const STEPS: usize = 30;
const WIDTH: usize = 256;

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

/// Each step multiplies the state by a matrix that rotates it by one place, and adds 1.
fn rotation() -> Graph {
    let is_one = |at: usize| (at / WIDTH + 1) % WIDTH == at % WIDTH;
    let matrix: Vec<f32> = (0..WIDTH * WIDTH).map(|at| f32::from(is_one(at))).collect();
    let mut b = Builder::new();
    let h = b.input("h", TensorType::new(DType::F32, [1, WIDTH])).unwrap();
    let matrix = b.constant(Tensor::new([WIDTH, WIDTH], &matrix).unwrap());
    let ones = b.full(TensorType::new(DType::F32, [STEPS]), 1.0).unwrap();
    let scan = b.scan(&[h], &[ones], |b, h, one| {
        let rotated = b.matmul(h[0], matrix)?;
        Ok(ScanOutputs { carries: vec![b.add(rotated, one[0])?], per_step: vec![] })
    });
    b.finish([("last", scan.unwrap().carries[0])]).unwrap()
}

/// An input for `rotation`, and its output.
fn example(first: usize) -> ([Tensor; 1], [Tensor; 1]) {
    let tensor = |first: usize, shift: usize| {
        let elements: Vec<f32> =
            (0..WIDTH).map(|at| (first + (at + shift) % WIDTH) as f32).collect();
        [Tensor::new([1, WIDTH], &elements).unwrap()]
    };
    (tensor(first, 0), tensor(first + STEPS, WIDTH - STEPS))
}

fn cpu(threads: usize) -> Cpu {
    Cpu::new(NonZeroUsize::new(threads).unwrap(), Emitter::best()).unwrap()
}

fn compile(threads: usize) -> Program {
    let cpu = cpu(threads);
    let tuning = Tuning { loop_form: Some(LoopForm::Shared), ..Tuning::default() };
    let plan = lower(&rotation(), cpu.target(), &Options { tuning, ..Options::default() });
    Program::load(plan.unwrap(), &cpu, &cpu).unwrap()
}

#[test]
fn a_run_into_the_same_outputs_allocates_nothing() {
    let (program, (inputs, expected)) = (compile(1), example(0));
    let mut outputs = program.run(&inputs).unwrap();
    assert_eq!(heap::allocations(|| program.run_into(&inputs, &mut outputs).unwrap()), 0);
    assert_eq!(outputs, expected);
}

#[test]
fn an_output_that_the_caller_kept_is_not_overwritten() {
    let (program, first, second) = (compile(1), example(0), example(5));
    let mut outputs = program.run(&first.0).unwrap();
    let kept = outputs.clone();
    program.run_into(&second.0, &mut outputs).unwrap();
    assert_eq!((kept, outputs), (first.1.into(), second.1.into()));
}

#[test]
fn threads_run_one_program_at_once() {
    let program = &compile(3);
    std::thread::scope(|scope| {
        for caller in 0..4 {
            scope.spawn(move || {
                for (inputs, expected) in (0..50).map(|run| example(100 * caller + run)) {
                    assert_eq!(program.run(&inputs).unwrap(), expected);
                }
            });
        }
    });
}

#[test]
fn a_run_counts_the_launches_that_were_planned() {
    let (program, (inputs, _)) = (compile(2), example(0));
    assert_eq!(program.resident(&inputs).unwrap().run().unwrap(), program.plan().counts());
}

#[test]
fn a_wrong_input_is_refused_by_name() {
    let error = compile(1).run(&[Tensor::scalar(1_i32)]).unwrap_err();
    assert_eq!(error.to_string(), "input \"h\": expected f32[1,256], found i32[]");
}

#[test]
fn an_arena_that_cannot_be_allocated_is_an_error() {
    let cpu = cpu(1);
    let mut plan = lower(&rotation(), cpu.target(), &Options::default()).unwrap();
    // More than a process can address, however freely the system overcommits.
    plan.segments.extend([cpu.target().largest_buffer; 1 << 10]);
    assert!(matches!(Program::load(plan, &cpu, &cpu), Err(Error::OutOfMemory { .. })));
}
