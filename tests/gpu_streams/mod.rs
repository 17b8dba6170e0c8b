//! Steps that exercise each part of a resident kernel, streamed and compared with their scans.
//!
//! `gpus` runs them against the stand-in, and `backends` on a real GPU.

use rlx::{Compiler, DType, Graph, Stream, StreamOptions, Tensor, TensorType};
use rlx_testing::compare;

/// The ring and the tickets both wrap within this many steps.
pub const STEPS: usize = 7;
const DEPTH: usize = 3;
const FIRST_TICKET: u64 = u64::MAX - 2;

/// The body of a scan. Each input is a name and a type.
pub struct Step {
    pub name: &'static str,
    constants: &'static [&'static str],
    state: &'static [&'static str],
    fed: &'static [&'static str],
    body: &'static str,
    /// The next value of each state, and then the results.
    yields: &'static [&'static str],
}

/// As in loopbench.
pub static RNN: Step = Step {
    name: "rnn",
    constants: &["wx: f32[32,64]", "wh: f32[64,64]", "b: f32[1,64]"],
    state: &["h: f32[1,64]"],
    fed: &["x: f32[1,32]"],
    body: "p = dot(x, wx) contract=[1:0]\nq = dot(h, wh) contract=[1:0]\n\
           s = add(p, q)\nt = add(s, b)\nnext = tanh(t)",
    yields: &["next", "next"],
};

/// It is cheap, and a step that is lost or taken twice shows for ever.
pub static SUM: Step = Step {
    name: "sum",
    constants: &[],
    state: &["h: i32[2]"],
    fed: &["x: i32[2]"],
    body: "twice = add(h, h)\nthrice = add(twice, h)\nnext = add(thrice, x)",
    yields: &["next", "next"],
};

/// Launches whose teams differ in size, and do not fill their last round.
pub static LAYERS: Step = Step {
    name: "layers",
    constants: &["w: f32[24,40]", "v: f32[40,24]"],
    state: &["h: f32[3,24]"],
    fed: &["x: f32[3,24]"],
    body: "s = add(h, x)\np = dot(s, w) contract=[1:0]\ne = exp(p)\n\
           total = reduce(e) op=sum axes=[0,1]\nshares = div(e, total)\n\
           q = dot(shares, v) contract=[1:0]\nnext = tanh(q)",
    yields: &["next", "q", "total"],
};

/// States that trade places, and sizes that are no multiple of a word.
static ODD_BYTES: Step = Step {
    name: "odd_bytes",
    constants: &[],
    state: &["a: u8[19]", "b: u8[19]", "late: i16[3]"],
    fed: &["x: u8[19]", "y: i16[3]", "z: f64[]"],
    body: "c = add(a, x)\nd = neg(z)\ne = add(late, y)",
    yields: &["b", "c", "y", "a", "d", "e", "late"],
};

static LARGE_REQUEST: Step = Step {
    name: "large_request",
    constants: &[],
    state: &["h: i32[]"],
    fed: &["x: i32[1001]", "y: i32[]"],
    body: "s = reduce(x) op=sum axes=[0]\nt = mul(h, y)\nnext = add(s, t)",
    yields: &["next", "next"],
};

static LARGE_REPLY: Step = Step {
    name: "large_reply",
    constants: &["w: u8[2001]"],
    state: &["h: u8[2001]"],
    fed: &["x: u8[]"],
    body: "t = mul(w, x)\nnext = add(h, t)",
    yields: &["next", "next", "x"],
};

/// Enough work for several blocks, which read what others have written.
pub static WIDE: Step = Step {
    name: "wide",
    constants: &["w: f32[320,96]"],
    state: &["h: f32[96]"],
    fed: &["x: f32[96]"],
    body: "s = add(h, x)\nt = mul(w, s)\n\
           a = sin(t)\nb = cos(a)\nc = tanh(b)\nd = erf(c)\ne = mul(d, a)\n\
           sums = reduce(e) op=sum axes=[0]\nflipped = reverse(sums) axes=[0]\nnext = tanh(flipped)",
    yields: &["next", "sums"],
};

/// A branch, with a loop in it.
pub static CHOICE: Step = Step {
    name: "choice",
    constants: &["w: f32[16,16]"],
    state: &["h: f32[16]"],
    fed: &["flag: bool[]", "xs: f32[5,16]"],
    body: "next = if(flag, w, h, xs) {\ninput w: f32[16,16]\ninput h: f32[16]\ninput xs: f32[5,16]\n\
           last = scan(w; h; xs) length=5 {\ninput w: f32[16,16]\ninput h: f32[16]\ninput x: f32[16]\n\
           p = dot(h, w) contract=[0:0]\ns = add(p, x)\nn = tanh(s)\nyield n\n}\nyield last\n\
           } else {\ninput w: f32[16,16]\ninput h: f32[16]\ninput xs: f32[5,16]\n\
           n = neg(h)\nyield n\n}",
    yields: &["next", "next"],
};

pub static ALL: [&Step; 8] =
    [&RNN, &SUM, &LAYERS, &ODD_BYTES, &LARGE_REQUEST, &LARGE_REPLY, &WIDE, &CHOICE];

