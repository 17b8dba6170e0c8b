//! Placement, the arena and the verifier, on plans for a GPU that is not there.

use rlx_ir::{Builder, DType, Graph, ScanOutputs, Tensor, TensorType, Value};
use rlx_kernel::{GpuTarget, Machine, Target};
use rlx_runtime::{
    Address, HostOpDesc, HostOpSpan, Location, Offset, Options, Placement, Plan, Segment, Slot,
    Thunk, lower,
};

const MIB: usize = 1 << 20;

fn gpu(largest_buffer: usize) -> Target {
    let dtypes = DType::ALL.into_iter().filter(|&dtype| dtype != DType::F64).collect();
    let machine = Machine::Gpu(GpuTarget { thread_iterations: 60_000, ..GpuTarget::PORTABLE });
    Target { name: "gpu".into(), dtypes, largest_buffer, machine }
}

fn loops_on_host() -> Options {
    Options { placement: Placement::Host, ..Options::default() }
}

fn plan(graph: &Graph) -> Plan {
    lower(graph, &gpu(128 * MIB), &loops_on_host()).unwrap()
}

fn host_ops(plan: &Plan) -> Vec<&HostOpDesc> {
    let ops = plan.thunks.iter().filter_map(|thunk| match thunk {
        Thunk::HostOp(op) => Some(op),
        _ => None,
    });
    ops.collect()
}

fn input(b: &mut Builder, name: &str, shape: &[usize]) -> Value {
    b.input(name, TensorType::new(DType::F32, shape)).unwrap()
}

/// The running sums of the rows of `xs`, as a scan.
fn running_sums(b: &mut Builder, xs: Value) -> Value {
    let zeros = b.full(TensorType::new(DType::F32, &b.shape(xs)[1..]), 0.0).unwrap();
    let scan = b.scan(&[zeros], &[xs], |b, sum, x| {
        let sum = b.add(sum[0], x[0])?;
        Ok(ScanOutputs { carries: vec![sum], per_step: vec![sum] })
    });
    scan.unwrap().per_step[0]
}

/// `tanh(running_sums(exp(x)))`, over 1 KiB.
fn scan_between_kernels() -> Graph {
    let mut b = Builder::new();
    let x = input(&mut b, "x", &[64, 4]);
    let before = b.exp(x).unwrap();
    b.set_name("sums");
    let sums = running_sums(&mut b, before);
    let after = b.tanh(sums).unwrap();
    b.finish([("y", after)]).unwrap()
}

#[test]
fn a_small_scan_beside_a_huge_tensor_moves_only_its_own_data() {
    let mut b = Builder::new();
    let x = input(&mut b, "x", &[4096, 4096]);
    let huge = b.exp(x).unwrap();
    let corner = b.slice(huge, &[(0..256).into(), (0..1).into()]).unwrap();
    let sums = running_sums(&mut b, corner);
    let last = b.slice_axis(sums, 0, 255..256).unwrap();
    let y = b.mul(huge, last).unwrap();
    let counts = plan(&b.finish([("y", y)]).unwrap()).counts();
    assert_eq!((counts.host_ops, counts.bytes_to_host, counts.bytes_to_device), (1, 1024, 1024));
}

#[test]
fn host_ops_that_do_not_wait_for_the_device_share_a_round_trip() {
    let mut b = Builder::new();
    let x = input(&mut b, "x", &[16, 4]);
    let first = running_sums(&mut b, x);
    let unrelated = b.exp(x).unwrap();
    let second = running_sums(&mut b, unrelated);
    let turned = b.transpose(first, &[1, 0]).unwrap();
    let third = running_sums(&mut b, turned);
    let counts = plan(&b.finish([("a", second), ("b", third)]).unwrap()).counts();
    assert_eq!((counts.host_ops, counts.launches, counts.bytes_to_device), (1, 1, 512));
}

#[test]
fn constants_and_their_views_stay_on_the_host() {
    let mut b = Builder::new();
    let table = b.constant(Tensor::new([4, 64], &[1.5f32; 256]).unwrap());
    let turned = b.transpose(table, &[1, 0]).unwrap();
    let sums = running_sums(&mut b, turned);
    let plan = plan(&b.finish([("y", sums)]).unwrap());
    assert_eq!((plan.counts().launches, plan.counts().bytes_to_host), (0, 0));
    assert_eq!((plan.constants.len(), plan.arena_bytes()), (0, 1024));
}

#[test]
fn a_broadcast_is_read_back_before_it_grows() {
    let mut b = Builder::new();
    let x = input(&mut b, "x", &[4]);
    let rows = b.broadcast_to(x, &[1000, 4]).unwrap();
    let sums = running_sums(&mut b, rows);
    assert_eq!(plan(&b.finish([("y", sums)]).unwrap()).counts().bytes_to_host, 16);
}

#[test]
fn the_slots_of_a_host_op_lie_side_by_side() {
    let plan = plan(&scan_between_kernels());
    let op = host_ops(&plan)[0];
    let spans = HostOpSpan::covering(&[op.operands(), op.results()].concat());
    assert_eq!(spans.iter().map(HostOpSpan::bytes).collect::<Vec<_>>(), [2048]);
}

