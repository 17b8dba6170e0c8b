//! What users see of custom ops beyond their results: plans, derivatives, the text form and errors.

mod custom_ops;

use std::num::NonZeroUsize;

use custom_ops::ops::{like_first, registry};
use custom_ops::{SCAN, case, cases, graph};
use rlx::custom::kernel::{Access, Binary, Control, Index, Scalar};
use rlx::custom::{AttributeKind, CustomOp, Failure, Item, Items};
use rlx::{DType, Graph, Model, Options, Registry, Target, Tensor, TensorType, interpret};
use rlx_kernel::{GpuTarget, LoopForm, Machine, Tuning};
use rlx_testing::compare;

const ONE_OP: &str = "rlx 1\ninput x: f32[SIZE]\ny = custom OP(x)\noutput y";

#[track_caller]
fn assert_refused<T, E: ToString>(outcome: Result<T, E>, expected: &str) {
    let message = outcome.err().expect("it is refused").to_string();
    assert!(message.contains(expected), "expected {expected:?} in {message:?}");
}

/// A GPU runs every custom op that it can, however small.
fn unweighed() -> Options {
    Options { placement: rlx::Placement::Host, ..Options::default() }
}

fn gpu() -> Target {
    let dtypes = DType::ALL.into_iter().filter(|dtype| dtype.size() < 8).collect();
    Target {
        name: "gpu".into(),
        dtypes,
        largest_buffer: 1 << 30,
        machine: Machine::Gpu(GpuTarget::PORTABLE),
    }
}

fn cpu_plan(name: &str, loop_form: Option<LoopForm>) -> String {
    let tuning = Tuning { loop_form, ..Tuning::default() };
    let options = Options { tuning, threads: NonZeroUsize::new(2), ..Options::default() };
    rlx::plan(&named(name), &options).unwrap().to_string()
}

/// The kind of each thunk, such as `kernel` or `host`.
fn gpu_thunks(graph: &Graph) -> Vec<String> {
    let lines = rlx::plan_for(graph, &gpu(), &unweighed()).unwrap().thunk_lines();
    lines.iter().map(|line| line.split_whitespace().nth(1).unwrap().to_owned()).collect()
}

fn named(name: &str) -> Graph {
    cases().into_iter().find(|case| case.name == format!("custom_{name}")).unwrap().graph
}

/// A graph of one op named `mine`.
fn using(op: CustomOp) -> rlx::ir::Result<Graph> {
    let mut registry = Registry::new();
    registry.register(op)?;
    registry.parse(&ONE_OP.replace("OP", "mine").replace("SIZE", "4"))
}

fn using_kernel(kernel: fn(&mut Item) -> Result<Option<Items>, Failure>) -> Graph {
    let mut registry = Registry::new();
    registry.register_with_kernel(CustomOp::new("mine", like_first), kernel).unwrap();
    graph(&registry, ONE_OP, "mine", 4)
}

/// Each item writes a zero, `stride` elements after that of the one before.
fn fill(k: &mut Item, stride: i64, items: usize) -> Result<Option<Items>, Failure> {
    let (item, zero) = (k.index(), k.float(Scalar::F32, 0.0));
    k.set(k.result(0), Index::constant(0).plus(&item.into(), stride), zero);
    Ok(Some(Items::new(items)))
}

fn zeros() -> CustomOp {
    CustomOp::new("mine", like_first).function(|_| Ok(()))
}

fn floats(elements: &[f32]) -> [Tensor; 1] {
    [Tensor::new([elements.len()], elements).unwrap()]
}

#[test]
fn a_function_is_a_host_op_and_later_ops_go_back_to_the_device() {
    assert_eq!(gpu_thunks(&named("function_plain_67")), ["kernel", "host", "kernel"]);
    let plan = rlx::plan_for(&named("function_plain_67"), &gpu(), &unweighed()).unwrap();
    assert!(plan.to_string().contains("host    custom function "), "{plan}");
    assert!(cpu_plan("function_plain_67", None).contains("call    custom function "));
}

