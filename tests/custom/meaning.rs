//! A custom op keeps its meaning in derivatives, in branches and in files.

use rlx::custom::kernel::{Access, Index, Scalar};
use rlx::custom::{AttributeKind, CustomOp, Item, Items};
use rlx::{Model, Options, Registry, Tensor, interpret};
use rlx_testing::compare;

use crate::custom_ops::ops::{like_first, registry};
use crate::custom_ops::{SCAN, case, graph};
use crate::{ONE_OP, assert_refused, floats, zeros};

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
fn a_rule_that_gives_no_gradient_gives_a_tangent_of_zero() {
    let mut registry = Registry::new();
    registry.register(zeros().gradient(|_, _| Ok(vec![None]))).unwrap();
    let text = "rlx 1\ninput x: f32[2]\na = custom mine(x)\nb = exp(a)\ny = add(b, x)\noutput y";
    let graph = rlx::jvp(&registry.parse(text).unwrap(), &["x"]).unwrap();
    let outputs = interpret(&graph, &[floats(&[1.0, 2.0]), floats(&[3.0, 4.0])].concat()).unwrap();
    assert_eq!(outputs, [floats(&[2.0, 3.0]), floats(&[3.0, 4.0])].concat());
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
    let mut registry = Registry::new();
    registry.register_with_kernel(CustomOp::new("windows", like_first), kernel).unwrap();
    let graph = registry.parse("rlx 1\ninput x: u8[72]\ny = custom windows(x)\noutput y").unwrap();
    let bytes = Vec::from_iter(0..72u8);
    let expected = Vec::from_iter(bytes.windows(8).take(9).flatten().copied());
    let inputs = [Tensor::new([72], &bytes).unwrap()];
    for emitter in rlx::Emitter::available() {
        let options = Options { emitter: Some(emitter), ..Options::default() };
        let outputs = rlx::compile(&graph, &options).unwrap().run(&inputs).unwrap();
        assert_eq!(outputs[0].bytes(), expected);
    }
}