#[test]
fn a_span_is_split_at_a_large_gap_and_between_segments() {
    let slot = |(segment, offset)| Slot {
        id: 0,
        name: "".into(),
        ty: TensorType::new(DType::U8, [10]),
        location: Location::Arena(Address { segment: Segment(segment), offset: Offset(offset) }),
    };
    let spans = HostOpSpan::covering(&[(0, 4096), (1, 4096), (0, 64), (0, 0)].map(slot));
    let ranges: Vec<_> = spans.iter().map(|span| (span.segment.0, span.lo.0, span.hi.0)).collect();
    assert_eq!(ranges, [(0, 0, 74), (0, 4096, 4106), (1, 4096, 4106)]);
}

#[test]
fn a_long_chain_reuses_a_few_buffers() {
    let mut b = Builder::new();
    let mut value = input(&mut b, "x", &[64, 4]);
    for _ in 0..200 {
        let sums = running_sums(&mut b, value);
        value = b.tanh(sums).unwrap();
    }
    let plan = plan(&b.finish([("y", value)]).unwrap());
    assert_eq!(plan.counts().host_ops, 200);
    assert!(plan.arena_bytes() <= 6 * 1024, "{}", plan.arena_bytes());
}

#[test]
fn no_segment_is_larger_than_a_buffer_may_be() {
    let plan = lower(&scan_between_kernels(), &gpu(1500), &loops_on_host()).unwrap();
    assert_eq!(plan.segments, [1024; 3]);
}

#[test]
fn placement_on_the_device_names_the_op_and_the_reason() {
    let options = Options { placement: Placement::Device, ..Options::default() };
    assert_eq!(lower(&scan_between_kernels(), &gpu(MIB), &options).unwrap().counts().host_ops, 0);
    let text = "rlx 1\ninput h: f32[]\nsums = scan(; h; ) length=9 {\n input h: f32[]\n\
                wide: f64[] = convert(h)\n next: f32[] = convert(wide)\n yield next\n}\noutput sums";
    let mut target = gpu(MIB);
    target.dtypes.retain(|&dtype| dtype != DType::F64);
    let error = lower(&text.parse().unwrap(), &target, &options).unwrap_err().to_string();
    let expected = "scan \"sums\" cannot run on gpu: gpu has no f64, in convert \"wide\"";
    assert!(error.starts_with(expected), "{error}");
}

#[test]
fn a_host_op_prints_its_slots_and_its_traffic() {
    assert_eq!(
        plan(&scan_between_kernels()).thunks[1].to_string(),
        "host    scan \"sums\"  %1:f32[64,4]@0x400 -> %3:f32[64,4]@0x800   down 1 KiB, up 1 KiB"
    );
}

#[test]
fn outputs_that_share_a_slot_keep_their_own_names() {
    let mut b = Builder::new();
    let x = input(&mut b, "x", &[4]);
    let (y, one) = (b.exp(x).unwrap(), b.scalar(DType::F32, 1.0));
    let plan = plan(&b.finish([("same", x), ("y", y), ("again", y), ("one", one)]).unwrap());
    let names: Vec<&str> = plan.outputs.iter().map(|slot| &*slot.name).collect();
    assert_eq!(names, ["same", "y", "again", "one"]);
    assert_eq!(plan.outputs[1].location, plan.outputs[2].location);
}

fn verdict(damage: impl FnOnce(&mut Plan)) -> String {
    let mut plan = plan(&scan_between_kernels());
    damage(&mut plan);
    plan.verify().unwrap_err().to_string()
}

#[test]
fn the_verifier_finds_a_read_before_a_write() {
    assert!(verdict(|plan| plan.thunks.swap(0, 1)).contains("is read before it is written"));
}

#[test]
fn the_verifier_finds_a_slot_outside_its_segment() {
    assert!(verdict(|plan| plan.segments[0] -= 4).contains("outside its segment"));
}

#[test]
fn the_verifier_finds_slots_that_overlap_while_alive() {
    let verdict = verdict(|plan| {
        let input = plan.inputs[0].location;
        let Some(Thunk::Launch(last)) = plan.thunks.last_mut() else { panic!("no launch") };
        last.slots.iter_mut().find(|slot| &*slot.name == "y").unwrap().location = input;
    });
    assert!(verdict.contains("x:f32[64,4]@0x0 is overwritten while alive"), "{verdict}");
}

#[test]
fn the_verifier_finds_what_only_a_gpu_can_do_in_a_plan_for_a_cpu() {
    let cpu = Machine::Cpu(rlx_kernel::Costs::DESKTOP.host.cpu);
    assert!(verdict(|plan| plan.target.machine = cpu).contains("a CPU would stage a tensor"));
    let verdict = verdict(|plan| {
        plan.target.machine = cpu;
        (plan.inputs, plan.outputs, plan.constants) = Default::default();
        plan.thunks.retain(|thunk| matches!(thunk, Thunk::HostOp(_)));
    });
    assert!(verdict.contains("a CPU would have a host op"), "{verdict}");
}
