//! On the CPU a step allocates nothing.

use rlx::{ByteInput, Compiler, StreamOptions};
use rlx_testing::heap::{self, allocations};

use crate::{Test, graph, mixer, tests, x, y};

pub const TESTS: &[Test] = tests![no_step_allocates];

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

fn no_step_allocates(compiler: &Compiler) {
    let steps: Vec<_> = (0..9).map(|step| (x(step), y(step))).collect();
    let mut stream = mixer(compiler, StreamOptions::default());
    let shared = vec![("x".into(), stream.share("h").unwrap())];
    let mut reader = mixer(compiler, StreamOptions { shared, ..Default::default() });
    let echo = graph("rlx 1\ninput data: u8[9]\ninput length: u8[]\noutput data");
    let bytes = vec![ByteInput { input: "data".into(), length: "length".into(), most: None }];
    let mut echo = compiler.stream(&echo, &StreamOptions { bytes, ..Default::default() }).unwrap();
    for (length, (x, y)) in steps.iter().enumerate() {
        stream.state().unwrap();
        let count = allocations(|| {
            assert_eq!(stream.step(&[("x", x)]).unwrap(), y);
            reader.step(&[]).unwrap();
            echo.step_views(&[("data", [1; 9][..length].into())]).unwrap();
        });
        assert_eq!(count, 0, "step {length}");
    }

    // The ring grows to the tickets that are open at once.
    for round in 0..3 {
        let count = allocations(|| {
            for ticket in [0, 1, 2].map(|step| stream.submit(&[("x", &steps[step].0)]).unwrap()) {
                stream.wait(ticket).unwrap();
            }
        });
        assert!(round == 0 || count == 0, "{count} in round {round}");
    }
}
