//! Graphs, models and commands on one healthy worker.

use std::num::NonZeroUsize;
use std::thread;

use rlx::remote::Limits;
use rlx::{Builder, Compiler, DType, Options, Tensor, TensorType, compile};

use crate::harness::*;

#[test]
fn the_table_and_random_graphs_agree_with_the_interpreter() {
    let worker = Process::start("");
    let compiler = Compiler::new(&remote(&[&worker.address])).unwrap();
    // The table is run whole on every local device. Here it only has to cross the network.
    let table = rlx_testing::table().into_iter().step_by(8);
    for case in table.chain((0..10).map(rlx_testing::random_case)) {
        let outputs = compiler.compile(&case.graph).unwrap().run(&case.inputs).unwrap();
        case.check(&outputs).unwrap();
    }
}

#[test]
fn every_type_crosses_whole_even_in_ports_with_no_names() {
    let worker = Process::start("");
    let shapes: [&[usize]; 3] = [&[], &[0, 3], &[3, 7]];
    let types =
        DType::ALL.into_iter().flat_map(|dtype| shapes.map(|it| TensorType::new(dtype, it)));
    let tensors = Vec::from_iter(types.map(|ty| {
        let bytes = Vec::from_iter((0..ty.bytes()).map(|at| (255 - at * 37 % 256) as u8));
        Tensor::from_bytes(ty, &bytes).unwrap()
    }));
    let mut b = Builder::new();
    let mut values = Vec::from_iter(tensors.iter().map(|it| b.input("", it.ty().clone()).unwrap()));
    values.extend(tensors.iter().map(|tensor| b.constant(tensor.clone())));
    let graph = b.finish(values.into_iter().map(|value| ("same", value))).unwrap();
    let outputs = compile(&graph, &remote(&[&worker.address])).unwrap().run(&tensors).unwrap();
    let here = compile(&graph, &Options::default()).unwrap().run(&tensors).unwrap();
    assert_eq!(outputs.len(), 2 * tensors.len());
    for ((there, here), sent) in outputs.iter().zip(&here).zip(tensors.iter().cycle()) {
        assert_eq!(there.bytes(), here.bytes(), "{}", sent.ty());
        // Any device quietens the signalling NaN among these.
        assert!(there == sent || sent.dtype() == DType::F16, "{}", sent.ty());
    }
}

#[test]
fn large_tensors_cross_beside_small_and_empty_ones() {
    let worker = Process::start("");
    let tensors = [3, 1_500_001, 0, 70_000, 1].map(|length| {
        Tensor::new([length], &Vec::from_iter((0..length).map(|n| (n * 7 + length) as u32)))
            .unwrap()
    });
    let mut b = Builder::new();
    let values = tensors.each_ref().map(|it| b.input("", it.ty().clone()).unwrap());
    let graph = b.finish(values.into_iter().rev().map(|value| ("", value))).unwrap();
    let outputs = compile(&graph, &remote(&[&worker.address])).unwrap().run(&tensors).unwrap();
    assert!(outputs.iter().rev().eq(&tensors));
}

#[test]
fn calls_at_one_time_do_not_see_each_others_outputs() {
    const LENGTH: usize = 1 << 17;
    let graph = format!("rlx 1\ninput x: i32[{LENGTH}]\ny = neg(x)\noutput y, x").parse().unwrap();
    let filled = |n: i32| Tensor::new([LENGTH], &vec![n; LENGTH]).unwrap();
    for device in ["cpu", "sim"] {
        let worker = Process::start(&format!("--device {device}"));
        let call = |client: i32| {
            let program = compile(&graph, &remote(&[&worker.address])).unwrap();
            for n in client * 10..client * 10 + 10 {
                assert!(program.run(&[filled(n)]).unwrap() == [filled(-n), filled(n)], "call {n}");
            }
        };
        thread::scope(|scope| (0..4).for_each(|client| _ = scope.spawn(move || call(client))));
    }
}

#[test]
fn a_graph_is_sent_and_compiled_once_for_all_clients() {
    let worker = Process::start("");
    for _client in 0..2 {
        let compiler = Compiler::new(&remote(&[&worker.address])).unwrap();
        let run = |x| {
            assert_eq!(
                compiler.compile(&adding(1)).unwrap().run(&scalar(x)).unwrap(),
                scalar(x + 1)
            )
        };
        thread::scope(|scope| (0..4).for_each(|x| _ = scope.spawn(move || run(x))));
    }
    let uploads = metric(&worker.address, "requests_total{method=\"RepositoryModelLoad\"");
    assert_eq!((uploads, metric(&worker.address, "compiles_total")), (1, 1));
    assert_eq!(runs(&worker.address, "ok"), 8);
}

