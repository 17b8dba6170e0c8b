//! The Adam optimiser, on the host.

use rlx::{Result, Tensor};

/// How much of the running means of the gradient and of its square each step keeps.
const MEMORY: [f64; 2] = [0.9, 0.999];
/// Keeps a vanishing gradient from being divided by zero.
const FLOOR: f64 = 1e-8;

/// The state for one list of parameters.
pub struct Adam {
    rate: f64,
    steps: i32,
    /// The two running means for each element.
    moments: Vec<[f64; 2]>,
}

impl Adam {
    /// `rate` is about how far a step moves each element.
    pub fn new(rate: f64, parameters: &[Tensor]) -> Adam {
        let elements = parameters.iter().map(|tensor| tensor.ty().elements()).sum();
        Adam { rate, steps: 0, moments: vec![[0.0; 2]; elements] }
    }

    /// Moves each parameter against its gradient.
    pub fn step(&mut self, parameters: &mut [Tensor], gradients: &[Tensor]) -> Result<()> {
        self.steps += 1;
        let warmth = MEMORY.map(|memory| 1.0 - memory.powi(self.steps));
        let mut moments = self.moments.iter_mut();
        for (parameter, gradient) in parameters.iter_mut().zip(gradients) {
            let mut elements = parameter.to_f64();
            let pairs = elements.iter_mut().zip(gradient.to_f64());
            for ((element, slope), [mean, square]) in pairs.zip(&mut moments) {
                *mean += (1.0 - MEMORY[0]) * (slope - *mean);
                *square += (1.0 - MEMORY[1]) * (slope * slope - *square);
                *element -=
                    self.rate * (*mean / warmth[0]) / ((*square / warmth[1]).sqrt() + FLOOR);
            }
            *parameter = Tensor::from_f64(parameter.dtype(), parameter.shape(), &elements)?;
        }
        Ok(())
    }
}
