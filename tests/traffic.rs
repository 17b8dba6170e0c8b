//! A host op moves its operands and results, and not the rest of the arena.

use std::process::ExitCode;

use rlx::{Compiler, Device, Graph, Options, Tensor};
use rlx_testing::driver;

/// 64 MiB of f32.
const LARGE: usize = 1 << 24;
/// 1 KiB of f32.
const SMALL: usize = 256;
const TRAFFIC_LIMIT: usize = 16 << 10;

/// `before` is computed ahead of the scan and read after it, and `after` needs the scan's result.
fn graph() -> Graph {
    let text = format!(
        "rlx 1
        input x: f32[{LARGE}]
        before = add(x, x)
        head = slice(before) ranges=[0:{SMALL}]
        zero: f32[] = constant(0)
        total, sums = scan(; zero; head) length={SMALL} {{
          input sum: f32[]
          input element: f32[]
          next = add(sum, element)
          yield next, next
        }}
        after = add(before, total)
        output before, sums, after"
    );
    text.parse().unwrap()
}

fn check(compiler: Compiler) {
    // Small whole numbers, so that every sum is exact.
    let x: Vec<f32> = (0..LARGE).map(|index| (index % 251) as f32).collect();
    let inputs = [Tensor::new([LARGE], &x).unwrap()];
    let program = compiler.compile(&graph()).unwrap();
    assert!(program.plan().arena_bytes() >= 3 * LARGE * size_of::<f32>());

    let outputs = program.run(&inputs).unwrap();
    let [before, sums, after] = [0, 1, 2].map(|n| outputs[n].as_slice::<f32>().unwrap());
    let sum_of_first = |count: usize| 2.0 * x[..count].iter().sum::<f32>();
    assert_eq!(sums, (1..=SMALL).map(sum_of_first).collect::<Vec<_>>());
    let total = sum_of_first(SMALL);
    let is_wrong = |&at: &usize| before[at] != 2.0 * x[at] || after[at] != 2.0 * x[at] + total;
    assert_eq!((0..LARGE).find(is_wrong), None);

    let counts = program.resident(&inputs).unwrap().run().unwrap();
    assert_eq!(counts.host_ops, 1);
    for bytes in [counts.bytes_to_host, counts.bytes_to_device] {
        assert!((SMALL * size_of::<f32>()..TRAFFIC_LIMIT).contains(&bytes), "{counts:?}");
    }
}

fn main() -> ExitCode {
    let open = || Compiler::new(&Options { device: Device::Wgpu, ..Options::default() });
    driver::run(vec![driver::trial("a_small_scan_leaves_large_tensors_on_the_device", open, check)])
}
