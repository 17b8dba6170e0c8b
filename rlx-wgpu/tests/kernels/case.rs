//! A kernel with its data, and the check of a device against the kernel evaluator.

use std::sync::Arc;

use rlx_ir::{DType, Name, TensorType};
use rlx_kernel::ir::{Access, Array, Expr, Form, Kernel, KernelBuilder, Scalar, Val};
use rlx_runtime::{
    ALIGNMENT, Address, Arena, Cancel, Device, HostOpSpan, Launch, Location, Offset, Plan, Result,
    Segment, Slot, Thunk,
};
use wgpu::naga;

/// What every byte of an output holds before the kernel runs.
const UNTOUCHED: u8 = 0x01;

/// How close an f32 result must be. All others are exact.
#[derive(Clone, Copy)]
pub enum Floats {
    Bits,
    /// Any NaN equals any other, and the two zeros are equal.
    Ulps(u64),
}

/// A [`Case`] that is being built.
pub struct Draft {
    pub builder: KernelBuilder,
    pub piece: Val,
    pieces: usize,
    buffers: Vec<Vec<u8>>,
}

impl Draft {
    pub fn new(pieces: usize) -> Draft {
        let mut builder = KernelBuilder::new(Scalar::I32);
        let piece = builder.expr(Expr::Piece, Scalar::I32);
        Draft { builder, piece, pieces, buffers: Vec::new() }
    }

    /// An argument whose elements are the low bytes of these bits.
    pub fn array(&mut self, dtype: DType, elements: &[u64], written: bool) -> Array {
        let bytes = |bits: &u64| bits.to_le_bytes().into_iter().take(dtype.size());
        self.buffers.push(elements.iter().flat_map(bytes).collect());
        self.builder.argument(dtype, written)
    }

    /// The piece's own element of a new argument.
    pub fn input(&mut self, dtype: DType, elements: &[u64]) -> Val {
        let array = self.array(dtype, elements, false);
        self.builder.load(Access::new(array, self.piece.into()))
    }

    /// An argument to store to, with one element more than there are pieces.
    pub fn blank(&mut self, dtype: DType) -> Array {
        self.array(dtype, &vec![u64::from_le_bytes([UNTOUCHED; 8]); self.pieces + 1], true)
    }

    /// Stores to the piece's own element of a new argument.
    pub fn output_as(&mut self, dtype: DType, value: Val) {
        let array = self.blank(dtype);
        self.builder.store(Access::new(array, self.piece.into()), value);
    }

    pub fn output(&mut self, value: Val) {
        self.output_as(self.builder.ty(value).scalar.dtype(), value);
    }

    pub fn finish(self, floats: Floats) -> Case {
        let kernel = self.builder.finish();
        kernel.verify(Form::Scheduled).unwrap();
        let Draft { pieces, buffers, .. } = self;
        Case { kernel: Arc::new(kernel), buffers, pieces, segments: 1, floats }
    }
}

#[derive(Clone)]
pub struct Case {
    pub kernel: Arc<Kernel>,
    /// The first contents of each argument.
    pub buffers: Vec<Vec<u8>>,
    pub pieces: usize,
    /// The arguments are dealt out to this many segments.
    pub segments: usize,
    floats: Floats,
}

impl Case {
    pub fn dtypes(&self) -> Vec<DType> {
        self.kernel.arguments.iter().map(|argument| argument.dtype).collect()
    }

    pub fn validate(&self) -> Result<(), String> {
        let bindings: Vec<usize> = (0..self.buffers.len()).map(|i| i % self.segments).collect();
        let scalar = rlx_kernel::vectorize(&self.kernel, 0);
        let source =
            rlx_wgpu::wgsl::print(&scalar, &bindings).map_err(|error| error.to_string())?;
        let module =
            naga::front::wgsl::parse_str(&source).map_err(|error| error.emit_to_string(&source))?;
        let mut capabilities = naga::valid::Capabilities::empty();
        let is_wide = self.dtypes().iter().any(|dtype| dtype.size() == 8);
        capabilities.set(naga::valid::Capabilities::SHADER_INT64, is_wide);
        let mut validator =
            naga::valid::Validator::new(naga::valid::ValidationFlags::all(), capabilities);
        validator.validate(&module).map(drop).map_err(|error| error.emit_to_string(&source))
    }

