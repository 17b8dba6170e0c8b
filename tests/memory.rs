//! Memory stays flat over many runs, and over many compiles of distinct graphs.
//!
//! `cargo test --test memory -- --ignored --nocapture` takes the full counts, and prints its figures.

use std::process::ExitCode;
use std::sync::Mutex;

use rlx::{Compiler, Device, Graph, Options, Placement, Tensor};
use rlx_testing::{driver, heap};

/// The measures are the whole process's, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

/// What Linux says of the process. Other systems give zeros for those.
#[derive(Debug)]
struct Usage {
    heap_bytes: isize,
    /// Without the pages of files, which come and go as a driver's code is first used.
    resident_kib: usize,
    /// Neighbouring mappings merge, so a leak of code shows in this and not in their number.
    code_kib: usize,
    mappings: usize,
}

fn usage() -> Usage {
    let heap_bytes = heap::bytes_in_use();
    let read =
        |name: &str| std::fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    let (maps, status) = (read("maps"), read("status"));
    let resident =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    let code = maps.lines().filter_map(|line| line.split_once(" r-xp")?.0.split_once('-'));
    let address = |hex| usize::from_str_radix(hex, 16).unwrap();
    Usage {
        heap_bytes,
        resident_kib: resident.map_or(0, |kib| kib.trim().parse().unwrap()),
        code_kib: code.map(|(start, end)| (address(end) - address(start)) >> 10).sum(),
        mappings: maps.lines().count(),
    }
}

/// Does `step` `warm_up` times, and then `count` times more, which must leave next to nothing.
fn assert_flat(warm_up: usize, count: usize, step: impl Fn(usize)) {
    (0..warm_up).for_each(&step);
    let before = usage();
    (warm_up..warm_up + count).for_each(&step);
    let after = usage();
    let is_flat = after.heap_bytes - before.heap_bytes < 32 << 10
        && after.resident_kib <= before.resident_kib + (8 << 10)
        && after.code_kib <= before.code_kib + 64
        && after.mappings <= before.mappings + 24;
    assert!(is_flat, "from {before:?} to {after:?}");
    println!("{count} times: from {before:?} to {after:?}");
}

/// On a GPU it has a kernel and a host op.
const SUMS: &str = "rlx 1
    input x: f32[4]
    squares = mul(x, x)
    zero: f32[] = constant(0)
    total, sums = scan(; zero; squares) length=4 {
      input sum: f32[]
      input element: f32[]
      next = add(sum, element)
      yield next, next
    }
    output sums";

fn assert_gives(program: &rlx::Program, expected: [f32; 4]) {
    let outputs = program.run(&[Tensor::new([4], &[1f32; 4]).unwrap()]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), expected);
}

fn runs(options: &Options, count: usize) {
    let program = rlx::compile(&SUMS.parse().unwrap(), options).unwrap();
    assert_flat(20, count, |_| assert_gives(&program, [1.0, 2.0, 3.0, 4.0]));
}

/// Each `number` gives another kernel.
fn compile_and_run(compiler: &Compiler, number: usize) {
    let text =
        format!("rlx 1\ninput x: f32[4]\nn: f32[] = constant({number})\ny = mul(x, n)\noutput y");
    let graph: Graph = text.parse().unwrap();
    assert_gives(&compiler.compile(&graph).unwrap(), [number as f32; 4]);
}

/// The CPU's cache of 1024 kernels would still be filling, so there each graph has its own compiler.
fn few_compiles(options: &Options, count: usize) {
    match options.device {
        Device::Cpu => {
            assert_flat(5, count, |n| compile_and_run(&Compiler::new(options).unwrap(), n))
        }
        _ => compiles(options, count),
    }
}

/// On the CPU it warms up until the cache is full, and its table has settled.
fn compiles(options: &Options, count: usize) {
    let (compiler, warm_up) =
        (Compiler::new(options).unwrap(), if options.device == Device::Cpu { 2100 } else { 10 });
    assert_flat(warm_up, count, |number| compile_and_run(&compiler, number));
}

fn main() -> ExitCode {
    type Test = fn(&Options, usize);
    let tests: [(&str, Test, usize, bool); 4] = [
        ("memory_is_flat_over_1000_runs", runs, 1000, false),
        ("memory_is_flat_over_40_compiles", few_compiles, 40, false),
        ("memory_is_flat_over_10000_runs", runs, 10_000, true),
        ("memory_is_flat_over_1000_compiles", compiles, 1000, true),
    ];
    let mut trials = Vec::new();
    for (name, test, count, is_slow) in tests {
        for device in [Device::Cpu, Device::Wgpu] {
            let options = Options { device, placement: Placement::Host, ..Options::default() };
            let open = move || {
                let turn = TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
                Compiler::new(&options).map(|_| (options, turn))
            };
            let trial =
                driver::trial(format!("{device}::{name}"), open, move |(options, _turn)| {
                    test(&options, count);
                });
            trials.push(trial.with_ignored_flag(is_slow));
        }
    }
    driver::run(trials)
}
