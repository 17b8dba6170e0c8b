//! A host op moves its operands and results, and not the rest of the arena. It also takes what is too
//! large for the device.

use std::process::ExitCode;

use rlx::{Compiler, Device, Graph, LimitOverrides, Options, Tensor};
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

/// 200 MiB of u32, which is more than the 128 MiB that WebGPU guarantees for one binding.
fn larger_than_a_binding(compiler: Compiler) {
    const ROWS: usize = 50;
    const WIDTH: usize = 1 << 20;
    let text = format!(
        "rlx 1
        input x: u32[{ROWS},{WIDTH}]
        squares = mul(x, x)
        sums = reduce(squares) op=sum axes=[1]
        first: u32[{WIDTH}] = iota() axis=0
        last = scan(; first; squares) length={ROWS} {{
          input state: u32[{WIDTH}]
          input row: u32[{WIDTH}]
          doubled = add(state, state)
          next = add(doubled, row)
          yield next
        }}
        mixed = mul(last, last)
        output squares, sums, mixed"
    );
    let x = Tensor::new([ROWS, WIDTH], &Vec::from_iter(0..(ROWS * WIDTH) as u32)).unwrap();
    let program = compiler.compile(&text.parse().unwrap()).unwrap();
    let outputs = program.run(&[x]).unwrap();
    let [squares, sums, mixed] = [0, 1, 2].map(|n| outputs[n].as_slice::<u32>().unwrap());
    let mut state = Vec::from_iter(0..WIDTH as u32);
    for (row, squares) in squares.chunks(WIDTH).enumerate() {
        let (mut sum, mut column) = (0u32, 0);
        // A plain loop, since iterators take far longer in a debug build.
        while column < WIDTH {
            let element = (row * WIDTH + column) as u32;
            let square = element.wrapping_mul(element);
            assert!(squares[column] == square, "row {row}, column {column}");
            state[column] = (state[column] << 1).wrapping_add(square);
            (sum, column) = (sum.wrapping_add(square), column + 1);
        }
        assert_eq!(sums[row], sum);
    }
    assert!(state.iter().map(|last| last.wrapping_mul(*last)).eq(mixed.iter().copied()));
}

fn main() -> ExitCode {
    let open = || {
        let placement = rlx::Placement::Host;
        Compiler::new(&Options { device: Device::Wgpu, placement, ..Options::default() })
    };
    let open_small = || {
        let device_limits =
            LimitOverrides { largest_binding: Some(128 << 20), ..Default::default() };
        Compiler::new(&Options {
            device: Device::Wgpu,
            placement: rlx::Placement::Host,
            device_limits,
            ..Options::default()
        })
    };
    driver::run(vec![
        driver::trial("a_small_scan_leaves_large_tensors_on_the_device", open, check),
        driver::trial("a_tensor_larger_than_a_binding_is_right", open_small, larger_than_a_binding),
    ])
}