#[test]
fn a_graph_that_the_cache_has_dropped_is_sent_again() {
    let limits = Limits { cache_graphs: NonZeroUsize::new(2).unwrap(), ..Limits::DEFAULT };
    let worker = InProcess::start(Options::default(), limits);
    let compiler = Compiler::new(&remote(&[&worker.address])).unwrap();
    let programs = [0, 1, 2].map(|n| compiler.compile(&adding(n)).unwrap());
    let compiles_after = |n: usize| {
        assert_eq!(programs[n].run(&scalar(10)).unwrap(), scalar(10 + n as i32));
        metric(&worker.address, "compiles_total")
    };
    assert_eq!([1, 0, 1, 2].map(compiles_after), [3, 4, 4, 5]);
    assert_eq!(metric(&worker.address, "cached_graphs"), 2);
}

#[test]
fn the_cache_is_bounded_in_bytes_too() {
    let limits = Limits { cache_bytes: 1 << 20, ..Limits::DEFAULT };
    let worker = InProcess::start(Options::default(), limits);
    let with_weights = |kibibytes: usize| {
        let mut b = Builder::new();
        let weights =
            b.constant(Tensor::new([kibibytes << 10], &vec![7u8; kibibytes << 10]).unwrap());
        let x = b.input("x", b.ty(weights).clone()).unwrap();
        let y = b.add(x, weights).unwrap();
        compile(&b.finish([("y", y)]).unwrap(), &remote(&[&worker.address]))
    };
    [400, 401, 402].into_iter().for_each(|size| drop(with_weights(size).unwrap()));
    let error = with_weights(1025).unwrap_err().to_string();
    assert!(error.contains("--cache-bytes"), "{error}");
    assert_eq!(metric(&worker.address, "cached_graphs"), 2);
}

#[test]
fn a_simulated_gpu_reports_its_memory_and_takes_the_clients_placement() {
    let profile = file(".json", r#"{"resident_bytes": 268435456}"#);
    let worker =
        Process::start(&format!("--device sim --sim-profile {}", profile.path().display()));
    let (_, listed, _) = finish(rlx("devices").env("RLX_WORKERS", &worker.address));
    assert!(listed.contains(&format!("{}: sim, 256 MiB free", worker.address)), "{listed}");

    let options = Options { placement: rlx::Placement::Device, ..remote(&[&worker.address]) };
    assert_eq!(compile(&adding(2), &options).unwrap().run(&scalar(1)).unwrap(), scalar(3));
    wait_until("the arena shows", || metric(&worker.address, "free_memory_bytes") < 256 << 20);
}

#[test]
fn the_commands_give_what_they_give_locally() {
    let worker = Process::start("");
    let (model, lines) = (file(".rlx", HEAVY), file(".txt", &"one\n\nthree\n".repeat(100)));
    let (model, lines) = (model.path().display(), lines.path().display());
    for command in [format!("run {model}"), format!("hash --lines {lines}")] {
        let there =
            finish(rlx(&command).args(["--device", "remote", "--workers", &worker.address]));
        assert_eq!((there.0, &there), (0, &finish(&mut rlx(&command))));
    }
    assert_eq!(runs(&worker.address, "ok"), 2);
    let mut bench = rlx(&format!("bench {model} --device remote --runs 1 --json"));
    assert!(finish(bench.env("RLX_WORKERS", &worker.address)).1.contains(r#""device":"remote""#));
}

#[test]
fn a_plan_needs_no_worker_and_a_run_needs_a_good_list() {
    let model = file(".rlx", HEAVY);
    let command = |verb: &str, list: &str| {
        finish(rlx(&format!("{verb} {}", model.path().display())).env("RLX_WORKERS", list))
    };
    let (status, plan, _) = command("explain --device remote", "");
    assert!(status == 0 && plan.contains("call    custom worker"), "{plan}");
    for (verb, list, problem) in [
        ("run --device remote", "", "no worker is listed"),
        ("run --device remote", "localhost", "worker 1: expected host:port"),
        ("run --device auto", "localhost:port", "worker 1: expected host:port"),
    ] {
        let (status, _, error) = command(verb, list);
        assert!(status == 1 && error.contains(problem), "{error}");
    }
}

#[test]
fn a_stream_keeps_its_state_here_and_so_outlives_a_worker() {
    let mut worker = Process::start("");
    let graph = "rlx 1\ninput sum: i32[]\ninput x: i32[]\nnext = add(sum, x)\ny = neg(next)\noutput y, next";
    let options =
        rlx::StreamOptions { state: vec![("sum".into(), "next".into())], ..Default::default() };
    let compiler = Compiler::new(&remote(&[&worker.address])).unwrap();
    let mut stream = compiler.stream(&graph.parse().unwrap(), &options).unwrap();
    assert_eq!(stream.step(&[("x", &Tensor::scalar(2))]).unwrap()[..], scalar(-2));
    worker.kill();
    let worker = Process::start_at(&worker.address, "");
    assert_eq!(stream.step(&[("x", &Tensor::scalar(3))]).unwrap()[..], scalar(-5));
    assert_eq!(runs(&worker.address, "ok"), 1);
}

#[test]
fn a_caller_may_be_within_a_runtime_of_its_own() {
    let worker = Process::start("");
    let run = async { compile(&adding(1), &remote(&[&worker.address])).unwrap().run(&scalar(1)) };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(runtime.block_on(run).unwrap(), scalar(2));
}
