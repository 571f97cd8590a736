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
  cuda_deps = [cpp.find_library('dl', required: false), cpp.find_library('rt', required: false)]
  foreach name : ['cudart_static', 'cublas']
    cuda_deps += cpp.find_library(name, dirs: [toolkit / 'lib64', toolkit / 'lib'], required: get_option('cuda'))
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
  cuda_host_sources = files('absent.cpp')
  subdir_done()
endif

# Constexpr host code such as Philox serves the kernels too, where libstdc++'s checks cannot run.
nvcc_arguments = ['--expt-relaxed-constexpr', '-U_GLIBCXX_ASSERTIONS']
if get_option('werror')
  nvcc_arguments += '--Werror=all-warnings'
endif
portable_architecture = ''
foreach architecture : get_option('gpu_architectures')
  nvcc_arguments += f'-gencode=arch=compute_@architecture@,code=sm_@architecture@'
  if not architecture.endswith('a') and not architecture.endswith('f')
    portable_architecture = architecture
  endif
endforeach
if portable_architecture != ''
  nvcc_arguments += f'-gencode=arch=compute_@portable_architecture@,code=compute_@portable_architecture@'
endif

# Linking the objects with the C++ linker keeps nvlink out of the library and of its users' builds.
cuda_objects = static_library(
  'blksprs-kernels',
  files(
    'attention/backward.cu',
    'attention/forward.cu',
    'attention/generic.cu',
    'elementwise.cu',
    'indexing.cu',
    'norm.cu',
    'optimizer.cu',
    'radix_sort.cu',
    'random.cu',
    'reduction.cu',
    'softmax.cu',
    'sorting.cu',
    'sparse/blocks.cu',
    'sparse/indexing.cu',
    'sparse/layouts.cu',
    'sparse/matmul.cu',
    'sparse/matmul_tensor_cores.cu',
    'sparse/rows.cu',
    'sparse/within_rows.cu',
    'timer.cu',
  ),
  include_directories: [public_includes, internal_includes],
  cuda_args: nvcc_arguments,
  override_options: ['cuda_std=c++20'],
  pic: true,
  build_by_default: false,
).extract_all_objects(recursive: false)

if toolkit != '/usr'
  cuda_deps += declare_dependency(compile_args: '-isystem' + toolkit / 'include')
endif
cuda_host_sources = files(
  'aligned_rows.cpp',
  'allocator.cpp',
  'attention/attention.cpp',
  'backend.cpp',
  'context.cpp',
  'device_runtime.cpp',
  'index_faults.cpp',
  'matmul.cpp',
)
