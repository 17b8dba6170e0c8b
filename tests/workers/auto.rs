//! `auto`, on one thread, beside a worker that has many.

use std::num::{NonZeroU32, NonZeroUsize};

use rlx::{Compiler, Device, Graph, Options, compile};

use crate::harness::*;

fn auto(addresses: &[&str], runs: u32) -> Compiler {
    let (threads, expected_runs) = (Some(NonZeroUsize::MIN), NonZeroU32::new(runs));
    // With a GPU that can hold nothing, the choice is the same on a machine that has one.
    let device_limits = rlx::LimitOverrides { largest_binding: Some(4), ..Default::default() };
    let options = Options {
        device: Device::Auto,
        threads,
        expected_runs,
        device_limits,
        ..remote(addresses)
    };
    Compiler::new(&options).unwrap()
}

/// So many runs that no start matters, and no slow link either.
const MANY: u32 = 100_000;

/// As [`HEAVY`], with so many steps that the network is nothing beside them.
fn heavy() -> Graph {
    HEAVY.replace("length=500", "length=100000").parse().unwrap()
}

#[test]
fn a_small_call_stays_here_and_touches_no_worker() {
    let worker = Process::start("--threads 8");
    let program = auto(&[&worker.address], 1).compile(&adding(1)).unwrap();
    assert_eq!(
        (program.run(&scalar(1)).unwrap(), &*program.plan().target.name),
        (scalar(2).into(), "cpu")
    );
    assert_eq!(metric(&worker.address, "requests_total"), 0);
}

#[test]
fn work_that_is_mostly_traffic_stays_here() {
    let worker = Process::start("--threads 8");
    let graph = "rlx 1\ninput x: f32[10000000]\ny = neg(x)\noutput y".parse().unwrap();
    let plan = auto(&[&worker.address], MANY).plan(&graph).unwrap();
    let [cpu, _, there] = &plan.decisions.candidates[..] else { panic!("{}", plan.decisions) };
    assert!(cpu.is_chosen && there.transfers > cpu.work, "{}", plan.decisions);
}

#[test]
fn heavy_work_goes_to_the_faster_worker_and_comes_back_here_while_that_is_down() {
    let (slow, mut fast) = (Process::start("--threads 1"), Process::start("--threads 8"));
    let compiler = auto(&[&slow.address, &fast.address], MANY);
    let program = compiler.compile(&heavy()).unwrap();
    assert_eq!(program.plan().target.name, "remote", "{}", program.plan().decisions);
    let expected = compile(&heavy(), &Options::default()).unwrap().run(&[]).unwrap();
    let run = || assert_eq!(program.run(&[]).unwrap(), expected);
    run();
    assert_eq!((runs(&fast.address, "ok"), compiler.fallback()), (1, None));

    fast.kill();
    run();
    assert!(compiler.fallback().unwrap().contains(&fast.address));
    let fast = Process::start_at(&fast.address, "--threads 8");
    wait_until("it is used again", || {
        run();
        runs(&fast.address, "ok") > 0
    });
    assert_eq!(runs(&slow.address, "ok"), 0);
}

#[test]
fn a_stream_stays_here() {
    let worker = Process::start("--threads 8");
    let text = HEAVY.replace("start: u32[16384] = iota() axis=0", "input start: u32[16384]");
    let options =
        rlx::StreamOptions { state: vec![("start".into(), "last".into())], ..Default::default() };
    let graph = format!("{text}, last").parse().unwrap();
    let mut stream = auto(&[&worker.address], MANY).stream(&graph, &options).unwrap();
    assert_eq!(stream.step(&[]).unwrap()[0], rlx::Tensor::scalar(0u32));
    assert_eq!(metric(&worker.address, "requests_total"), 0);
}

#[test]
fn a_graph_that_the_worker_refuses_runs_here() {
    let worker = Process::start("--threads 8 --max-lines 3");
    let compiler = auto(&[&worker.address], MANY);
    let expected = compile(&heavy(), &Options::default()).unwrap().run(&[]).unwrap();
    assert_eq!(compiler.compile(&heavy()).unwrap().run(&[]).unwrap(), expected);
    assert!(compiler.fallback().unwrap().contains("more than 3 lines"));
}

#[test]
fn hashing_is_weighed_like_other_work() {
    let worker = Process::start("--threads 8");
    let function = rlx_hash::Function::new("shake256".parse().unwrap(), 32).unwrap();
    let mut b = rlx::Builder::new();
    let ty = rlx::TensorType::new(rlx::DType::U8, [4096, 65536]);
    let messages = b.iota(ty, 0).unwrap();
    let digests = function.hash(&mut b, messages).unwrap();
    let plan =
        auto(&[&worker.address], MANY).plan(&b.finish([("digests", digests)]).unwrap()).unwrap();
    assert_eq!(plan.target.name, "remote", "{}", plan.decisions);
}