    /// A plan that launches the kernel this many times, and the slots of its arguments.
    pub fn plan(&self, device: &dyn Device, launches: usize) -> (Plan, Vec<Slot>) {
        let mut segments = vec![0usize; self.segments];
        let mut slots = Vec::new();
        for (id, (bytes, dtype)) in self.buffers.iter().zip(self.dtypes()).enumerate() {
            let segment = Segment(id % self.segments);
            let offset = Offset(segments[segment.0].next_multiple_of(ALIGNMENT));
            segments[segment.0] = offset.0 + bytes.len();
            let ty = TensorType::new(dtype, [bytes.len() / dtype.size()]);
            let location = Location::Arena(Address { segment, offset });
            slots.push(Slot { id, name: Name::default(), ty, location });
        }
        let launch = Launch {
            cycles: 0.0,
            effort: Default::default(),
            kernel: self.kernel.clone(),
            label: String::new(),
            slots: slots.clone(),
            params: Vec::new(),
            pieces: self.pieces,
        };
        let plan = Plan {
            decisions: Default::default(),
            target: device.target().clone(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            constants: Vec::new(),
            segments,
            counters: 0,
            thunks: vec![Thunk::Launch(launch); launches],
        };
        (plan, slots)
    }

    /// The contents of each argument after this many launches.
    pub fn run(&self, device: &dyn Device, launches: usize) -> Result<Vec<Vec<u8>>> {
        let (plan, slots) = self.plan(device, launches);
        let mut arena = device.load(&Arc::new(plan))?.allocate()?;
        for (slot, bytes) in slots.iter().zip(&self.buffers) {
            arena.write(slot.address().unwrap(), bytes)?;
        }
        assert_eq!(arena.run(0..launches, &[], &mut [], &Cancel::new())?, launches);
        read(arena.as_mut(), &slots)
    }

    pub fn check(&self, device: &dyn Device) {
        let mut expected = self.buffers.clone();
        let mut arguments: Vec<&mut [u8]> = expected.iter_mut().map(Vec::as_mut_slice).collect();
        for piece in 0..self.pieces {
            self.kernel.evaluate(&mut arguments, &[], piece).unwrap();
        }
        let found = self.run(device, 1).unwrap_or_else(|error| panic!("{error}"));
        for (argument, dtype) in self.dtypes().into_iter().enumerate() {
            let pairs = elements(dtype, &found[argument]).zip(elements(dtype, &expected[argument]));
            for (position, (found, expected)) in pairs.enumerate() {
                assert!(
                    self.agree(dtype, found, expected),
                    "element {position} of argument {argument}, of {dtype}, is {found:#x} and not \
                     {expected:#x}; the first arguments have {:x?} there",
                    self.operands(position)
                );
            }
        }
    }

    fn operands(&self, position: usize) -> Vec<u64> {
        let arguments = self.dtypes().into_iter().zip(&self.buffers).take(3);
        arguments.filter_map(|(dtype, bytes)| elements(dtype, bytes).nth(position)).collect()
    }

    fn agree(&self, dtype: DType, found: u64, expected: u64) -> bool {
        let (DType::F32, Floats::Ulps(ulps)) = (dtype, self.floats) else {
            return found == expected;
        };
        let [found, expected] = [found, expected].map(|bits| f32::from_bits(bits as u32));
        let rank = |x: f32| i64::from(x.abs().to_bits()) * x.signum() as i64;
        match (found.is_nan(), expected.is_nan()) {
            (false, false) if expected.is_finite() => rank(found).abs_diff(rank(expected)) <= ulps,
            (false, false) => found == expected,
            (found, expected) => found == expected,
        }
    }
}

/// The bits of each element.
pub fn elements(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = u64> {
    let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(dtype.size()).map(bits)
}

/// The contents of each slot, from one call with a span for each.
pub fn read(arena: &mut dyn Arena, slots: &[Slot]) -> Result<Vec<Vec<u8>>> {
    let spans: Vec<HostOpSpan> = slots.chunks(1).flat_map(HostOpSpan::covering).collect();
    let mut contents: Vec<Vec<u8>> = Vec::new();
    arena.read(&spans, &mut |_, offset, bytes| match contents.last_mut() {
        Some(last) if offset > 0 => last.extend(bytes),
        _ => contents.push(bytes.to_vec()),
    })?;
    Ok(contents)
}
