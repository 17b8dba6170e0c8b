//! Workers that die, freeze, fill up or stop, and what their clients do then.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rlx::remote::Limits;
use rlx::{Tensor, compile};

use crate::harness::*;

#[test]
fn a_thousand_calls_survive_a_kill_a_freeze_and_a_restart() {
    // Each of them is the best while it is there, so each mishap hits the one that has the calls.
    let profiles = [4096, 512, 64]
        .map(|mib| file(".json", &format!(r#"{{"resident_bytes": {}}}"#, (mib as u64) << 20)));
    let arguments =
        |n: usize| format!("--device sim --sim-profile {}", profiles[n].path().display());
    let [mut first, second, mut third] = [0, 1, 2].map(|n| Process::start(&arguments(n)));
    let options = remote(&[&first.address, &second.address, &third.address]);
    let program = compile(&adding(7), &options).unwrap();

    let (next, done, allowed) = (AtomicI32::new(0), AtomicI32::new(0), AtomicI32::new(0));
    let call = || {
        for x in std::iter::repeat_with(|| next.fetch_add(1, SeqCst)).take_while(|&x| x < 1000) {
            wait_until("the next mishap", || x < allowed.load(SeqCst));
            assert_eq!(program.run(&scalar(x)).unwrap(), scalar(x + 7));
            done.fetch_add(1, SeqCst);
        }
    };
    // Calls go on during each mishap, but cannot run out before the next.
    let reach = |calls| {
        allowed.store(calls + 100, SeqCst);
        wait_until("the calls are done", || done.load(SeqCst) >= calls);
    };
    let restarted = thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(call));
        reach(200);
        assert!(runs(&first.address, "ok") > 0);
        first.kill();
        reach(400);
        assert!(runs(&second.address, "ok") > 0);
        second.signal("STOP");
        reach(600);
        assert!(runs(&third.address, "ok") > 0);
        let restarted = Process::start_at(&first.address, &arguments(0));
        reach(750);
        // Now all three are down as far as the client knows, so it has to try them again.
        third.kill();
        reach(1000);
        restarted
    });
    assert_eq!(done.load(SeqCst), 1000);
    assert!(runs(&restarted.address, "ok") >= 150);
}

#[test]
fn with_all_down_auto_runs_here_and_remote_fails_after_one_probe() {
    let mut workers = [(); 4].map(|()| Process::start(""));
    workers[0].kill();
    workers[1..].iter().for_each(|worker| worker.signal("STOP"));
    let list = Vec::from_iter(workers.iter().map(|worker| &*worker.address)).join(",");
    let model = file(".rlx", HEAVY);
    let run = |device: &str| {
        let command = format!("run {} --device {device}", model.path().display());
        finish(rlx(&command).env("RLX_WORKERS", &list))
    };

    let start = Instant::now();
    let (status, _, error) = run("remote");
    assert!(start.elapsed() < Duration::from_secs(6), "they were probed one after another");
    assert_eq!((status, error.matches("has not answered in 2s").count()), (1, 3), "{error}");
    assert!(error.contains(&format!("{}: Connection refused", workers[0].address)), "{error}");

    let (status, output, warning) = run("auto --expected-runs 1000");
    assert_eq!((status, output), (0, run("cpu").1));
    assert!(warning.contains("no worker is available"), "{warning}");
}

#[test]
fn a_worker_that_freezes_in_a_call_is_given_up_long_before_its_deadline() {
    let worker = Process::start("--deadline 1h");
    let program = compile(&endless(), &remote(&[&worker.address])).unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| program.run(&[Tensor::new([4], &[2f32; 4]).unwrap()]));
        wait_until("it runs", || metric(&worker.address, "open_requests") == 1);
        worker.signal("STOP");
        let (start, error) = (Instant::now(), call.join().unwrap().unwrap_err().to_string());
        assert!(error.contains("has not answered in 2s"), "{error}");
        assert!(start.elapsed() < Duration::from_secs(25), "only HTTP/2's ping has noticed");
    });
}

