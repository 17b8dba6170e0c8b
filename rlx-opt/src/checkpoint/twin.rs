//! Recognises the scan that a sweep goes back over, and the values that the two have in common.

use rlx_ir::{BinaryOp, Graph, Op, Scan, ScanBackward, Value};
use rustc_hash::FxHashMap;

use super::record::stored_anyway;
use crate::rewrite::first_positions;

/// A scan with the same carries as a sweep's forward scan, at every step.
pub(super) struct Twin {
    pub scan: Scan,
    pub operands: Vec<Value>,
    /// For each of the scan's operands, its position among the sweep's, if the sweep has it.
    pub sources: Vec<Option<usize>>,
    /// The values of the scan's body that the graph stores even without the sweep.
    pub stored_anyway: Vec<Value>,
    /// For each value of the step back, the value of the scan's body that equals it.
    same: Vec<Option<Value>>,
}

impl Twin {
    pub fn of(
        sweep: &ScanBackward,
        sweep_operands: &[Value],
        scan: &Scan,
        operands: &[Value],
    ) -> Option<Twin> {
        let (ours, theirs, forward) =
            (sweep.inputs(sweep_operands), scan.inputs(operands), &sweep.forward);
        if (forward.length, forward.direction, &ours.carries)
            != (scan.length, scan.direction, &theirs.carries)
        {
            return None;
        }
        let inputs = scan.inputs(&scan.body.input_values());
        let matching = |ours: &[Value], theirs: &[Value], inputs: &[Value]| -> Vec<Option<Value>> {
            let firsts = first_positions(theirs);
            // The same operand twice keeps its places apart where it can.
            let find = |(i, x): (usize, &Value)| {
                if theirs.get(i) == Some(x) { Some(i) } else { firsts.get(x).copied() }
            };
            ours.iter().enumerate().map(|operand| Some(inputs[find(operand)?])).collect()
        };
        let constants = matching(&ours.constants, &theirs.constants, &inputs.constants);
        let per_step = matching(&ours.per_step, &theirs.per_step, &inputs.per_step);
        let carries = inputs.carries.iter().copied().map(Some).collect();
        let forward_inputs = [constants.clone(), carries, per_step.clone()].concat();

        let in_forward = equal_values(&forward.body, forward_inputs.clone(), &scan.body);
        let outputs: Vec<_> =
            forward.body.output_values().iter().map(|value| in_forward[value.index()]).collect();
        let (outputs, next) =
            (forward.outputs(&outputs), scan.outputs(&scan.body.output_values()).carries);
        if !outputs.carries.into_iter().eq(next.into_iter().map(Some))
            || outputs.per_step.contains(&None)
        {
            return None;
        }
        let cotangents = vec![None; sweep.cotangents];
        let same = equal_values(
            &sweep.backward,
            [constants, per_step, outputs.per_step, cotangents].concat(),
            &scan.body,
        );
        let positions = first_positions(&forward_inputs);
        let source = |input: Value| positions.get(&Some(input)).copied();
        let sources = scan.body.input_values().into_iter().map(source).collect();
        let stored_anyway = stored_anyway(scan);
        Some(Twin { scan: scan.clone(), operands: operands.into(), sources, stored_anyway, same })
    }

    /// The sweep's own forward scan, for when the graph has no other.
    pub fn own(sweep: &ScanBackward, operands: &[Value]) -> Twin {
        let own = &operands[..operands.len() - sweep.cotangents];
        let twin = Twin::of(sweep, operands, &sweep.forward, own).expect("a scan is its own twin");
        // Only the sweep reads this scan's per-step outputs.
        Twin { stored_anyway: Vec::new(), ..twin }
    }

    pub fn same(&self, value: Value) -> Option<Value> {
        self.same[value.index()]
    }
}

/// For each value of `graph`, the value of `other` that is computed in the same way, given those
/// for its inputs. Of equal nodes in `other`, the one in the same position counts, or else the first.
fn equal_values(graph: &Graph, mut same: Vec<Option<Value>>, other: &Graph) -> Vec<Option<Value>> {
    let known: FxHashMap<(&Op, &[Value]), &[Value]> = other
        .nodes()
        .iter()
        .rev()
        .map(|node| ((&node.op, &node.operands[..]), &node.results[..]))
        .collect();
    for (position, node) in graph.nodes().iter().enumerate() {
        let operands: Option<Vec<Value>> = node.operands.iter().map(|x| same[x.index()]).collect();
        let results = operands.and_then(|mut operands| match other.nodes().get(position) {
            Some(twin) if twin.operands == operands && twin.op == node.op => {
                Some(&twin.results[..])
            }
            _ => {
                // Folding orders a product's factors by their numbers, which differ between graphs.
                if node.op == Op::Binary(BinaryOp::Mul)
                    && !known.contains_key(&(&node.op, &operands[..]))
                {
                    operands.reverse();
                }
                known.get(&(&node.op, &operands[..])).copied()
            }
        });
        same.extend((0..node.results.len()).map(|i| results.map(|results| results[i])));
    }
    same
}
