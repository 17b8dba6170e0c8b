//! `rlx explain`: the plan, and on request the graph before it and the kernels within it.

use anyhow::Result;
use rlx::{Explanation, Plan};

use crate::arguments::{Drawing, Explain};
use crate::{decisions, drawing, summary};

pub fn explain(arguments: &Explain) -> Result<String> {
    let job = &arguments.job;
    let options = job.options()?;
    let file = job.read_file()?;
    let graphs = file.stages(&job.read_inputs(&file)?.named(), &options)?;
    let explanation = Explanation::new(graphs, |graph| rlx::plan(graph, &options))?;
    let Explanation { graphs, plans } = &explanation;
    if let Some(Drawing::Dot) = arguments.emit {
        let stages =
            graphs.iter().zip(plans).map(|(graph, plan)| Ok((rlx::optimize(graph)?, plan)));
        return Ok(drawing::dot(&stages.collect::<Result<Vec<_>>>()?));
    }
    if !arguments.json {
        return Ok(explanation.text(arguments.graph, arguments.kernels)?);
    }
    let mut report = summary::as_json(&explanation.summary());
    report["thunks"] = plans.iter().flat_map(Plan::thunk_lines).collect();
    decisions::add_to_report(&mut report, plans);
    if arguments.graph {
        report["graph"] = explanation.optimized()?.into();
    }
    if arguments.kernels {
        report["kernels"] = explanation.kernels().into();
    }
    Ok(format!("{report}\n"))
}
