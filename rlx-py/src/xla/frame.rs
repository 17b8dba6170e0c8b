//! One call from XLA, behind a safe type.

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};

use rlx::{Program, TensorType};

use super::abi::{self, Header, Status};
use crate::arrays::host::{borrow, lend};

/// What goes wrong reaches the user as the message of JAX's exception.
pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub struct Frame<'a> {
    frame: &'a abi::CallFrame,
    api: &'a abi::Api,
}

impl<'a> Frame<'a> {
    /// # Safety
    ///
    /// `frame` is what XLA has passed to a handler, and `'a` ends before that returns.
    pub unsafe fn new(frame: *const abi::CallFrame) -> Frame<'a> {
        // SAFETY: XLA keeps the frame, and all that it points to, for the whole call.
        unsafe { Frame { frame: &*frame, api: &*(*frame).api } }
    }

    /// Answers XLA's question about the handler, if this call is one. Such a call is marked as an
    /// execution, and has nothing else in it.
    pub fn answer_metadata(&self) -> Option<Outcome<()>> {
        let extension = self.frame.header.extension;
        // SAFETY: an extension is null, or valid for the call.
        (unsafe { extension.as_ref() }?.kind == abi::EXTENSION_METADATA).then_some(())?;
        // SAFETY: its kind says what it is. XLA has made the answer for a handler to fill in.
        let answer = unsafe { &mut *(*extension.cast::<abi::MetadataExtension>()).metadata };
        let (major, minor) = abi::VERSION;
        answer.version = abi::Version { header: Header::of::<abi::Version>(), major, minor };
        answer.traits = 0;
        Some(self.program_type().map(|id| answer.state_type = id))
    }

    /// Whether XLA is making an executable. Otherwise it is running one.
    pub fn is_instantiating(&self) -> bool {
        self.frame.stage == abi::STAGE_INSTANTIATE
    }

    /// The names and values of the call's string attributes.
    pub fn attributes(&self) -> Outcome<Vec<(&'a str, &'a str)>> {
        let abi::Attributes { count, kinds, names, values, .. } = self.frame.attributes;
        // SAFETY: each of the three arrays has `count` items.
        let (kinds, names, values) =
            unsafe { (items(kinds, count), items(names, count), items(values, count)) };
        let text = |bytes: *const abi::Bytes| {
            // SAFETY: names and strings are spans of bytes that last for the call.
            str::from_utf8(unsafe { items((*bytes).start, (*bytes).len as i64) })
        };
        let strings = (0..kinds.len()).filter(|&i| kinds[i] == abi::ATTRIBUTE_STRING);
        strings.map(|i| Ok((text(names[i])?, text(values[i].cast())?))).collect()
    }

    /// Gives the program to the executable that is being made, which drops it when it is dropped.
    pub fn keep(&self, program: Arc<Program>) -> Outcome<()> {
        let mut id = self.program_type()?;
        let mut state = self.state(&mut id, Arc::into_raw(program).cast_mut().cast());
        // SAFETY: the arguments are complete, and the type's deleter undoes `into_raw`.
        let status = unsafe { (self.api.set_state)(&raw mut state) };
        succeeded(status, "keep the program")
    }

    /// The program that [`Frame::keep`] gave to the running executable.
    pub fn program(&self) -> Outcome<&'a Program> {
        let mut id = self.program_type()?;
        let mut state = self.state(&mut id, ptr::null_mut());
        // SAFETY: the arguments are complete.
        succeeded(unsafe { (self.api.get_state)(&raw mut state) }, "find the program")?;
        // SAFETY: XLA has checked the state's type, and an executable outlives its runs.
        Ok(unsafe { &*state.state.cast() })
    }

    /// Runs `program` from the operands to the results, both in place.
    pub fn run(self, program: &Program) -> Outcome<()> {
        let plan = program.plan();
        let operands = addresses(&self.frame.operands, plan.inputs.iter().map(|slot| &slot.ty))?;
        let results = addresses(&self.frame.results, plan.outputs.iter().map(|slot| &slot.ty))?;
        // SAFETY: each buffer has its type, and lasts for the call. A run keeps no tensor.
        let inputs = operands.into_iter().map(|(ty, start)| unsafe { borrow(ty, start, ()) });
        // SAFETY: likewise, and a result overlaps nothing, since the call declares no aliases.
        let outputs = results.into_iter().map(|(ty, start)| unsafe { lend(ty, start) });
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        Ok(program.run_into(&inputs, &mut outputs.collect::<Result<_, _>>()?)?)
    }

    /// What makes a handler's return value of its outcome.
    pub fn reporter(&self) -> impl FnOnce(Outcome<()>) -> Status + use<'a> {
        let api = self.api;
        move |outcome| {
            let Err(error) = outcome else { return ptr::null_mut() };
            let message = CString::new(format!("rlx: {error}").replace('\0', "\\0"));
            let (message, header) = (message.unwrap_or_default(), Header::of::<abi::NewError>());
            let mut error =
                abi::NewError { header, message: message.as_ptr(), code: abi::ERROR_INTERNAL };
            // SAFETY: the arguments are complete, and XLA copies the message.
            unsafe { (api.create_error)(&raw mut error) }
        }
    }

    fn state(&self, id: &mut i64, state: *mut c_void) -> abi::State {
        let (header, context) = (Header::of::<abi::State>(), self.frame.context);
        abi::State { header, context, stage: abi::STAGE_INSTANTIATE, type_id: id, state }
    }

    /// XLA's number for the type of the state, which is registered on first use.
    fn program_type(&self) -> Outcome<i64> {
        unsafe extern "C" fn delete(program: *mut c_void) {
            // SAFETY: XLA passes each state once, and `keep` made it with `into_raw`.
            drop(unsafe { Arc::from_raw(program.cast::<Program>()) });
        }
        static ID: OnceLock<Option<i64>> = OnceLock::new();
        let register = || {
            let (name, mut id) = ("rlx::Program", 0);
            let info = abi::TypeInfo { header: Header::of::<abi::TypeInfo>(), delete };
            let mut new = abi::NewType {
                header: Header::of::<abi::NewType>(),
                name: abi::Bytes { start: name.as_ptr(), len: name.len() },
                id: &raw mut id,
                info: &raw const info,
            };
            // SAFETY: the arguments are complete, and XLA copies them.
            unsafe { (self.api.register_type)(&raw mut new) }.is_null().then_some(id)
        };
        ID.get_or_init(register).ok_or_else(|| "XLA refuses the type of a program".into())
    }
}