/// A step with inputs for it, and what its scan makes of those.
pub struct Run {
    pub graph: Graph,
    pub options: StreamOptions,
    inputs: Vec<Vec<(&'static str, Tensor)>>,
    results: Vec<Vec<Tensor>>,
    last_state: Vec<Tensor>,
}

impl Run {
    pub fn new(step: &Step, steps: usize) -> Run {
        let declare =
            |ports: &[&str]| String::from_iter(ports.iter().map(|port| format!("input {port}\n")));
        let body = declare(&[step.constants, step.state, step.fed].concat()) + step.body;
        let outputs =
            Vec::from_iter((0..step.yields.len()).map(|position| format!("out{position}")));
        let lengthened = step.fed.iter().map(|port| {
            format!("input {}\n", port.replace('[', &format!("[{steps},")).replace(",]", "]"))
        });
        let groups = [step.constants, step.state, step.fed]
            .map(|ports| Vec::from_iter(ports.iter().map(|port| name_of(port))).join(", "));
        let scan: Graph = format!(
            "rlx 1\n{}{}{outputs} = scan({}) length={steps} {{\n{body}\nyield {}\n}}\noutput {outputs}",
            declare(&[step.constants, step.state].concat()),
            String::from_iter(lengthened),
            groups.join("; "),
            step.yields.join(", "),
            outputs = outputs.join(", "),
        )
        .parse()
        .unwrap();
        let named =
            outputs.iter().zip(step.yields).map(|(name, value)| format!("{name} = {value}"));
        let graph = format!("rlx 1\n{body}\noutput {}", Vec::from_iter(named).join(", "));

        let all = Vec::from_iter(
            scan.input_values().into_iter().map(|value| scan.ty(value)).enumerate().map(sample),
        );
        let mut last_state = rlx_ir::interpret(&scan, &all).unwrap();
        let stacked = last_state.split_off(step.state.len());
        let mut all = all.into_iter();
        let mut take = |ports: &[&'static str]| {
            Vec::from_iter(ports.iter().map(|port| name_of(port)).zip(&mut all))
        };
        let [constants, initial, fed] = [step.constants, step.state, step.fed].map(&mut take);
        let with_names = |ports: Vec<(&str, Tensor)>| {
            ports.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect()
        };
        let state = initial
            .iter()
            .zip(&outputs)
            .map(|((name, _), next)| ((*name).into(), next.as_str().into()));
        Run {
            graph: graph.parse().unwrap(),
            options: StreamOptions {
                state: state.collect(),
                constants: with_names(constants),
                initial: with_names(initial),
                depth: DEPTH,
                first_ticket: FIRST_TICKET,
                ..StreamOptions::default()
            },
            inputs: (0..steps)
                .map(|at| fed.iter().map(|(name, all)| (*name, row(all, at))).collect())
                .collect(),
            results: (0..steps)
                .map(|at| stacked.iter().map(|all| row(all, at)).collect())
                .collect(),
            last_state,
        }
    }

    pub fn open(&self, compiler: &Compiler) -> rlx::Result<Stream> {
        let mut stream = compiler.stream(&self.graph, &self.options)?;
        stream.prepare(&self.inputs(0))?;
        Ok(stream)
    }

    pub fn inputs(&self, step: usize) -> Vec<(&'static str, &Tensor)> {
        self.inputs[step].iter().map(|(name, tensor)| (*name, tensor)).collect()
    }

    #[track_caller]
    pub fn assert_results(&self, step: usize, got: &[Tensor]) {
        compare(got, &self.results[step]).unwrap_or_else(|error| panic!("step {step}: {error}"));
    }

    #[track_caller]
    pub fn step(&self, stream: &mut Stream, step: usize) {
        self.assert_results(step, stream.step(&self.inputs(step)).unwrap());
    }

    /// Takes every step, by turns alone and in batches that fill the ring, with a read of the state between.
    pub fn check(&self, stream: &mut Stream) {
        let steps = Vec::from_iter(0..self.inputs.len());
        for (turn, steps) in steps.chunks(1 + DEPTH).enumerate() {
            self.step(stream, steps[0]);
            let batch = Vec::from_iter(steps[1..].iter().map(|&step| self.inputs(step)));
            let tickets = stream.submit_batch(&batch).unwrap();
            if turn == 1 {
                let state = stream.state().unwrap();
                stream.restore(&state).unwrap();
            }
            for (&step, ticket) in steps[1..].iter().zip(tickets).rev() {
                self.assert_results(step, stream.wait(ticket).unwrap());
            }
        }
        let state = stream.state().unwrap();
        let state = self.options.state.iter().map(|(name, _)| state.get(name).unwrap().clone());
        compare(&Vec::from_iter(state), &self.last_state).unwrap();
    }
}

/// Streams a step in a resident kernel, or through a queue.
pub fn check(compiler: &Compiler, run: &mut Run, resident: bool) {
    run.options.resident = resident;
    let mut stream = run.open(compiler).unwrap();
    assert_eq!(stream.is_resident(), resident);
    run.check(&mut stream);
    stream.close().unwrap();
}

fn name_of(port: &str) -> &str {
    port.split_once(':').unwrap().0
}

/// Floats are small enough that the steps forget an error of rounding.
fn sample((position, ty): (usize, &TensorType)) -> Tensor {
    let element = |index: usize| {
        let number = ((index + position) * (index + 3) / 3 + index) % 23;
        match ty.dtype {
            DType::Bool => f64::from(!index.is_multiple_of(3)),
            dtype if dtype.is_float() => (number as f64 - 11.0) / 128.0,
            _ => number as f64,
        }
    };
    let elements = Vec::from_iter((0..ty.elements()).map(element));
    Tensor::from_f64(ty.dtype, ty.shape.clone(), &elements).unwrap()
}

fn row(all: &Tensor, position: usize) -> Tensor {
    let mut row = Tensor::zeros(TensorType::new(all.ty().dtype, &all.shape()[1..])).unwrap();
    let bytes = row.bytes().len();
    row.bytes_mut().copy_from_slice(&all.bytes()[position * bytes..][..bytes]);
    row
}
