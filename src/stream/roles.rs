//! Checks a stream's options against what its model declares, and gives each port its role.

use std::collections::HashMap;

use rlx_ir::{DType, Name, Tensor, TensorType};

use super::kind::{Inputs, Length};
use super::{ByteInput, StreamOptions, invalid, refusal};
use crate::{Declaration, Extent, ModelFile, Result};

pub(super) type Named = Vec<(Name, Tensor)>;

/// What each input and output of a model is to a stream.
pub(super) struct Roles {
    pub declared: Vec<Declaration>,
    /// Why a step does not take an input.
    taken: HashMap<Name, &'static str>,
    /// Whether the state is the carries of the model's scans, if it has any.
    pub follows_scans: bool,
    /// With scans, these include the inputs that start the carries.
    pub constants: Named,
    /// One of those inputs, if any was given.
    pub started: Option<Name>,
    /// Zeros of their types.
    pub shared: Named,
    /// The first values of the state that is named, and the position of the output for each.
    pub state: Named,
    pub next: Vec<usize>,
    pub bytes: Vec<Bytes>,
    /// The positions and the names of the outputs that a step gives.
    pub replies: Vec<usize>,
    pub reply_names: Vec<Name>,
}

/// A [`ByteInput`] with its types.
pub(super) struct Bytes {
    pub input: (Name, TensorType),
    pub length: (Name, TensorType),
    most: usize,
}

impl Roles {
    pub fn new(file: &ModelFile, options: &StreamOptions) -> Result<Roles> {
        let outputs: Vec<Name> = file.outputs().into_iter().map(|output| output.name).collect();
        let output = |name: &Name| {
            let problem = || format!("the model has no output {name:?}; it has {outputs:?}");
            outputs.iter().position(|output| output == name).ok_or_else(|| invalid(problem()))
        };
        let next =
            options.state.iter().map(|(_, name)| output(name)).collect::<Result<Vec<_>>>()?;
        let replies: Vec<usize> = match &options.outputs {
            Some(names) => names.iter().map(output).collect::<Result<_>>()?,
            None => (0..outputs.len()).filter(|position| !next.contains(position)).collect(),
        };
        let mut roles = Roles {
            declared: file.inputs(),
            taken: HashMap::new(),
            follows_scans: next.is_empty() && options.bytes.is_empty() && !options.stateless,
            reply_names: replies.iter().map(|&position| outputs[position].clone()).collect(),
            constants: Vec::new(),
            started: None,
            shared: Vec::new(),
            state: Vec::new(),
            bytes: Vec::new(),
            next,
            replies,
        };
        roles.take_inputs(file, options)?;
        Ok(roles)
    }

    fn take_inputs(&mut self, file: &ModelFile, options: &StreamOptions) -> Result<()> {
        let signature = file.signature();
        let check = |name: &Name, ty: &TensorType| match signature.check(name, ty)? {
            dtype if dtype == ty.dtype => Ok(()),
            dtype => Err(refusal(name, format!("expected elements of {dtype}, found {ty}"))),
        };
        let mut initial = HashMap::new();
        for (name, tensor) in &options.initial {
            check(name, tensor.ty())?;
            if self.follows_scans {
                self.take(name, "has a first value")?;
                self.started = Some(name.clone());
                self.constants.push((name.clone(), tensor.clone()));
            } else if options.state.iter().all(|(input, _)| input != name) {
                return Err(refusal(name, NOT_STATE.into()));
            } else if initial.insert(name, tensor).is_some() {
                return Err(refusal(name, "it has two first values".into()));
            }
        }
        for (name, _) in &options.state {
            let declared = self.take(name, "is state")?;
            let first = match (initial.get(name), fixed_type(declared, &HashMap::new())) {
                (Some(&tensor), _) => tensor.clone(),
                (None, Some(ty)) if !declared.has_default => Tensor::zeros(ty)?,
                _ => return Err(refusal(name, NEEDS_INITIAL.into())),
            };
            self.state.push((name.clone(), first));
        }
        for (name, tensor) in &options.constants {
            check(name, tensor.ty())?;
            self.take(name, "is a constant")?;
            self.constants.push((name.clone(), tensor.clone()));
        }
        for (name, state) in &options.shared {
            check(name, state.tensor.ty())?;
            self.take(name, "is another stream's state")?;
            self.shared.push((name.clone(), Tensor::zeros(state.tensor.ty().clone())?));
        }
        for bytes in &options.bytes {
            let bytes = self.byte_input(bytes)?;
            check(&bytes.input.0, &bytes.input.1)?;
            self.bytes.push(bytes);
        }
        let mut inputs = self.bytes.iter().map(|bytes| &bytes.input.0);
        inputs.try_for_each(|name| self.check_fed(name))
    }

