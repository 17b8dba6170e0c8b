//! What it takes to define an op. `docs/custom-ops.md` is the guide.

pub use rlx_ir::custom::{
    Attribute, AttributeKind, Attributes, Backward, Call, CustomOp, Failure, Signature,
};
pub use rlx_kernel::custom::{Item, Items};
/// The kernel IR, in which an [`Item`] is written.
pub use rlx_kernel::ir as kernel;
pub use rlx_kernel::{CpuTarget, GpuTarget, Machine};
pub use rlx_runtime::Registry;
