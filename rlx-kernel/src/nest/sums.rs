//! Starts a sum from what would be added to it, so that two products share their accumulators.
//!
//!     sum(x * w) + sum(h * r)   =>   sum(h * r, from sum(x * w))

use rlx_ir::{BinaryOp, Op, ReduceOp};

use super::{Nest, TermKind};

impl Nest {
    /// Turns each addition to a sum that nothing else reads into that sum's initial value.
    pub fn chain_sums(&mut self) {
        let (uses, dependences) = (self.use_counts(), self.dependences());
        // Fusion works backwards, so a loop can only need the loops after it in the list. Keeping
        // that true keeps the loops free of cycles. This is the first loop that each term needs.
        let mut first_loop: Vec<usize> = Vec::new();
        for id in 0..self.terms.len() {
            let needed = self.terms[id].kind.operands().into_iter().map(|term| first_loop[term]);
            first_loop.push(needed.min().unwrap_or(usize::MAX));
            let (a, b) = match &self.terms[id].kind {
                TermKind::Apply(Op::Binary(BinaryOp::Add), operands) => (operands[0], operands[1]),
                TermKind::Reduce { over, .. } => {
                    first_loop[id] = first_loop[id].min(*over);
                    continue;
                }
                _ => continue,
            };
            for (sum, other) in [(a, b), (b, a)] {
                if let TermKind::Reduce { op: ReduceOp::Sum, over, body, initial: None } =
                    self.terms[sum].kind
                    && uses[sum] == 1
                    && first_loop[other] > over
                    && dependences[id].inside.is_none()
                    && dependences[id].axes == dependences[sum].axes
                    && matches!(
                        self.terms[other].kind,
                        TermKind::Reduce { .. } | TermKind::Read(..)
                    )
                {
                    let initial = Some(other);
                    self.terms[id].kind =
                        TermKind::Reduce { op: ReduceOp::Sum, over, body, initial };
                    break;
                }
            }
        }
        let terms = std::mem::take(&mut self.terms);
        self.collect_terms(&|id| &terms[id]);
    }
}
