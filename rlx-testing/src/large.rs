//! Graphs of any size, in the shapes that tempt a compiler to quadratic time or deep recursion.

/// A family of graphs that take `x: f32[8,8]`, and give a scalar first.
#[derive(Clone, Copy, Debug)]
pub struct LargeGraph {
    /// What its shape is called.
    pub name: &'static str,
    /// The inputs and nodes that one repeat adds.
    nodes_per_repeat: usize,
    /// For so many repeats, the statements that lead from `v0` to `last`.
    statements: fn(usize) -> String,
}

/// Every family.
pub const LARGE_GRAPHS: [LargeGraph; 13] = [
    family("chain", 3, |count| sequence(count, ELEMENTWISE)),
    family("fan", 3, fan),
    family("outputs", 1, outputs),
    family("residual", 3, |count| sequence(count, RESIDUAL)),
    family("views", 4, |count| sequence(count, VIEWS)),
    family("tapped views", 2, tapped_views),
    family("unrolled loop", 3, unrolled_loop),
    family("host ops", 4, |count| sequence(count, HOST_OPS)),
    family("branches", 7, |count| sequence(count, BRANCH)),
    family("small scans", 6, |count| sequence(count, SMALL_SCAN)),
    family("loop body", 3, |count| loop_body(count, ELEMENTWISE)),
    family("loop of products", 3, |count| loop_body(count, RESIDUAL)),
    family("carries", 2, carries),
];

const ELEMENTWISE: &str = "a$ = tanh(v<)\n b$ = mul(a$, x)\n v$ = add(b$, x)";

const RESIDUAL: &str = "a$ = dot(v<, x) contract=[1:0]\n b$ = tanh(a$)\n v$ = sub(v<, b$)";

const VIEWS: &str = "a$ = transpose(v<) permutation=[1,0]\n b$: f32[4,16] = reshape(a$)
    c$ = reverse(b$) axes=[1]\n v$: f32[8,8] = reshape(c$)";

/// WebGPU has no f64.
const HOST_OPS: &str = "a$: f64[8,8] = convert(v<)\n b$ = cos(a$)\n c$: f32[8,8] = convert(b$)
    v$ = dot(c$, x) contract=[1:0]";

const BRANCH: &str = "a$ = reduce(v<) op=sum axes=[0,1]\n b$ = lt(a$, one)
    v$ = if(b$, v<) {
        input v: f32[8,8]\n w = cos(v)\n yield w
    } else {
        input v: f32[8,8]\n w = dot(v, v) contract=[1:0]\n t = tanh(w)\n yield t
    }";

const SMALL_SCAN: &str = "h$, v$ = scan(; row; v<) length=8 {
        input h: f32[8]\n input v: f32[8]\n a = mul(h, v)\n b = add(a, v)\n c = cos(b)\n yield c, c
    }";

const fn family(
    name: &'static str,
    nodes_per_repeat: usize,
    statements: fn(usize) -> String,
) -> LargeGraph {
    LargeGraph { name, nodes_per_repeat, statements }
}

impl LargeGraph {
    /// The text of the graph with about this many nodes.
    pub fn text(&self, nodes: usize) -> String {
        format!(
            "rlx 1\n input x: f32[8,8]\n one: f32[] = constant(1)
            v0 = neg(x)\n row = reduce(x) op=max axes=[0]\n {}
            loss = reduce(last) op=max axes=[0,1]\n output loss",
            (self.statements)(nodes / self.nodes_per_repeat)
        )
    }
}

/// `template` for each number from 1, which `$` stands for. `<` is the number before.
fn repeated(count: usize, template: &str, separator: &str) -> String {
    let fill = |n: usize| template.replace('$', &n.to_string()).replace('<', &(n - 1).to_string());
    (1..=count).map(fill).collect::<Vec<_>>().join(separator)
}

fn sequence(count: usize, template: &str) -> String {
    format!("{}\n last = neg(v{count})", repeated(count, template, "\n"))
}

fn outputs(count: usize) -> String {
    let (steps, outputs) = (repeated(count, "v$ = cos(v<)", "\n"), repeated(count, "v$", ", "));
    format!(
        "{steps}\n total = reduce(v{count}) op=sum axes=[0,1]\n output total, {outputs}\n last = neg(x)"
    )
}

fn fan(count: usize) -> String {
    let blades =
        repeated(count, "c$: f32[] = constant(0.$1)\n a$ = mul(x, c$)\n b$ = sin(a$)", "\n");
    format!("{blades}\n last = concat({}) axis=0", repeated(count, "b$", ", "))
}

fn tapped_views(count: usize) -> String {
    let steps = repeated(count, "t$ = transpose(t<) permutation=[1,0]\n v$ = max(t$, v<)", "\n");
    format!("t0 = sin(x)\n {steps}\n last = neg(v{count})")
}

fn unrolled_loop(count: usize) -> String {
    let step = "a$ = slice(rows) ranges=[<:$,0:8]\n b$ = add(a$, h<)\n h$ = cos(b$)";
    format!(
        "wide: f32[{count},8] = broadcast(row) axes=[1]\n rows = tanh(wide)
        h0 = slice(x) ranges=[0:1,0:8]\n {}\n last = concat({}) axis=0",
        repeated(count, step, "\n"),
        repeated(count, "h$", ", ")
    )
}

fn loop_body(count: usize, template: &str) -> String {
    format!(
        "last = scan(x; v0;) length=2 {{
            input x: f32[8,8]\n input v0: f32[8,8]\n {}\n yield last
        }}",
        sequence(count, template)
    )
}

/// A shift register, so that what one carry needs is known only from the next.
fn carries(count: usize) -> String {
    format!(
        "r0, {}, last = scan(; row, {}; x) length=8 {{
            input c0: f32[8]\n {}\n input x: f32[8]\n {}\n yield x, {}, c{count}
        }}",
        repeated(count, "r$", ", "),
        repeated(count, "row", ", "),
        repeated(count, "input c$: f32[8]", "\n"),
        repeated(count, "n$ = max(c<, x)", "\n"),
        repeated(count, "n$", ", ")
    )
}
