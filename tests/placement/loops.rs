//! Loops of several kinds, at any size.

use rlx::Graph;

use crate::parsed;

/// A chain of steps in each lane, which moves only its ends.
pub fn chains(lanes: usize, steps: usize) -> Graph {
    parsed(&format!(
        "input start: f32[{lanes}]
         last = scan(; start;) length={steps} {{
           input h: f32[{lanes}]
           turned = sin(h)
           next = add(turned, h)
           yield next
         }}
         output last"
    ))
}

/// A leaky integrator in each lane, with an input and an output at each step, and a loss.
pub fn streams(lanes: usize, steps: usize) -> Graph {
    parsed(&format!(
        "input rate: f32[{lanes}]
         input start: f32[{lanes}]
         input xs: f32[{steps},{lanes}]
         last, hs = scan(rate; start; xs) length={steps} {{
           input rate: f32[{lanes}]
           input h: f32[{lanes}]
           input x: f32[{lanes}]
           kept = mul(h, rate)
           sum = add(kept, x)
           next = tanh(sum)
           yield next, next
         }}
         squares = mul(hs, hs)
         loss = reduce(squares) op=sum axes=[0,1]
         output loss"
    ))
}

/// A recurrent network with 16 units, and a loss.
pub fn network(batch: usize, steps: usize) -> Graph {
    parsed(&format!(
        "input rate: f32[16,16]
         input start: f32[{batch},16]
         last = scan(rate; start;) length={steps} {{
           input rate: f32[16,16]
           input h: f32[{batch},16]
           mixed = dot(h, rate) contract=[1:0]
           next = tanh(mixed)
           yield next
         }}
         loss = reduce(last) op=sum axes=[0,1]
         output loss"
    ))
}

pub fn gradient(loss: &Graph) -> Graph {
    rlx::value_and_grad(loss, &["rate"]).unwrap()
}