fn succeeded(status: Status, purpose: &str) -> Outcome<()> {
    if status.is_null() { Ok(()) } else { Err(format!("XLA cannot {purpose}").into()) }
}

/// # Safety
///
/// `start` points to `count` items that last for `'a`, or there are none.
unsafe fn items<'a, T>(start: *const T, count: i64) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count > 0 { unsafe { std::slice::from_raw_parts(start, count as usize) } } else { &[] }
}

/// The start of each buffer, if they are dense arrays of exactly these types.
fn addresses<'t>(
    buffers: &abi::Buffers,
    types: impl ExactSizeIterator<Item = &'t TensorType>,
) -> Outcome<Vec<(TensorType, *mut u8)>> {
    // SAFETY: both arrays have `count` items.
    let (kinds, buffers) =
        unsafe { (items(buffers.kinds, buffers.count), items(buffers.items, buffers.count)) };
    if buffers.len() != types.len() || kinds.iter().any(|&kind| kind != abi::OPERAND_BUFFER) {
        return Err(format!("expected {} buffers, found {}", types.len(), buffers.len()).into());
    }
    let address = |(&buffer, ty): (&*const abi::Buffer, &TensorType)| {
        // SAFETY: its kind says that it is a buffer, which has `rank` extents.
        let (buffer, extents) = unsafe { (&*buffer, items((*buffer).extents, (*buffer).rank)) };
        let has_shape = extents.iter().map(|&extent| extent as usize).eq(ty.shape.iter().copied());
        if buffer.data_type != abi::data_type(ty.dtype) || !has_shape {
            let found = format!("{extents:?} of XLA's type {}", buffer.data_type);
            return Err(format!("expected a buffer of {ty}, found {found}").into());
        }
        Ok((ty.clone(), buffer.data))
    };
    buffers.iter().zip(types).map(address).collect()
}