    fn byte_input(&mut self, ByteInput { input, length, most }: &ByteInput) -> Result<Bytes> {
        let declared = self.declaration(input)?;
        let ty = match (fixed_type(declared, &HashMap::new()), *most) {
            (Some(ty), _) => ty,
            (None, Some(most)) => {
                let rank = declared.shape.as_ref().map_or(1, Vec::len);
                TensorType::new(DType::U8, [vec![1; rank.saturating_sub(1)], vec![most]].concat())
            }
            (None, None) => {
                let problem = "the model leaves its size open, so the stream has to state a bound";
                return Err(refusal(input, problem.into()));
            }
        };
        let most = most.unwrap_or(ty.elements());
        if ty.dtype != DType::U8 || most > ty.elements() {
            return Err(refusal(input, format!("expected room for {most} of u8, found {ty}")));
        }
        let counts = |ty: &TensorType| {
            let bits = 8 * ty.dtype.size() - usize::from(ty.dtype.is_signed());
            ty.dtype.is_integer() && (1..=2).contains(&ty.elements()) && (most as u128) < 1 << bits
        };
        let declared = self.take(length, "is the length of some bytes")?;
        let Some(counter) = fixed_type(declared, &HashMap::new()).filter(counts) else {
            let problem = format!("expected a length of one or two integers that can hold {most}");
            return Err(refusal(length, problem));
        };
        Ok(Bytes { input: (input.clone(), ty), length: (length.clone(), counter), most })
    }

    fn take(&mut self, name: &Name, role: &'static str) -> Result<&Declaration> {
        if let Some(other) = self.taken.insert(name.clone(), role) {
            return Err(refusal(name, format!("it is named twice: it {other}, and it {role}")));
        }
        self.declaration(name)
    }

    pub fn declaration(&self, name: &str) -> Result<&Declaration> {
        self.declared.iter().find(|input| *input.name == *name).ok_or_else(|| {
            let names: Vec<&Name> = self.declared.iter().map(|input| &input.name).collect();
            refusal(name, format!("the model has no such input; it has {names:?}"))
        })
    }

    /// Refuses an input that a step does not take.
    pub fn check_fed(&self, name: &str) -> Result<()> {
        match self.taken.get(name) {
            Some(role) => Err(refusal(name, format!("it {role}, so a step does not take it"))),
            None => self.declaration(name).map(drop),
        }
    }

    /// The inputs that have no role and no default.
    pub fn fed(&self) -> impl Iterator<Item = &Declaration> {
        self.declared.iter().filter(|d| !d.has_default && !self.taken.contains_key(&d.name))
    }
}

pub(super) const NOT_STATE: &str =
    "it has a first value, but is not state\n  help: name its next value in `state`";

pub(super) const NEEDS_INITIAL: &str = "its first value has to be given in `initial`, \
                                        since the model leaves its sizes open or has a default";

impl Bytes {
    /// Checks the bytes among a step's inputs, and counts them.
    pub fn length(&self, inputs: &(impl Inputs + ?Sized)) -> Result<Length> {
        let (name, most, counter) = (&self.input.0, self.most, &self.length.1);
        let found = match inputs.find(name, 0) {
            Some(view) if view.dtype() == DType::U8 && view.bytes.len() <= most => {
                let (mut contents, size) = ([0; 16], counter.dtype.size());
                let count = (view.bytes.len() as u64).to_le_bytes();
                contents[counter.bytes() - size..][..size].copy_from_slice(&count[..size]);
                return Ok(Length(contents, counter.bytes()));
            }
            Some(view) if view.dtype() == DType::U8 => view.bytes.len().to_string(),
            Some(view) => view.ty().to_string(),
            None => "nothing".to_owned(),
        };
        Err(refusal(name, format!("expected at most {most} bytes, found {found}")))
    }
}

/// The type of an input, if every extent is declared or is one of these symbols.
pub(super) fn fixed_type(
    input: &Declaration,
    symbols: &HashMap<Name, usize>,
) -> Option<TensorType> {
    let fixed = |extent: &Extent| match extent {
        Extent::Fixed(extent) => Some(*extent),
        Extent::Named(symbol) => symbols.get(symbol).copied(),
        Extent::Open => None,
    };
    let shape: Vec<usize> = input.shape.as_ref()?.iter().map(fixed).collect::<Option<_>>()?;
    Some(TensorType::new(input.dtype?, shape))
}