#[test]
fn a_kernel_runs_on_a_gpu_unless_it_declines_or_needs_what_that_lacks() {
    for name in ["kernel_plain_67", "choosy_50", "ragged", "collatz_i32[37]", "mirror_f32[75,6]"] {
        assert!(gpu_thunks(&named(name)).iter().all(|kind| kind == "kernel"), "{name}");
    }
    for name in ["choosy_5", "words_u8[21,9]"] {
        assert!(gpu_thunks(&named(name)).contains(&"host".into()), "{name}");
    }
    let options = Options { placement: rlx::Placement::Device, ..Options::default() };
    let refused = rlx::plan_for(&named("words_u8[21,9]"), &gpu(), &options);
    assert_refused(refused, "the kernel of custom op \"words\" uses u64, which gpu lacks");
}

#[test]
fn a_loop_that_a_gpu_thread_may_not_finish_runs_on_the_host() {
    let graph = using_kernel(|k| {
        let (item, index) = (k.index(), k.index_type());
        let x = k.get(k.operand(0), item);
        let (start, end) = (k.int(index, 0), k.convert(x, index));
        let y = k.for_loop(start, end, &[x], |k, _, y| vec![k.binary(Binary::Add, y[0], x)]);
        k.set(k.result(0), item, y[0]);
        Ok(Some(Items::new(4)))
    });
    assert_eq!(gpu_thunks(&graph), ["host"]);
}

#[test]
fn items_share_vectors_if_they_keep_in_step_and_threads_if_they_cost_enough() {
    assert!(cpu_plan("ragged", None).contains("items at a time"));
    assert!(!cpu_plan("collatz_i32[37]", None).contains("items at a time"));
    assert!(cpu_plan("both_131", None).contains("pieces"));
    assert!(!cpu_plan("kernel_plain_67", None).contains("pieces"));
}

#[test]
fn a_loop_is_one_kernel_unless_it_calls_a_function() {
    let plan = cpu_plan("kernel_scan_130", Some(LoopForm::Serial));
    assert!(plan.contains("one kernel") && !plan.contains("repeat"), "{plan}");
    let plan = cpu_plan("function_scan_130", Some(LoopForm::Serial));
    assert!(plan.contains("body| call    custom function"), "{plan}");
}

#[test]
fn a_kernel_alone_defines_its_op() {
    let inputs = [Tensor::new([4], &[1, 6, 7, 27]).unwrap()];
    let graph = graph(&registry(), &ONE_OP.replace("f32", "i32"), "collatz", 4);
    assert_eq!(interpret(&graph, &inputs).unwrap()[0].to_i64(), [0, 8, 16, 111]);
}

#[test]
fn derivatives_through_a_scan_are_those_of_the_same_function_in_primitives() {
    let registry = registry();
    let mut primitives = SCAN.replace(
        "a = custom OP(h) beta=0.5",
        "half: f32[] = constant(0.5)\nz = mul(h, half)\nga = logistic(z)\na = mul(h, ga)",
    );
    for (y, x) in [("b", "x"), ("c", "w"), ("y", "e")] {
        let spelled = format!("g{y} = logistic({x})\n{y} = mul({x}, g{y})");
        primitives = primitives.replace(&format!("{y} = custom OP({x})"), &spelled);
    }
    for derive in [rlx::vjp, rlx::jvp] {
        let [custom, plain] = [SCAN, &primitives].map(|text| {
            let derived = derive(&graph(&registry, text, "both", 5), &["w", "h", "g", "xs"]);
            case("derivative", derived.unwrap()).expected()
        });
        compare(&custom, &plain).unwrap();
    }
}

