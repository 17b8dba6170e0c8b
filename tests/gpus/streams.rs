//! Streams against the stand-in, whose resident kernels run on threads of their own.

use std::sync::Arc;
use std::time::Duration;

use rlx::{
    Builder, ByteInput, Compiler, DType, Deadlines, Graph, StreamOptions, Tensor, TensorType,
};
use rlx_hash::{Algorithm, Function};
use rlx_kernel::LoopForm;
use rlx_testing::driver::Trial;
use rlx_testing::{Case, random_case, table};

use crate::gpu_streams::{self, ALL, Run, STEPS, SUM, Step, WIDE};
use crate::own_device::OwnDevice;
use crate::placed::on_device;
use crate::stand_in::{self, VENDORS, Vendor};

/// Without `RLX_SEEDS`, each vendor takes one in so many of the table's graphs as a step.
const TABLE_STRIDE: usize = 16;

/// Other tests may hold the stand-in for seconds at a time.
const LONG: Duration = Duration::from_secs(120);
pub const PATIENT: Deadlines = Deadlines { online: LONG, ticket: LONG, stop: LONG };

pub fn trials() -> Vec<Trial> {
    let mut trials = stand_in::trials(&[
        ("streams::a_wide_step_takes_several_blocks", several_blocks),
        ("streams::a_step_costs_no_launch", no_launch),
        ("streams::a_loop_of_launches_is_resident", loop_of_launches),
        ("streams::a_loop_with_no_bound_is_not_resident", unbounded),
        ("streams::a_step_that_is_not_resident_replays_a_graph", replayed),
        ("streams::teams_of_one_block_have_their_own_shared_memory", tiles),
        ("streams::a_hasher_is_resident", hasher),
        ("streams::one_reads_the_state_of_another", shared_state),
    ]);
    let cases = table().into_iter().chain(crate::custom_ops::cases());
    let cases =
        Vec::from_iter(cases.chain(crate::common::seeds(0..0).map(random_case)).map(Arc::new));
    let stride = if std::env::var_os("RLX_SEEDS").is_some() { 2 } else { TABLE_STRIDE };
    for (turn, vendor) in VENDORS.into_iter().enumerate() {
        for step in ALL {
            let name = format!("streams::{}_equals_its_scan", step.name);
            trials.push(vendor.trial(&name, |vendor| equals_scan(vendor, step)));
        }
        for case in cases.iter().skip(turn * stride / 2).step_by(stride).cloned() {
            let name = format!("streams::as_one_kernel::{}", case.name);
            trials.push(vendor.trial(&name, move |vendor| as_one_kernel(vendor, &case)));
        }
    }
    trials
}

pub fn patient(step: &Step, steps: usize) -> Run {
    let mut run = Run::new(step, steps);
    run.options.deadlines = PATIENT;
    run
}

/// With each width of a warp, in each order.
fn equals_scan(vendor: &Vendor, step: &Step) {
    for &like in vendor.working {
        let device = OwnDevice::new(vendor, like, 4);
        gpu_streams::check(&device.open(), &mut patient(step, STEPS), true);
        let census = device.census();
        assert!(census.launches > 0 && (census.blocks, census.allocations) == (0, 0), "{census:?}");
    }
}

/// Any graph is a step with no state. Whether or not it gets a resident kernel, it is right.
fn as_one_kernel(vendor: &Vendor, case: &Case) {
    let device = OwnDevice::new(vendor, 1, 4);
    let compiler = device.open();
    if crate::placed::compile(&compiler, device.options.placement, &case.graph).is_none() {
        return;
    }
    let options = StreamOptions { stateless: true, deadlines: PATIENT, ..StreamOptions::default() };
    let mut stream = compiler.stream(&case.graph, &options).unwrap();
    let inputs =
        Vec::from_iter(case.graph.inputs().iter().map(|port| &*port.name).zip(&case.inputs));
    for _ in 0..2 {
        case.check(stream.step(&inputs).unwrap()).unwrap();
    }
    assert_eq!(stream.is_resident(), device.census().launches > 0);
}

fn several_blocks(vendor: &Vendor) {
    let (device, run) = (OwnDevice::new(vendor, 0, 4), patient(&WIDE, 1));
    run.check(&mut run.open(&device.open()).unwrap());
    assert_eq!(device.census().most_blocks, 3);
}

fn no_launch(vendor: &Vendor) {
    let (device, mut run) = (OwnDevice::new(vendor, 0, 4), patient(&SUM, 50));
    run.options.idle = Duration::MAX;
    let mut stream = run.open(&device.open()).unwrap();
    run.step(&mut stream, 0);
    let before = (device.census().launches, stand_in::graphs_launched());
    (1..50).for_each(|step| run.step(&mut stream, step));
    assert_eq!((device.census().launches, stand_in::graphs_launched()), before);
}

