//! `rlx check`: one run on the device beside one in the interpreter.

use anyhow::{Result, bail};
use rlx::{Prepared, Verdict};

use crate::arguments::Check;

pub fn check(arguments: &Check) -> Result<String> {
    let model = arguments.job.open_model()?;
    let inputs = arguments.job.read_inputs(model.file())?;
    let (cancel, mut largest) = (arguments.timeout.start()?, 0.0f64);
    for Prepared { graph, inputs, .. } in model.prepare_until(&inputs.named(), &cancel)? {
        match model.compiler().check_until(&graph, &inputs, arguments.tolerance, &cancel)? {
            Verdict::Agree { difference } => largest = largest.max(difference),
            finding => bail!("{finding}"),
        }
    }
    Ok(format!("{}\n", Verdict::Agree { difference: largest }))
}
