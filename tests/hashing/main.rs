//! The hash ops on every emitter and on WebGPU, and in the files that name them.

mod cases;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use rlx::{Compiler, DType, Device, Emitter, Options, Registry, Tensor, TensorType};
use rlx_hash::{Algorithm, Function};
use rlx_testing::driver::{self, Trial};

fn main() -> ExitCode {
    let options = Options { threads: NonZeroUsize::new(2), ..Options::default() };
    let wgpu = Options { device: Device::Wgpu, placement: rlx::Placement::Host, ..options.clone() };
    let mut settings = vec![("wgpu".to_owned(), wgpu.clone())];
    for emitter in Emitter::available() {
        settings
            .push((emitter.name().into(), Options { emitter: Some(emitter), ..options.clone() }));
    }
    let mut trials = Vec::new();
    for (setting, options) in settings {
        for (name, case) in cases::CASES {
            let options = options.clone();
            let open = move || Compiler::new(&options);
            trials.push(driver::trial(format!("{setting}::{name}"), open, move |open| case(&open)));
        }
    }
    let name = "wgpu::a_long_message_goes_to_the_host_if_it_is_alone_or_would_outlast_a_thread";
    trials.push(driver::trial(name, move || Compiler::new(&wgpu), long_messages));
    trials.push(Trial::test("wrong_operands_and_lengths_are_refused", || {
        refusals();
        Ok(())
    }));
    driver::run(trials)
}

/// The first takes as many iterations as a thread may, and is right only if none is cut short.
fn long_messages(compiler: Compiler) {
    let function = Function::from(Algorithm::Sha3_512);
    for (count, blocks, host_ops) in [(2, (1 << 14) / 13 - 1, 0), (2, 1 << 14, 1), (1, 300, 1)] {
        let ty = TensorType::new(DType::U8, [count, 72 * blocks]);
        let messages = Tensor::zeros(ty.clone()).unwrap();
        let expected = function.digest(&messages.bytes()[..72 * blocks]).repeat(count);
        let graph = cases::graph_of(&[ty], |b, x| function.hash(b, x[0]).unwrap());
        let program = compiler.compile(&graph).unwrap();
        assert_eq!(program.plan().counts().host_ops, host_ops);
        assert_eq!(program.run(&[messages]).unwrap()[0].bytes(), expected);
    }
}

fn refusals() {
    let mut registry = Registry::new();
    rlx_hash::register(&mut registry).unwrap();
    let inputs = "rlx 1\ninput x: u8[4]\ninput none: u32[0]\ninput f: f32[2]\ninput one: u8[]";
    for (node, problem) in [
        ("Shake256(f)", "found (f32[2])"),
        ("Shake256(one)", "found (u8[])"),
        ("Shake256(x, none)", "found (u8[4], u32[0])"),
        ("Shake256(x, f)", "found (u8[4], f32[2])"),
        ("Shake256(x) length=-1", "expected 0 or more, found -1"),
        ("Sha3_256(x) length=16", "sha3-256 gives 32 bytes, not 16"),
    ] {
        let error = registry.parse(&format!("{inputs}\ny = custom rlx.{node}\noutput y"));
        let error = error.unwrap_err().to_string();
        assert!(error.contains(problem) && error.contains("\"rlx.Sha"), "{error}");
    }
}
