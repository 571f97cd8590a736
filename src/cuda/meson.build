have_cuda = add_languages('cuda', required: get_option('cuda'), native: false)
if have_cuda
  # dependency('cuda') would leave the paths to nvcc, but the host code is built and linked without it.
  fs = import('fs')
  nvcc = find_program(meson.get_compiler('cuda').cmd_array()[-1])
  toolkit = fs.parent(fs.parent(nvcc.full_path()))
  if not fs.exists(toolkit / 'include/cuda_runtime_api.h')
    toolkit = '/usr/local/cuda'
  endif
  # A static runtime and a shared cuBLAS let programs start on a machine without a driver.
  cuda_library_dir = toolkit / (fs.is_dir(toolkit / 'lib64') ? 'lib64' : 'lib')
  cuda_deps = [cpp.find_library('dl', required: false), cpp.find_library('rt', required: false)]
  foreach name : ['cudart_static', 'cublasLt']
    cuda_deps += cpp.find_library(name, dirs: cuda_library_dir, required: get_option('cuda'))
    have_cuda = have_cuda and cuda_deps[-1].found()
  endforeach
  if get_option('cuda').require(
    meson.get_compiler('cuda').version().version_compare('>=12'),
    error_message: 'C++20 needs CUDA 12 or later',
  ).disabled()
    have_cuda = false
  endif
endif

if not have_cuda
  cuda_objects = []
  cuda_deps = []
  cuda_library_dir = ''
  cuda_host_sources = files('absent.cpp')
  subdir_done()
endif

# Constexpr host code such as Philox serves the kernels too, where libstdc++'s checks cannot run.
nvcc_arguments = ['--expt-relaxed-constexpr', '-U_GLIBCXX_ASSERTIONS']
if get_option('werror')
  nvcc_arguments += '--Werror=all-warnings'
endif
targets = []
portable_architecture = ''
foreach architecture : get_option('gpu_architectures')
  targets += f'-gencode=arch=compute_@architecture@,code=sm_@architecture@'
  if not architecture.endswith('a') and not architecture.endswith('f')
    portable_architecture = architecture
  endif
endforeach
if portable_architecture != ''
  targets += f'-gencode=arch=compute_@portable_architecture@,code=compute_@portable_architecture@'
endif

portable_sources = files(
  'attention/backward.cu',
  'attention/decode.cu',
  'attention/forward.cu',
  'attention/generic.cu',
  'attention/group_sums.cu',
  'attention/key_splits.cu',
  'attention/planner.cu',
  'attention/query_sums.cu',
  'attention/term_gradients.cu',
  'elementwise.cu',
  'indexing.cu',
  'norm.cu',
  'norm_in_registers.cu',
  'optimizer.cu',
  'radix_sort.cu',
  'random.cu',
  'reduction.cu',
  'rotary.cu',
  'small_product.cu',
  'softmax.cu',
  'sorting.cu',
  'sparse/blocks.cu',
  'sparse/indexing.cu',
  'sparse/layouts.cu',
  'sparse/matmul.cu',
  'sparse/matmul_tensor_cores.cu',
  'sparse/rows.cu',
  'sparse/strips.cu',
  'sparse/within_rows.cu',
  'timer.cu',
  'transposed_copy.cu',
)
# These need sm_90a whatever the other targets are, and run on nothing else.
hopper_sources = files(
  'attention/hopper_backward.cu',
  'attention/hopper_forward.cu',
  'attention/hopper_query_gradients.cu',
  'attention/hopper_sweep.cu',
  'hopper_gelu_product.cu',
  'sparse/hopper_matmul.cu',
)

# Linking the objects with the C++ linker keeps nvlink out of the library and of its users' builds.
cuda_objects = []
foreach name, kernels : {
  'portable': [portable_sources, targets],
  'hopper': [hopper_sources, '-gencode=arch=compute_90a,code=sm_90a'],
}
  cuda_objects += static_library(
    f'blksprs-@name@-kernels',
    kernels[0],
    include_directories: [public_includes, internal_includes],
    cuda_args: [nvcc_arguments, kernels[1], '-Xcompiler=-fvisibility=hidden'],
    # Unoptimised, a warpgroup could not hand its registers to another.
    override_options: ['cuda_std=c++20'] + (name == 'hopper' ? ['optimization=3'] : []),
    pic: true,
    build_by_default: false,
  ).extract_all_objects(recursive: false)
endforeach

if toolkit != '/usr'
  cuda_deps += declare_dependency(compile_args: '-isystem' + toolkit / 'include')
endif
cuda_host_sources = files(
  'aligned_rows.cpp',
  'allocator.cpp',
  'attention/attention.cpp',
  'attention/choice.cpp',
  'backend.cpp',
  'block_pools.cpp',
  'context.cpp',
  'cublas.cpp',
  'device_runtime.cpp',
  'graph.cpp',
  'index_faults.cpp',
  'launch.cpp',
  'matmul.cpp',
  'sparse/half_products.cpp',
  'stopwatch.cpp',
  'task_counter.cpp',
  'tensor_map.cpp',
  'tuning.cpp',
)