#[test]
fn a_worker_behind_a_slow_link_is_not_taken_for_dead() {
    let (worker, relay) = (Process::start(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let (near, far) = (relay.local_addr().unwrap().to_string(), worker.address.clone());
    thread::spawn(move || {
        for mut client in relay.incoming().map(Result::unwrap) {
            let mut server = TcpStream::connect(&far).unwrap();
            let (mut to, mut from) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            // Whatever follows a tensor on its connection is late by 4 s.
            thread::spawn(move || {
                io::copy(&mut (&client).take(1 << 16), &mut server)?;
                thread::sleep(Duration::from_secs(4));
                io::copy(&mut client, &mut server)
            });
        }
    });
    let graph = "rlx 1\ninput x: i32[65536]\ny = reduce(x) op=sum axes=[0]\noutput y";
    let program = compile(&graph.parse().unwrap(), &remote(&[&near])).unwrap();
    let ones = Tensor::new([65536], &vec![1; 65536]).unwrap();
    assert_eq!(program.run(&[ones]).unwrap(), scalar(65536));
}

#[test]
fn an_error_in_the_graph_is_not_retried_and_costs_the_worker_nothing() {
    let gate = Gate::default();
    let workers = [(); 2].map(|()| InProcess::start(gate.options(), Limits::DEFAULT));
    let options = remote(&[&workers[0].address, &workers[1].address]);
    let program = compile(&gate.graph(), &options).unwrap();
    let error = program.run(&scalar(-1)).unwrap_err();
    assert!(!error.is_of_device() && error.to_string().contains("it is negative"), "{error}");
    assert_eq!(gate.arrivals(), 1);
    assert_eq!(program.run(&scalar(1)).unwrap(), scalar(1));
}

#[test]
fn a_graph_goes_to_the_worker_that_has_its_custom_op() {
    let gate = Gate::default();
    let (lacking, having) = (Process::start(""), InProcess::start(gate.options(), Limits::DEFAULT));
    let error = compile(&gate.graph(), &remote(&[&lacking.address])).unwrap_err().to_string();
    assert!(error.contains("the worker has no custom op \"gated\""), "{error}");
    let program = compile(&gate.graph(), &remote(&[&lacking.address, &having.address])).unwrap();
    assert_eq!(program.run(&scalar(5)).unwrap(), scalar(5));
}

#[test]
fn a_full_queue_refuses_while_its_runs_are_stuck_and_a_client_asks_again() {
    let (gate, concurrency) = (Gate::default(), NonZeroUsize::MIN);
    let worker =
        InProcess::start(gate.options(), Limits { concurrency, queue: 2, ..Limits::DEFAULT });
    let program = &compile(&gate.graph(), &remote(&[&worker.address])).unwrap();
    gate.set_shut(true);
    thread::scope(|scope| {
        for x in 0..8 {
            scope.spawn(move || assert_eq!(program.run(&scalar(x)).unwrap(), scalar(x)));
        }
        wait_until("many were refused", || runs(&worker.address, "resource_exhausted") >= 20);
        wait_until("one runs", || gate.arrivals() > 0);
        assert_eq!((metric(&worker.address, "open_requests"), gate.arrivals()), (3, 1));
        gate.set_shut(false);
    });
    assert_eq!(gate.arrivals(), 8);
}

#[test]
fn open_requests_are_finished_on_sigterm() {
    let mut worker = Process::start("--deadline 5s");
    let program = compile(&endless(), &remote(&[&worker.address])).unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| program.run(&[Tensor::new([4], &[2f32; 4]).unwrap()]));
        wait_until("it runs", || metric(&worker.address, "open_requests") == 1);
        worker.signal("TERM");
        // The answer comes from the worker, so the connection has stayed until the run's end.
        let error = call.join().unwrap().unwrap_err().to_string();
        assert!(error.contains("the worker's deadline of 5s"), "{error}");
    });
    assert!(worker.wait().success());
    assert!(worker.log().contains("stopping open_requests=1"), "{}", worker.log());
}

#[test]
fn a_second_signal_stops_a_worker_at_once() {
    let mut worker = Process::start("--deadline 1h");
    let program = compile(&endless(), &remote(&[&worker.address])).unwrap();
    let call = thread::spawn(move || program.run(&[Tensor::new([4], &[2f32; 4]).unwrap()]));
    wait_until("it runs", || metric(&worker.address, "open_requests") == 1);
    worker.signal("INT");
    wait_until("it is stopping", || worker.log().contains("stopping"));
    worker.signal("INT");
    assert_eq!(worker.wait().code(), Some(1));
    assert!(call.join().unwrap().unwrap_err().is_of_device());
}

#[test]
fn a_stopping_worker_gives_the_results_of_its_runs_and_of_its_queue() {
    let (gate, concurrency) = (Gate::default(), NonZeroUsize::MIN);
    let worker = InProcess::start(gate.options(), Limits { concurrency, ..Limits::DEFAULT });
    let (address, options) = (worker.address.clone(), remote(&[&worker.address]));
    let program = &compile(&gate.graph(), &options).unwrap();
    gate.set_shut(true);
    thread::scope(|scope| {
        for x in 0..3 {
            scope.spawn(move || assert_eq!(program.run(&scalar(x)).unwrap(), scalar(x)));
        }
        wait_until("all are open", || metric(&address, "open_requests") == 3);
        scope.spawn(|| drop(worker));
        wait_until("it takes no more", || compile(&adding(1), &remote(&[&address])).is_err());
        gate.set_shut(false);
    });
}

#[test]
fn a_worker_whose_device_is_lost_stops_and_its_call_goes_to_another() {
    let faulty =
        r#"{"resident_bytes": 1099511627776, "fault": {"kind": "device_lost", "call": 5000}}"#;
    let profile = file(".json", faulty);
    let mut lost =
        Process::start(&format!("--device sim --sim-profile {}", profile.path().display()));
    let other = Process::start("");
    let program = compile(&adding(1), &remote(&[&lost.address, &other.address])).unwrap();
    wait_until("the device is lost", || {
        for x in 0..100 {
            assert_eq!(program.run(&scalar(x)).unwrap(), scalar(x + 1));
        }
        lost.log().contains("stopping")
    });
    assert_eq!(lost.wait().code(), Some(1));
    assert!(lost.log().contains("error: sim: the device was lost"), "{}", lost.log());
}
