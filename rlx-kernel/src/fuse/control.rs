//! Loops and branches, which are lowered whole, between the nests around them.
//!
//! Within a CPU's loop, one that only updates a table is treated as an update is: the table is copied
//! to the result's place, and changed there. That copy vanishes if the table is not read again.

use rlx_ir::{Graph, Node, Op, Result, Value};
use rlx_opt::{Lanes, updates_few};

use super::{Entry, Fuser};
use crate::loops::PlacedNode;
use crate::lowering::Scope;
use crate::memory::Place;
use crate::target::Machine;

impl Fuser<'_, '_> {
    pub(super) fn control(&mut self, node: &Node) -> Result<()> {
        let tables = self.tables(node);
        let mut results = Vec::new();
        for (position, &result) in node.results.iter().enumerate() {
            results.push(match tables.contains(&Some(position)) {
                true => self.updated_place(result),
                false => self.result_place(result),
            });
        }
        let place = |(&x, table): (&Value, &Option<usize>)| match *table {
            Some(result) => results[result].clone(),
            None => self.operand_place(x),
        };
        let operands: Vec<Place> = node.operands.iter().zip(&tables).map(place).collect();
        let placed = PlacedNode { node, operands: &operands, results: &results };
        let steps = self.lowering.control(placed, self.scope)?;
        self.entries.push(Entry::Done(steps));
        for ((&x, place), table) in node.operands.iter().zip(&operands).zip(tables) {
            if table.is_some() {
                self.copy_for_update(x, place);
            }
        }
        Ok(())
    }

    /// For each operand that is to be updated in place, the position of the result that it becomes.
    fn tables(&self, node: &Node) -> Vec<Option<usize>> {
        let mut tables = vec![None; node.operands.len()];
        if matches!(self.lowering.machine, Machine::Cpu(_)) && self.scope != Scope::Launches {
            for result in 0..node.results.len() {
                if let Some(Table { position, is_changed: true }) =
                    operand_of(self.graph, node, result)
                {
                    tables[position] = Some(result);
                }
            }
        }
        // Each tile of a scan's lanes starts from the operands as they were.
        let has_lanes = || matches!(&node.op, Op::Scan(scan) if !Lanes::of(scan).all().is_empty());
        if tables.iter().any(Option::is_some) && has_lanes() {
            tables.fill(None);
        }
        tables
    }
}

/// The operand or input that a value is, but for a few elements.
#[derive(Clone, Copy)]
struct Table {
    position: usize,
    is_changed: bool,
}

fn operand_of(graph: &Graph, node: &Node, result: usize) -> Option<Table> {
    let carried = |body: &Graph, constants: usize| {
        input_of(body, result).filter(|table| table.position == constants + result)
    };
    match &node.op {
        Op::Scan(scan) if result < scan.carries => carried(&scan.body, scan.constants),
        Op::While(repeat) => carried(&repeat.body, repeat.constants),
        Op::If(branch) => {
            let (a, b) =
                (input_of(&branch.then_branch, result)?, input_of(&branch.else_branch, result)?);
            let is_changed = a.is_changed || b.is_changed;
            (a.position == b.position).then_some(Table { position: a.position + 1, is_changed })
        }
        _ => updates_few(graph, node).then_some(Table { position: 0, is_changed: true }),
    }
}

fn input_of(graph: &Graph, output: usize) -> Option<Table> {
    let (mut value, mut is_changed) = (graph.outputs()[output].value, false);
    while let Some(node) = graph.producer(value) {
        let table = operand_of(graph, node, value.index() - node.results[0].index())?;
        (value, is_changed) = (node.operands[table.position], is_changed || table.is_changed);
    }
    Some(Table { position: value.index(), is_changed })
}