#[test]
fn a_gradient_that_needs_no_result_of_a_long_scan_meets_a_budget() {
    let text = "rlx 1
        input h: f32[SIZE]
        input w: f32[SIZE]
        last = scan(w; h;) length=1000 {
          input w: f32[SIZE]
          input h: f32[SIZE]
          a = custom OP(h) beta=0.5
          b = add(a, w)
          next = tanh(b)
          yield next
        }
        loss = reduce(last) op=sum axes=[0]
        output loss";
    // A quarter of what the carries of every step take.
    let options = Options { memory_budget: Some(16_000), ..Options::default() };
    for op in ["function", "kernel"] {
        let case = case(op, rlx::grad(&graph(&registry(), text, op, 16), &["w"]).unwrap());
        let outputs = rlx::compile(&case.graph, &options).unwrap().run(&case.inputs).unwrap();
        compare(&outputs, &case.expected()).unwrap();
    }
}

#[test]
fn attributes_of_every_type_survive_the_text_form() {
    let mut registry = Registry::new();
    let op = CustomOp::new("an \"odd\" name", like_first)
        .function(|_| Ok(()))
        .attribute("count", AttributeKind::Int)
        .attribute_or("scale", f64::NAN)
        .attribute_or("mode", "a # b\n")
        .attribute_or("axes", vec![-1, 2])
        .attribute_or("weights", vec![1e-300, -0.0, f64::INFINITY])
        .attribute_or("none", Vec::<f64>::new());
    registry.register(op).unwrap();
    let text = "rlx 1\ninput x: f32[2]\ny = custom \"an \\\"odd\\\" name\"(x) count=-3\noutput y";
    let graph = registry.parse(text).unwrap();
    assert!(
        graph.to_string().contains("count=-3 scale=nan mode=\"a # b\\n\" axes=[-1,2]"),
        "{graph}"
    );
    assert!(registry.parse(&graph.to_string()).unwrap() == graph);

    assert_refused(registry.parse(&text.replace("-3", "0.5")), "expected an integer, found `0.5`");
    assert_refused(registry.parse(&text.replace("count", "size")), "it has no attribute \"size\"");
    assert_refused(
        registry.parse(&text.replace("count=-3", "")),
        "expected an integer, found nothing",
    );
}

#[test]
fn a_model_file_finds_its_ops_in_the_options() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.rlx");
    std::fs::write(&path, ONE_OP.replace("OP", "root").replace("SIZE", "2")).unwrap();
    let model = Model::load_with(&path, &Options { registry: registry(), ..Options::default() });
    let outputs = model.unwrap().run(&[("x", &floats(&[4.0, 9.0])[0])]).unwrap();
    assert_eq!(outputs[0].1.to_f64(), [2.0, 3.0]);
    assert_refused(Model::load(&path), "custom op \"root\": it is not registered");
}

#[test]
fn bad_registrations_and_uses_are_refused() {
    let mut registry = registry();
    registry.register(zeros()).unwrap();
    assert_refused(registry.register(zeros()), "custom op \"mine\": it is registered twice");
    assert_refused(registry.register(CustomOp::new("bare", like_first)), "found neither");
    assert_refused(using(zeros().attribute_or("a b", 1)), "expected an identifier");
    assert_refused(using(zeros().attribute_or("a", 1).attribute_or("a", 2)), "declared twice");
    assert_refused(registry.op("other", &[]), "custom op \"other\": it is not registered");
    assert_refused(
        registry.op("both", &[("beta", 1.into())]),
        "expected a float, found an integer",
    );
}

#[test]
fn a_bad_shape_rule_is_an_error_that_names_the_op() {
    let with_rule = |rule: fn() -> Result<Vec<TensorType>, Failure>| {
        using(CustomOp::new("mine", move |_, _| rule()).function(|_| Ok(())))
    };
    assert_refused(with_rule(|| Err("no".into())), "custom op \"mine\": its shape rule failed: no");
    assert_refused(with_rule(|| panic!("oh")), "custom op \"mine\": its shape rule panicked: oh");
    assert_refused(with_rule(|| Ok(Vec::new())), "expected a result, found none");
    assert_refused(with_rule(|| Ok(vec![TensorType::new(DType::F32, [usize::MAX])])), "too large");
}

