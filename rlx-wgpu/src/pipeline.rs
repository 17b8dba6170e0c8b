//! Compiles kernels to pipelines, each once for as long as some plan uses it.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use rlx_kernel::ir::Kernel;
use rlx_runtime::gpu::Work;
use rustc_hash::FxHashMap;

use crate::gpu::Gpu;
use crate::{Error, wgsl, work};

/// All that a shader's source depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shader {
    /// In scheduled form.
    pub kernel: Arc<Kernel>,
    /// For each argument, the position among the storage bindings of the segment that holds it.
    pub bindings: Vec<usize>,
}

pub(crate) struct Pipeline {
    pub compute: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub work: Work,
}

#[derive(Default)]
pub(crate) struct Pipelines(Mutex<FxHashMap<Shader, Weak<Pipeline>>>);

impl Pipelines {
    pub fn get(&self, gpu: &Gpu, shader: Shader) -> Result<Arc<Pipeline>, Error> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = known.get(&shader).and_then(Weak::upgrade) {
            return Ok(pipeline);
        }
        // Sweeping only when the table is about to grow keeps the cost constant for each entry.
        if known.len() == known.capacity() {
            known.retain(|_, pipeline| pipeline.strong_count() > 0);
        }
        let pipeline = Arc::new(compile(gpu, &shader)?);
        known.insert(shader, Arc::downgrade(&pipeline));
        Ok(pipeline)
    }
}

fn compile(gpu: &Gpu, shader: &Shader) -> Result<Pipeline, Error> {
    let kernel = rlx_kernel::vectorize(&shader.kernel, 0);
    let work = work::measure(&kernel)?;
    let source = wgsl::print(&kernel, &shader.bindings)?;
    tracing::trace!("compiling\n{source}");
    gpu.checked(|| {
        let module = gpu.device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        });
        let layout = bind_group_layout(&gpu.device, wgsl::binding_count(&shader.bindings));
        let pipeline_layout = gpu.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&layout)],
            ..Default::default()
        });
        let compute = gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                // The first contents of scratch are unspecified.
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Pipeline { compute, layout, work }
    })
}

/// The uniform block, then the segments. One buffer cannot be bound both to read and to write.
fn bind_group_layout(device: &wgpu::Device, segments: usize) -> wgpu::BindGroupLayout {
    let entry = |binding: u32| {
        let is_block = binding == 0;
        let storage = wgpu::BufferBindingType::Storage { read_only: false };
        wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: if is_block { wgpu::BufferBindingType::Uniform } else { storage },
                has_dynamic_offset: is_block,
                min_binding_size: None,
            },
            count: None,
        }
    };
    let entries: Vec<_> = (0..=segments as u32).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}
