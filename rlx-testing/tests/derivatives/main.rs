//! Both modes of differentiation against finite differences, and `vmap` against a loop.

mod batches;
mod conventions;
mod differences;
mod loops;
mod primitives;
mod smooth;

use rlx_ir::Graph;

/// Reads statements of the text form, which may also be parted by `;;`.
fn parse(text: &str) -> Graph {
    let text = format!("rlx 1\n{}", text.replace(";;", "\n"));
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}