#[test]
fn a_function_that_misuses_its_call_is_an_error_that_names_the_op() {
    let run = |function: fn(&mut rlx::custom::Call) -> Result<(), Failure>| {
        let graph = using(zeros().function(function)).unwrap();
        let options = Options { threads: NonZeroUsize::new(2), ..Options::default() };
        rlx::compile(&graph, &options).unwrap().run(&floats(&[0.0; 4]))
    };
    let mistyped = run(|call| Ok(call.result::<i32>(0).map(drop)?));
    assert_refused(
        mistyped,
        "\"mine\": its function failed: result 0 is f32[4], and is taken as i32",
    );
    assert_refused(run(|call| Ok(call.operand::<f32>(1).map(drop)?)), "there is no operand 1");
    assert_refused(
        run(|call| Ok(call.result::<f32>(0).and(call.result::<f32>(0)).map(drop)?)),
        "taken twice",
    );
    let on_threads = run(|call| {
        call.in_parallel(0..8, |part| assert!(part != 5, "part five"));
        Ok(())
    });
    assert_refused(on_threads, "\"mine\": its function panicked: part five");
}

#[test]
fn a_bad_kernel_is_an_error_that_names_the_op() {
    let refused = |kernel, expected: &str| {
        let (graph, expected) =
            (using_kernel(kernel), format!("custom op \"mine\": its kernel {expected}"));
        assert_refused(rlx::plan(&graph, &Options::default()), &expected);
        assert_refused(interpret(&graph, &floats(&[0.0; 4])), &expected);
    };
    refused(|_| Err("no".into()), "failed: no");
    refused(|k| Ok(k.operand(3)).map(|_| None), "panicked: there is no operand 3");
    refused(|_| Ok(None), "declines the CPU, and it has no function");
    refused(
        |_| Ok(Some(Items::new(4))),
        "failed: result 0 is f32[4], and the items write at most 0",
    );
    refused(|k| fill(k, 1, 3), "failed: result 0 is f32[4], and the items write at most 3");
    refused(|k| Ok(k.param()).map(|_| Some(Items::new(4))), "failed: an item has no team");
    let mistyped = |k: &mut Item| {
        let one = k.int(Scalar::I32, 1);
        k.set(k.result(0), Index::constant(0), one);
        Ok(Some(Items::new(4)))
    };
    refused(mistyped, "failed: malformed kernel");
    let on_gpu = rlx::plan_for(&using_kernel(mistyped), &gpu(), &unweighed());
    assert_refused(on_gpu, "custom op \"mine\": its kernel failed: malformed kernel");
}

#[test]
fn the_interpreter_reports_an_access_that_a_device_would_drop() {
    let graph = using_kernel(|k| fill(k, 1, 5));
    assert_refused(interpret(&graph, &floats(&[0.0; 4])), "\"mine\": its kernel failed: element 4");
}

#[test]
fn the_interpreter_reports_an_element_that_a_device_would_leave_stale() {
    let run = |kernel| interpret(&using_kernel(kernel), &floats(&[1.0; 4]));
    assert_refused(run(|k| fill(k, 0, 4)), "element 1 of result 0 is not written");
    let accumulate = |k: &mut Item| {
        let item = k.index();
        let (x, before) = (k.get(k.operand(0), item), k.get(k.result(0), item));
        let sum = k.binary(Binary::Add, before, x);
        k.set(k.result(0), item, sum);
        Ok(Some(Items::new(4)))
    };
    assert_refused(run(accumulate), "element 0 of result 0 is not written, or depends on a result");
}

