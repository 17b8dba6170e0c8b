//! Finds the best adapter, and describes it to lowering.

use rlx_ir::DType;
use rlx_kernel::{GpuTarget, Machine, Target};
use rlx_runtime::ALIGNMENT;
use wgpu::{DeviceType, Features, Limits};

use crate::Error;
use crate::gpu::Gpu;
use crate::work::THREAD_ITERATIONS;

/// What plans and messages call this backend.
pub(crate) const NAME: &str = "wgpu";

/// What a typical desktop adapter can do, for planning when none is present: it has 64-bit integers,
/// and the limits that WebGPU guarantees.
pub fn target() -> Target {
    target_with(Features::SHADER_INT64, &Limits::defaults())
}

pub(crate) fn target_with(features: Features, limits: &Limits) -> Target {
    let is_supported = |dtype: &DType| match dtype {
        DType::F64 => false,
        DType::I64 | DType::U64 => features.contains(Features::SHADER_INT64),
        _ => true,
    };
    // An `i32` must be able to index the bytes of a buffer.
    let bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
    let bytes = bytes.min(i32::MAX as u64) as usize;
    // On Metal, the uniform block takes one of the places that storage buffers could have.
    let buffers = limits.max_buffers_and_acceleration_structures_per_shader_stage.saturating_sub(1);
    Target {
        name: NAME.to_owned(),
        dtypes: DType::ALL.into_iter().filter(is_supported).collect(),
        largest_buffer: bytes - bytes % ALIGNMENT,
        machine: Machine::Gpu(GpuTarget {
            thread_iterations: THREAD_ITERATIONS,
            shared_bytes: limits.max_compute_workgroup_storage_size as usize,
            bindings: limits.max_storage_buffers_per_shader_stage.min(buffers) as usize,
            ..GpuTarget::PORTABLE
        }),
    }
}

/// Opens the best adapter that will open. If none will, the error is that of the best.
pub(crate) fn open_best() -> Result<Gpu, Error> {
    let backends = wgpu::Instance::enabled_backend_features();
    if backends.is_empty() {
        return Err(Error::NoAdapter);
    }
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        // A debug build would otherwise load the drivers' own validation layers.
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let mut adapters = pollster::block_on(instance.enumerate_adapters(backends));
    adapters.sort_by_key(|adapter| rank(adapter.get_info().device_type));

    let mut first_failure = None;
    for adapter in &adapters {
        match Gpu::open(adapter) {
            Ok(gpu) => return Ok(gpu),
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    Err(first_failure.unwrap_or(Error::NoAdapter))
}

/// Lower is better.
fn rank(kind: DeviceType) -> u8 {
    match kind {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu => 2,
        DeviceType::Other => 3,
        DeviceType::Cpu => 4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_types_need_their_feature() {
        let lacking = |target: Target| -> Vec<DType> {
            DType::ALL.into_iter().filter(|dtype| !target.dtypes.contains(dtype)).collect()
        };
        assert_eq!(lacking(target()), [DType::F64]);
        let plain = target_with(Features::empty(), &Limits::defaults());
        assert_eq!(lacking(plain), [DType::I64, DType::U64, DType::F64]);
    }

    #[test]
    fn the_uniform_block_counts_against_a_limit_on_all_buffers() {
        let metal = Limits {
            max_storage_buffers_per_shader_stage: 29,
            max_buffers_and_acceleration_structures_per_shader_stage: 29,
            ..Limits::defaults()
        };
        let machine = target_with(Features::empty(), &metal).machine;
        assert!(matches!(machine, Machine::Gpu(GpuTarget { bindings: 28, .. })), "{machine:?}");
    }

    #[test]
    fn buffers_stay_within_reach_of_an_index() {
        assert_eq!(target().largest_buffer, 128 << 20);
        let vast = Limits {
            max_storage_buffer_binding_size: 1 << 32,
            max_buffer_size: 1 << 40,
            ..Limits::defaults()
        };
        assert_eq!(target_with(Features::empty(), &vast).largest_buffer, (1 << 31) - ALIGNMENT);
    }
}
