//! A model's local functions, and what the names in one call of a function stand for.
//!
//! Each call is replaced with a copy of the function's nodes. The copy's own values get the call's
//! number as a suffix, so `t` becomes `t§3`.

use std::collections::HashMap;

use rlx_ir::Name;
use rlx_ir::wording::counted;

use super::proto::{AttributeProto, FunctionProto, NodeProto, OperatorSetId};
use crate::Result;
use crate::error::ensure;

/// What comes before a call's number in a name.
const SEPARATOR: char = '§';

/// The functions, by domain, name and overload.
pub struct Functions<'a>(HashMap<[&'a str; 3], &'a FunctionProto>);

impl<'a> Functions<'a> {
    pub fn new(protos: &'a [FunctionProto]) -> Result<Functions<'a>> {
        let mut functions = HashMap::new();
        for proto in protos {
            let key = [canonical(&proto.domain), &proto.name, &proto.overload];
            let is_new = functions.insert(key, proto).is_none();
            ensure!(
                is_new,
                "function {:?} of domain {:?} is defined twice",
                proto.name,
                proto.domain
            );
        }
        Ok(Functions(functions))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The function that a node calls, if it calls one.
    pub fn called_by(&self, node: &NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&[canonical(&node.domain), &node.op_type, &node.overload]).copied()
    }
}

/// The model's graph, or one call of a function. Either includes the graphs nested in it.
pub struct Scope<'a> {
    /// The version of the default operator set.
    pub opset: Option<i64>,
    call: Option<Call<'a>>,
    /// Whether a name could be taken for one in a call.
    has_functions: bool,
}

struct Call<'a> {
    function: &'a FunctionProto,
    caller: &'a Scope<'a>,
    name: Name,
    number: usize,
    /// What is passed for each of the function's inputs. One that is left out has an empty name.
    arguments: HashMap<&'a str, Name>,
    /// Each attribute that has a value, with the scope in which that was written.
    attributes: HashMap<&'a str, (&'a AttributeProto, &'a Scope<'a>)>,
}

impl<'a> Scope<'a> {
    /// The scope of the model's graph.
    pub fn outermost(opsets: &[OperatorSetId], functions: &Functions) -> Scope<'a> {
        Scope { opset: default_opset(opsets), call: None, has_functions: !functions.is_empty() }
    }

    /// The scope in which `node`, which is in this one, runs `function`. No two calls have one `number`.
    pub fn enter(
        &'a self,
        function: &'a FunctionProto,
        node: &'a NodeProto,
        number: usize,
    ) -> Result<Scope<'a>> {
        let mut open = std::iter::successors(self.call.as_ref(), |call| call.caller.call.as_ref());
        let is_recursive = open.any(|call| std::ptr::eq(call.function, function));
        ensure!(!is_recursive, "function {:?} calls itself, which ONNX forbids", function.name);
        for (role, given, declared) in
            [("input", &node.input, &function.input), ("output", &node.output, &function.output)]
        {
            let (found, most) = (given.len(), counted(declared.len(), role));
            ensure!(found <= declared.len(), "expected at most {most}, found {found}");
        }

        let mut arguments = HashMap::new();
        for (position, input) in function.input.iter().enumerate() {
            let argument = node.input.get(position).map_or("", String::as_str);
            arguments.insert(input.as_str(), self.value(argument)?);
        }
        let defaults = function.attribute_proto.iter();
        let mut attributes: HashMap<_, _> =
            defaults.map(|default| (default.name.as_str(), (default, self))).collect();
        for attribute in &node.attribute {
            attributes.extend(self.resolve(attribute).map(|value| (&*attribute.name, value)));
        }
        let name = self.node_name(node);
        Ok(Scope {
            opset: default_opset(&function.opset_import).or(self.opset),
            call: Some(Call { function, caller: self, name, number, arguments, attributes }),
            has_functions: true,
        })
    }

    /// Whether this is a call of a function.
    pub fn is_call(&self) -> bool {
        self.call.is_some()
    }

    /// What the whole model calls a value that has this name here.
    pub fn value(&self, name: &str) -> Result<Name> {
        let Some(call) = self.call.as_ref().filter(|_| !name.is_empty()) else {
            let suffix = name.rsplit_once(SEPARATOR).filter(|_| self.has_functions);
            ensure!(
                suffix.is_none_or(|(_, number)| number.parse::<usize>().is_err()),
                "in a model with functions, no name may end in {SEPARATOR} and a number, found {name:?}"
            );
            return Ok(name.into());
        };
        let local = || format!("{name}{SEPARATOR}{}", call.number).into();
        Ok(call.arguments.get(name).cloned().unwrap_or_else(local))
    }

    /// The node's name, or that of its first output, after those of the calls that it is in.
    pub fn node_name(&self, node: &NodeProto) -> Name {
        let first = [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty());
        let own = first.map_or("", String::as_str);
        self.call.as_ref().map_or(own.into(), |call| format!("{}/{own}", call.name).into())
    }

    /// The attribute that holds the value, and its scope. A reference to nothing has none.
    pub fn resolve(
        &'a self,
        proto: &'a AttributeProto,
    ) -> Option<(&'a AttributeProto, &'a Scope<'a>)> {
        match &self.call {
            Some(call) if !proto.reference.is_empty() => {
                call.attributes.get(&*proto.reference).copied()
            }
            _ => Some((proto, self)),
        }
    }
}

/// The default domain has two spellings.
pub fn canonical(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

fn default_opset(opsets: &[OperatorSetId]) -> Option<i64> {
    opsets.iter().find(|opset| canonical(&opset.domain).is_empty()).map(|opset| opset.version)
}
