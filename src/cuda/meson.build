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
  'attention/ampere/backward.cu',
  'attention/ampere/decode.cu',
  'attention/ampere/forward.cu',
  'attention/ampere/term_gradients.cu',
  'attention/group_sums.cu',
  'attention/key_splits.cu',
  'attention/pairwise.cu',
  'attention/plan/planner.cu',
  'attention/query_sums.cu',
  'dense/elementwise.cu',
  'dense/indexing.cu',
  'dense/matmul/small.cu',
  'dense/normalization/in_registers.cu',
  'dense/normalization/normalization.cu',
  'dense/optimizer.cu',
  'dense/random.cu',
  'dense/reduction.cu',
  'dense/rotary.cu',
  'dense/softmax.cu',
  'dense/sorting/radix_sort.cu',
  'dense/sorting/sorting.cu',
  'runtime/timer.cu',
  'sparse/blocks.cu',
  'sparse/indexing/indexing.cu',
  'sparse/indexing/within_rows.cu',
  'sparse/layouts.cu',
  'sparse/matmul/matmul.cu',
  'sparse/matmul/squares.cu',
  'sparse/matmul/strips.cu',
  'sparse/matmul/transposed_copy.cu',
  'sparse/rows.cu',
)
# These need sm_90a whatever the other targets are, and run on nothing else.
hopper_sources = files(
  'attention/hopper/backward.cu',
  'attention/hopper/forward.cu',
  'attention/hopper/query_gradients.cu',
  'attention/hopper/sweep_passes.cu',
  'dense/matmul/hopper_gelu.cu',
  'sparse/matmul/hopper_strips.cu',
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
  'attention/attention.cpp',
  'attention/choice.cpp',
  'backend.cpp',
  'dense/matmul/cublas.cpp',
  'dense/matmul/matmul.cpp',
  'runtime/allocator.cpp',
  'runtime/block_pools.cpp',
  'runtime/context.cpp',
  'runtime/device_runtime.cpp',
  'runtime/graph.cpp',
  'runtime/index_faults.cpp',
  'runtime/launch.cpp',
  'runtime/stopwatch.cpp',
  'runtime/task_counter.cpp',
  'runtime/tensor_map.cpp',
  'runtime/tuning.cpp',
  'sparse/matmul/half_products.cpp',
  'tile/aligned_rows.cpp',
)
