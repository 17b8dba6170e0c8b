//! Tickets, batches and the ring.

use std::collections::VecDeque;

use rlx::{Compiler, Error, StreamOptions, runtime};

use crate::{Test, assert_refused, carrying, graph, h, mixer, tests, x, y};

pub const TESTS: &[Test] = tests![
    results_are_right_while_the_ring_and_the_counter_wrap,
    a_full_ring_pushes_back_and_loses_nothing,
    tickets_close_in_any_order_and_once,
    polling_reaches_the_result,
    a_batch_is_one_submission,
    a_batch_with_one_bad_step_is_not_published,
    a_batch_of_large_results_goes_in_parts,
];

fn results_are_right_while_the_ring_and_the_counter_wrap(compiler: &Compiler) {
    let first_ticket = u64::MAX - 11;
    let mut stream =
        mixer(compiler, StreamOptions { depth: 5, first_ticket, ..Default::default() });
    let (mut open, mut next) = (VecDeque::new(), 0);
    for size in [1, 5, 2, 3, 4, 1, 1, 5, 3, 2] {
        while open.len() + size > 5 {
            let (step, ticket) = open.pop_front().unwrap();
            assert_eq!(stream.wait(ticket).unwrap(), y(step));
        }
        let inputs: Vec<_> = (next..).take(size).map(x).collect();
        let batch: Vec<_> = inputs.iter().map(|x| [("x", x)]).collect();
        for ticket in stream.submit_batch(&batch).unwrap() {
            assert_eq!(ticket.number(), first_ticket.wrapping_add(next.into()));
            open.push_back((next, ticket));
            next += 1;
        }
    }
    for (step, ticket) in open {
        assert_eq!(stream.wait(ticket).unwrap(), y(step));
    }
    assert_eq!(stream.step(&[("x", &x(next))]).unwrap(), y(next));
}

fn a_full_ring_pushes_back_and_loses_nothing(compiler: &Compiler) {
    let mut stream = mixer(compiler, StreamOptions { depth: 2, ..Default::default() });
    let first = stream.submit(&[("x", &x(0))]).unwrap();
    let too_many = stream.submit_batch(&[[("x", &x(9))], [("x", &x(9))]]);
    assert!(matches!(too_many, Err(Error::Runtime(runtime::Error::RingFull { open: 1, .. }))));
    let second = stream.submit(&[("x", &x(1))]).unwrap();
    assert_refused(stream.submit(&[("x", &x(9))]), "2 of its 2 tickets are open");
    assert_refused(stream.step(&[("x", &x(9))]), "ring is full");
    assert_eq!(stream.wait(second).unwrap(), y(1));
    // A ticket that stays open takes one place, however many steps pass it.
    for step in 2..9 {
        assert_eq!(stream.step(&[("x", &x(step))]).unwrap(), y(step));
    }
    assert_eq!(stream.wait(first).unwrap(), y(0));
}

fn tickets_close_in_any_order_and_once(compiler: &Compiler) {
    let [mut stream, mut other] = [(); 2].map(|()| mixer(compiler, StreamOptions::default()));
    let tickets = [0, 1, 2].map(|step| stream.submit(&[("x", &x(step))]).unwrap());
    let foreign = other.submit(&[("x", &x(5))]).unwrap();
    assert_refused(stream.wait(foreign), "ticket 0 is another stream's");
    for step in [2, 0, 1] {
        assert_eq!(stream.wait(tickets[step]).unwrap(), y(step as u32));
        assert_refused(stream.poll(tickets[step]), "is closed");
    }
    assert_eq!(stream.submit_batch(&[[]; 0]).unwrap(), []);
}

fn polling_reaches_the_result(compiler: &Compiler) {
    let mut stream = mixer(compiler, StreamOptions::default());
    for step in 0..3 {
        let ticket = stream.submit(&[("x", &x(step))]).unwrap();
        let results = loop {
            if let Some(results) = stream.poll(ticket).unwrap() {
                break results.to_vec();
            }
        };
        assert_eq!(results, y(step));
    }
}

fn a_batch_is_one_submission(compiler: &Compiler) {
    let mut stream = mixer(compiler, StreamOptions::default());
    let inputs: Vec<_> = (0..20).map(x).collect();
    let before = compiler.statistics();
    let tickets = stream.submit_batch(&Vec::from_iter(inputs.iter().map(|x| [("x", x)]))).unwrap();
    for (step, ticket) in (0..).zip(tickets) {
        assert_eq!(stream.wait(ticket).unwrap(), y(step));
    }
    if let Some((before, after)) = before.zip(compiler.statistics()) {
        assert_eq!(after.submissions - before.submissions, 1);
        assert_eq!(after.readbacks - before.readbacks, 1);
        // The state does not pass through the host.
        assert_eq!(after.bytes_to_device - before.bytes_to_device, 20 * x(0).bytes().len());
    }
}

fn a_batch_of_large_results_goes_in_parts(compiler: &Compiler) {
    // Only two results of 6 MiB are put aside at a time.
    let text = "rlx 1
        input h: u32[]
        input x: u32[]
        next = add(h, x)
        y: u32[1572864] = broadcast(next)
        output y, next";
    let mut stream = compiler.stream(&graph(text), &carrying(&[("h", "next")])).unwrap();
    let one = rlx::Tensor::scalar(1u32);
    for (total, ticket) in (1u32..).zip(stream.submit_batch(&[[("x", &one)]; 7]).unwrap()) {
        assert!(stream.wait(ticket).unwrap()[0].bytes() == total.to_le_bytes().repeat(1572864));
    }
}

fn a_batch_with_one_bad_step_is_not_published(compiler: &Compiler) {
    let mut stream = mixer(compiler, StreamOptions::default());
    let short = rlx::Tensor::new([1], &[1u32]).unwrap();
    let outcome = stream.submit_batch(&[[("x", &x(0))], [("x", &short)]]);
    assert_refused(outcome, "input \"x\": expected u32[2], found u32[1]");
    assert_eq!(stream.state().unwrap().get("h"), Some(&h(0)));
}
