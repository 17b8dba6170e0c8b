//! Moves work that is the same at every step out of a loop.
//!
//!     scan(w; h; x) { h * exp(w) + x }   =>   e = exp(w); scan(e; h; x) { h * e + x }
//!
//! Views and single numbers go the other way: they cost nothing, and say more from the inside.

use rlx_ir::{Builder, Graph, Node, Op, Result, Value};

use crate::rewrite::{Copier, Site, ValueSet, downstream, may_diverge, splat};

pub(crate) fn hoist_invariants(site: &Site<'_>, out: &mut Builder) -> Result<Option<Vec<Value>>> {
    let name = out.name();
    match site.op {
        Op::Scan(scan) => {
            let inputs = scan.inputs(site.operands);
            let body = Hoisted::new(&scan.body, &inputs.constants, out)?;
            out.set_name(name);
            let step = |out: &mut Builder, carries: &[Value], xs: &[Value]| {
                Ok(scan.outputs(&body.finish(&[carries, xs].concat(), out)?))
            };
            let (carries, xs) = (&inputs.carries, &inputs.per_step);
            Ok(Some(out.scan_with(scan.length, scan.direction, carries, xs, step)?.flatten()))
        }
        Op::While(repeat) => {
            let inputs = repeat.inputs(site.operands);
            let condition = Hoisted::new(&repeat.condition, &inputs.constants, out)?;
            let body = Hoisted::new(&repeat.body, &inputs.constants, out)?;
            out.set_name(name);
            let test =
                |out: &mut Builder, carries: &[Value]| Ok(condition.finish(carries, out)?[0]);
            out.while_loop(&inputs.carries, test, |out, carries| body.finish(carries, out))
                .map(Some)
        }
        _ => Ok(None),
    }
}

/// A loop's graph, whose invariant part has been built outside the loop.
struct Hoisted<'g> {
    graph: &'g Graph,
    constants: usize,
    varying: ValueSet,
    copy: Copier<'g>,
}

impl<'g> Hoisted<'g> {
    fn new(graph: &'g Graph, constants: &[Value], out: &mut Builder) -> Result<Self> {
        let risky = graph.nodes().iter().filter(|node| may_diverge(&node.op));
        let seeds = graph.input_values().into_iter().skip(constants.len());
        let varying = downstream(graph, seeds.chain(risky.flat_map(|node| node.results.clone())));
        let mut copy = Copier::new(graph, constants);
        copy.nodes(out, |node| !varying.has(node))?;
        Ok(Hoisted { graph, constants: constants.len(), varying, copy })
    }

    /// Builds the rest, inside the loop, from the inputs that follow the constants.
    fn finish(mut self, changing: &[Value], out: &mut Builder) -> Result<Vec<Value>> {
        let inputs = self.graph.input_values();
        let (constants, rest) = inputs.split_at(self.constants);
        for &constant in constants {
            if let Some(number) = splat(out, self.copy.get(constant)) {
                let number = out.constant(number);
                self.copy
                    .bind(&[constant], &[out.broadcast(number, self.graph.shape(constant), &[])?]);
            }
        }
        self.copy.bind(rest, changing);
        self.copy.nodes(out, |node| self.varying.has(node) || is_free(node))?;
        Ok(self.copy.all(&self.graph.output_values()))
    }
}

fn is_free(node: &Node) -> bool {
    node.op.is_view() || matches!(&node.op, Op::Constant(tensor) if tensor.ty().elements() == 1)
}