fn loop_of_launches(vendor: &Vendor) {
    let options = on_device(Some(LoopForm::Shared), OwnDevice::new(vendor, 1, 4).options);
    let (compiler, mut run) =
        (Compiler::new(&options).unwrap(), patient(&gpu_streams::CHOICE, STEPS));
    assert!(compiler.compile(&run.graph).unwrap().plan().to_string().contains("repeat"));
    gpu_streams::check(&compiler, &mut run, true);
}

/// A kernel could not be asked to leave in the middle of it.
fn unbounded(vendor: &Vendor) {
    let text = "rlx 1\ninput x: i32[]\nlast = while(; x) {\ninput x: i32[]\nend: i32[] = constant(100)\n\
                more = lt(x, end)\nyield more\n} do {\ninput x: i32[]\nnext = add(x, x)\nyield next\n}\n\
                output last";
    let options = on_device(Some(LoopForm::Shared), OwnDevice::new(vendor, 0, 4).options);
    let stateless =
        StreamOptions { stateless: true, deadlines: PATIENT, ..StreamOptions::default() };
    let mut stream =
        Compiler::new(&options).unwrap().stream(&text.parse().unwrap(), &stateless).unwrap();
    assert_eq!(stream.step(&[("x", &Tensor::scalar(3))]).unwrap(), [Tensor::scalar(192)]);
    assert!(!stream.is_resident());
}

fn replayed(vendor: &Vendor) {
    let (device, before) = (OwnDevice::new(vendor, 0, 4), stand_in::graphs_launched());
    gpu_streams::check(&device.open(), &mut patient(&gpu_streams::LAYERS, STEPS), false);
    assert_eq!(
        stand_in::graphs_launched() - before,
        STEPS,
        "only the run that warms it up is launched plainly"
    );
    assert_eq!(device.census().launches, 0);
}

/// The product stages tiles of its operands in shared memory.
fn tiles(vendor: &Vendor) {
    let graph: Graph = crate::mutations::PRODUCT.parse().unwrap();
    let inputs = crate::runs::inputs_of(&graph);
    let options = StreamOptions { deadlines: PATIENT, ..StreamOptions::default() };
    let mut stream = OwnDevice::new(vendor, 1, 4).open().stream(&graph, &options).unwrap();
    let expected = rlx::compile(&graph, &rlx::Options::default()).unwrap().run(&inputs).unwrap();
    assert!(stream.step(&[("a", &inputs[0]), ("b", &inputs[1])]).unwrap() == expected);
    assert!(stream.is_resident());
}

/// Its requests are small at one bound, and large at the other.
fn hasher(vendor: &Vendor) {
    let compiler = OwnDevice::new(vendor, 0, 4).open();
    let function = Function::new(Algorithm::Sha3_256, 32).unwrap();
    for bound in [301, 4096] {
        let mut b = Builder::new();
        let data = b.input("data", TensorType::new(DType::U8, [bound])).unwrap();
        let offsets = b.input("length", TensorType::new(DType::I32, [2])).unwrap();
        let digest = function.hash_ragged(&mut b, data, offsets).unwrap();
        let bytes = vec![ByteInput { input: "data".into(), length: "length".into(), most: None }];
        let options = StreamOptions { bytes, deadlines: PATIENT, ..StreamOptions::default() };
        let mut stream =
            compiler.stream(&b.finish([("digest", digest)]).unwrap(), &options).unwrap();
        let text = Vec::from_iter((0..bound).map(|position| (position * 7) as u8));
        for text in [bound, 0, 137, 3].map(|length| &text[..length]) {
            let results = stream.step_views(&[("data", text.into())]).unwrap();
            assert_eq!(results[0].bytes(), function.digest(text));
        }
        assert!(stream.is_resident(), "{bound}");
    }
}

fn shared_state(vendor: &Vendor) {
    let (compiler, run) = (OwnDevice::new(vendor, 0, 4).open(), patient(&SUM, STEPS));
    let mut source = run.open(&compiler).unwrap();
    let shared = vec![("h".into(), source.share("h").unwrap())];
    let graph = "rlx 1\ninput h: i32[2]\ninput x: i32[2]\ny = add(h, x)\noutput y".parse().unwrap();
    let options = StreamOptions { shared, deadlines: PATIENT, ..StreamOptions::default() };
    let (mut reader, zero) =
        (compiler.stream(&graph, &options).unwrap(), Tensor::new([2], &[0, 0]).unwrap());
    for step in 0..STEPS {
        let ticket = source.submit(&run.inputs(step)).unwrap();
        run.assert_results(step, reader.step(&[("x", &zero)]).unwrap());
        run.assert_results(step, source.wait(ticket).unwrap());
    }
    assert!(source.is_resident() && reader.is_resident());
}