#[test]
fn a_rule_that_gives_no_gradient_gives_a_tangent_of_zero() {
    let mut registry = Registry::new();
    registry.register(zeros().gradient(|_, _| Ok(vec![None]))).unwrap();
    let text = "rlx 1\ninput x: f32[2]\na = custom mine(x)\nb = exp(a)\ny = add(b, x)\noutput y";
    let graph = rlx::jvp(&registry.parse(text).unwrap(), &["x"]).unwrap();
    let outputs = interpret(&graph, &[floats(&[1.0, 2.0]), floats(&[3.0, 4.0])].concat()).unwrap();
    assert_eq!(outputs, [floats(&[2.0, 3.0]), floats(&[3.0, 4.0])].concat());
}

#[test]
fn a_bad_or_missing_gradient_rule_is_an_error_that_names_the_op() {
    let vjp = |op| rlx::vjp(&using(op).unwrap(), &["x"]);
    assert_refused(vjp(zeros()), "custom op \"mine\": it has no gradient rule");
    assert_refused(vjp(zeros().gradient(|_, _| panic!("oh"))), "its gradient rule panicked: oh");
    assert_refused(vjp(zeros().gradient(|_, _| Ok(Vec::new()))), "1 in all, found 0");
    let scalar = zeros().gradient(|b, _| Ok(vec![Some(b.scalar(DType::F32, 1.0))]));
    assert_refused(vjp(scalar), "expected f32[4] for operand 0, found f32[]");

    let root = registry().op("root", &[]).unwrap();
    let opaque =
        zeros().gradient(move |b, at| Ok(vec![Some(b.apply(root.clone(), at.cotangents)?)]));
    let graph = using(opaque).unwrap();
    assert!(rlx::vjp(&graph, &["x"]).is_ok());
    assert_refused(rlx::jvp(&graph, &["x"]), "\"mine\": forward mode has to differentiate");
}

#[test]
fn an_op_never_runs_where_the_graph_skips_it() {
    let text = "rlx 1
        input x: f32[2]
        input go: bool[]
        chosen = if(go, x) {
          input x: f32[2]
          c: f32[2] = constant(-1, -2)
          y = custom root(c)
          yield y
        } else {
          input x: f32[2]
          yield x
        }
        looped = while(x, go; x) {
          input x: f32[2]
          input go: bool[]
          input h: f32[2]
          yield go
        } do {
          input x: f32[2]
          input go: bool[]
          input h: f32[2]
          y = custom root(x)
          next = add(h, y)
          yield next
        }
        output chosen, looped";
    let program = rlx::compile(&registry().parse(text).unwrap(), &Options::default()).unwrap();
    let [x] = floats(&[-1.0, -4.0]);
    assert_eq!(program.run(&[x.clone(), Tensor::scalar(false)]).unwrap(), [x.clone(), x.clone()]);
    assert_refused(program.run(&[x, Tensor::scalar(true)]), "-1 is negative");
}

#[test]
fn words_may_overlap_and_none_is_stored_past_the_end() {
    let kernel = |k: &mut Item| {
        let (item, from, to) = (k.index(), k.operand(0), k.result(0));
        let word = k.load_word(Access::new(from, item.into()), Scalar::U64);
        let place = Index::default().plus(&item.into(), 8);
        k.store_word(Access::new(to, place), word);
        k.store_word(Access::new(to, Index::constant(65).plus(&item.into(), 1)), word);
        Ok(Some(Items::new(9)))
    };
    let mut registry = rlx::Registry::new();
    registry.register_with_kernel(CustomOp::new("windows", like_first), kernel).unwrap();
    let graph = registry.parse("rlx 1\ninput x: u8[72]\ny = custom windows(x)\noutput y").unwrap();
    let bytes = Vec::from_iter(0..72u8);
    let expected = Vec::from_iter(bytes.windows(8).take(9).flatten().copied());
    let inputs = [rlx::Tensor::new([72], &bytes).unwrap()];
    for emitter in rlx::Emitter::available() {
        let options = rlx::Options { emitter: Some(emitter), ..rlx::Options::default() };
        let outputs = rlx::compile(&graph, &options).unwrap().run(&inputs).unwrap();
        assert_eq!(outputs[0].bytes(), expected);
    }
}
