//! The table, and the cases that only these backends have, run against the stand-in.

use std::sync::Arc;

use rlx::runtime::Thunk;
use rlx::{Builder, Compiler, DType, Graph, Options, Placement, Tensor, TensorType};
use rlx_testing::driver::Trial;
use rlx_testing::{Case, compare, random_case, table};

use crate::common;
use crate::placed::{self, FORMS, on_device};
use crate::stand_in::{self, VENDORS, Vendor};

const SEEDS: std::ops::Range<u64> = 0..20;

pub fn trials() -> Vec<Trial> {
    let mut trials = stand_in::trials(&[
        ("large_products_go_to_the_library", library_products),
        ("a_tensor_larger_than_the_staging_makes_the_round_trip", large_transfer),
        ("a_kernel_with_more_inputs_than_parameters_is_split", many_inputs),
        ("a_device_that_is_full_says_so_and_still_works", out_of_memory),
        ("free_memory_is_the_drivers_figure_within_the_users_limit", free_memory),
    ]);
    let mut turn = 0;
    for case in table()
        .into_iter()
        .chain(crate::custom_ops::cases())
        .chain(common::seeds(SEEDS).map(random_case))
        .map(Arc::new)
    {
        let has_loops = placed::has_loops(&case.graph);
        for (seed, vendor) in (0..).zip(VENDORS) {
            let mut add = |prefix: String, options: Options| {
                let (name, case) = (format!("{prefix}{}", case.name), case.clone());
                trials.push(
                    vendor.trial(&name, move |vendor| on_each_device(vendor, &case, options)),
                );
            };
            let mut shuffled = Options::default();
            shuffled.tuning.shuffle = Some(seed);
            if !has_loops {
                add(String::new(), Options::default());
                add("shuffled::".into(), shuffled);
                continue;
            }
            // Compiling is slow, so the vendors and the cases take turns at the forms.
            turn += 1;
            let form = FORMS[turn % FORMS.len()];
            add(String::new(), Options { placement: Placement::Host, ..Options::default() });
            add(format!("{form:?}::").to_lowercase(), on_device(Some(form), Options::default()));
            if turn / 2 % 2 == seed as usize {
                add("shuffled::".into(), on_device(None, shuffled));
            }
        }
    }
    trials
}

/// The width and the order of the warps must not change a bit.
fn on_each_device(vendor: &Vendor, case: &Case, Options { placement, tuning, .. }: Options) {
    let mut programs = vendor.working.iter().filter_map(|&number| {
        let options = Options { placement, tuning: tuning.clone(), ..vendor.options(number) };
        placed::compile(&Compiler::new(&options).unwrap(), placement, &case.graph)
    });
    let Some(first) = programs.next().map(|program| common::check(&program, case)) else { return };
    programs.for_each(|program| assert!(program.run(&case.inputs).unwrap() == first));
}

/// Multiples of 1/8 up to 1, whose sums of products are exact in any order.
pub fn inputs_of(graph: &Graph) -> Vec<Tensor> {
    let input = |(position, value): (usize, rlx::Value)| {
        let ty = graph.ty(value);
        let element = |index: usize| ((index * index / 7 + position) % 17) as f64 / 8.0 - 1.0;
        let elements: Vec<f64> = (0..ty.elements()).map(element).collect();
        Tensor::from_f64(ty.dtype, ty.shape.clone(), &elements).unwrap()
    };
    graph.input_values().into_iter().enumerate().map(input).collect()
}

/// The interpreter would take minutes over these graphs.
pub fn assert_equals_cpu(program: &rlx::Program, graph: &Graph) {
    let inputs = inputs_of(graph);
    let expected = rlx::compile(graph, &Options::default()).unwrap().run(&inputs).unwrap();
    compare(&program.run(&inputs).unwrap(), &expected).unwrap();
}

fn library_products(vendor: &Vendor) {
    let graph: Graph = include_str!("../plans/large_products.rlx").parse().unwrap();
    let program = rlx::compile(&graph, &vendor.options(0)).unwrap();
    let calls = program.plan().thunks.iter().filter(|thunk| matches!(thunk, Thunk::Library(_)));
    assert_eq!(calls.count(), if vendor.name == "cuda" { 3 } else { 2 });
    assert_equals_cpu(&program, &graph);
}

/// The kernel touches little of it, so that the stand-in is quick.
fn large_transfer(vendor: &Vendor) {
    let count = (70 << 20) / 4 + 3;
    let graph = format!(
        "rlx 1\ninput x: u32[{count}]\nlast = slice(x) ranges=[{}:{count}]\n\
         doubled = add(last, last)\noutput x, doubled",
        count - 2
    );
    let program = rlx::compile(&graph.parse().unwrap(), &vendor.options(0)).unwrap();
    let x = Tensor::new([count], &Vec::from_iter(0..count as u32)).unwrap();
    let doubled = Tensor::new([2], &[2 * count as u32 - 4, 2 * count as u32 - 2]).unwrap();
    assert!(program.run(std::slice::from_ref(&x)).unwrap() == [x.clone(), doubled]);
    assert!(program.upload(&x).unwrap().download().unwrap() == x);
}

fn many_inputs(vendor: &Vendor) {
    let mut b = Builder::new();
    let ty = TensorType::new(DType::F32, [3]);
    let mut values: Vec<_> =
        (0..640).map(|n| b.input(&format!("x{n}"), ty.clone()).unwrap()).collect();
    while values.len() > 1 {
        let sum = |pair: &[_]| pair.iter().copied().reduce(|x, y| b.add(x, y).unwrap()).unwrap();
        values = values.chunks(2).map(sum).collect();
    }
    let graph = b.finish([("sum", values[0])]).unwrap();
    assert_equals_cpu(&rlx::compile(&graph, &vendor.options(0)).unwrap(), &graph);
}

fn negation(count: usize) -> Graph {
    format!("rlx 1\ninput x: f32[{count}]\ny = neg(x)\noutput y").parse().unwrap()
}

fn free_memory(vendor: &Vendor) {
    // Other tests share the stand-in's 64 GiB.
    let free = Compiler::new(&vendor.options(0)).unwrap().free_memory().unwrap();
    assert!((32 << 30..=64 << 30).contains(&free), "{free}");
    let mut options = vendor.options(0);
    options.device_limits.resident_bytes = Some(4 << 20);
    let compiler = Compiler::new(&options).unwrap();
    let _array =
        compiler.upload(&Tensor::zeros(TensorType::new(DType::U8, [1 << 20])).unwrap()).unwrap();
    assert_eq!(compiler.free_memory(), Some(3 << 20));
}

fn out_of_memory(vendor: &Vendor) {
    let compiler = Compiler::new(&vendor.options(0)).unwrap();
    let error = compiler.compile(&negation(1 << 28)).unwrap_err().to_string();
    assert_eq!(error, format!("out of memory: cannot allocate 2 GiB on {}", vendor.name));
    assert_equals_cpu(&compiler.compile(&negation(5)).unwrap(), &negation(5));
}
