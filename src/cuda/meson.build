have_cuda = add_languages('cuda', required: get_option('cuda'), native: false)
if have_cuda
  # dependency('cuda') would leave the paths to nvcc, but the host code is built and linked without
  # it. Only nvcc knows where its own toolkit is. Debian's names no folder, since it lies in /usr.
  fs = import('fs')
  nvcc = meson.get_compiler('cuda')
  steps = run_command(nvcc.cmd_array()[-1], '--dryrun', '-E', '-x', 'cu', '/dev/null', check: true).stderr()
  toolkit = '/usr'
  foreach word : steps.split('"')
    if word.startswith('-I') and fs.exists(word.substring(2) / 'cuda_runtime_api.h')
      toolkit = fs.parent(word.substring(2))
    endif
  endforeach
  cuda_library_dir = toolkit / (fs.is_dir(toolkit / 'lib64') ? 'lib64' : 'lib')
  # A static runtime, with NVRTC and cuBLAS shared, lets programs start on a machine without a driver.
  cuda_deps = [cpp.find_library('rt', required: false)]
  foreach name : ['cudart_static', 'cublasLt', 'nvrtc']
    cuda_deps += cpp.find_library(name, dirs: cuda_library_dir, required: get_option('cuda'))
    have_cuda = have_cuda and cuda_deps[-1].found()
  endforeach
  if get_option('cuda').require(
    nvcc.version().version_compare('>=12'),
    error_message: 'C++20 needs CUDA 12 or later',
  ).disabled()
    have_cuda = false
  endif
endif

nccl = get_option('nccl').require(have_cuda, error_message: 'NCCL needs the CUDA part')
have_nccl = nccl.allowed() and cpp.has_header('nccl.h', args: '-I' + toolkit / 'include', required: nccl)

if not have_cuda
  cuda_objects = []
  cuda_deps = []
  cuda_library_dir = ''
  cuda_host_arguments = []
  cuda_host_sources = files('absent.cpp', 'collectives/absent.cpp')
  cuda_launchers = []
  subdir_done()
endif

# Constexpr host code such as Philox serves the kernels too, where libstdc++'s checks cannot run.
nvcc_arguments = ['--expt-relaxed-constexpr', '-U_GLIBCXX_ASSERTIONS']
if get_option('werror')
  nvcc_arguments += '--Werror=all-warnings'
endif
if toolkit != '/usr'
  cuda_deps += declare_dependency(compile_args: '-isystem' + toolkit / 'include')
  nvcc_arguments += ['-isystem', toolkit / 'include'] # or nvcc 12.0 warns about its own CUB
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

# Copies, casts, fills and small elementwise ops, which every program needs at once, and what uses CUB.
# Linking the objects with the C++ linker keeps nvlink out of the library and of its users' builds.
cuda_objects = static_library(
  'blksprs-built-in-kernels',
  'dense/any_elements.cu',
  'dense/sorting/block_sort.cu',
  'dense/sorting/radix_sort.cu',
  'sparse/layouts.cu',
  include_directories: [public_includes, internal_includes],
  cuda_args: [nvcc_arguments, targets, '-Xcompiler=-fvisibility=hidden'],
  # With `debug`, Meson would pass -G, which turns off all optimisation of device code.
  # As one unit they parse CUB once, which is most of their cost.
  override_options: library_options + ['cuda_std=c++20', 'debug=false', 'unity=on'],
  pic: true,
  build_by_default: false,
).extract_all_objects(recursive: false)

# These are compiled at run time. Each is a .cuh file, with its launcher beside it.
kernels = [
  'attention/ampere/backward',
  'attention/ampere/decode',
  'attention/ampere/forward',
  'attention/ampere/query_gradients',
  'attention/gradients/gradient_sums',
  'attention/gradients/query_sums',
  'attention/gradients/redo_gradients',
  'attention/hopper/backward',
  'attention/hopper/forward',
  'attention/hopper/query_gradients',
  'attention/hopper/sweep_passes',
  'attention/key_splits',
  'attention/pages/pages',
  'attention/plan/functions',
  'attention/plan/packing',
  'attention/plan/planner',
  'attention/scores/terms',
  'attention/selected/choice',
  'attention/selected/entries',
  'attention/streamed/backward',
  'attention/streamed/forward',
  'dense/fusion/fusion',
  'dense/grouped/grouped',
  'dense/indexing/indexing',
  'dense/matmul/one_row',
  'dense/matmul/hopper_gelu',
  'dense/matmul/small',
  'dense/optimizer',
  'dense/random',
  'dense/rotary',
  'dense/sorting/scan',
  'dense/sorting/sorting',
  'runtime/timer',
  'sparse/blocks',
  'sparse/indexing/indexing',
  'sparse/indexing/within_rows',
  'sparse/matmul/elements',
  'sparse/matmul/hopper_strips',
  'sparse/matmul/merged_blocks',
  'sparse/matmul/squares',
  'sparse/matmul/strip_list',
  'sparse/matmul/through_dense',
  'sparse/matmul/transposed_copy',
  'sparse/rows',
  'sparse/tiny_blocks',
  'tile/aligned_rows',
]

cuda_host_sources = files(
  'attention/arguments.cpp',
  'attention/attention.cpp',
  'attention/bias.cpp',
  'attention/choice.cpp',
  'attention/hopper/tasks.cpp',
  'attention/kinds.cpp',
  'attention/plan/schedule.cpp',
  'attention/scores/hoisting.cpp',
  'attention/scores/score_type.cpp',
  'attention/selected/passes.cpp',
  'attention/selected/tiling.cpp',
  'attention/strands.cpp',
  'backend.cpp',
  'dense/elementwise.cpp',
  'dense/fusion/row_writer.cpp',
  'dense/fusion/tiling.cpp',
  'dense/grouped/activation_type.cpp',
  'dense/matmul/cublas.cpp',
  'dense/matmul/matmul.cpp',
  'dense/normalization.cpp',
  'dense/reduction.cpp',
  'dense/softmax.cpp',
  'expr/source_writer.cpp',
  'runtime/memory/allocator.cpp',
  'runtime/memory/block_pools.cpp',
  'runtime/compiler/binary.cpp',
  'runtime/compiler/kernel.cpp',
  'runtime/compiler/loader.cpp',
  'runtime/compiler/nvrtc.cpp',
  'runtime/callers_graph.cpp',
  'runtime/context.cpp',
  'runtime/device_runtime.cpp',
  'runtime/driver.cpp',
  'runtime/graph.cpp',
  'runtime/index_faults.cpp',
  'runtime/launch.cpp',
  'runtime/stopwatch.cpp',
  'runtime/task_counter.cpp',
  'runtime/tensor_map.cpp',
  'runtime/tuning.cpp',
  'sparse/layout_view.cpp',
  'sparse/matmul/matmul.cpp',
  'sparse/matmul/operands.cpp',
  'sparse/matmul/product.cpp',
  'tile/matrix_stack.cpp',
  'tile/values.cpp',
)
cuda_host_sources += have_nccl ? files('collectives/nccl.cpp', 'collectives/watchdog.cpp') : files('collectives/absent.cpp')

# These share a launcher.
kernel_files = files(
  'attention/selected/backward.cuh',
  'attention/selected/forward.cuh',
  'attention/selected/merges.cuh',
  'attention/selected/ranking.cuh',
  'attention/selected/redo.cuh',
  'dense/grouped/hopper.cuh',
)
cuda_launchers = []
foreach name : kernels
  kernel_files += files(name + '.cuh')
  cuda_launchers += files(name + '.cpp')
endforeach
cuda_launchers += custom_target(
  input: ['runtime/compiler/launch_checks.cuh', kernel_files],
  output: 'embedded_files.cpp',
  depfile: 'embedded_files.d',
  command: [find_program('runtime/compiler/embed.py'), '@OUTPUT@', '@DEPFILE@', meson.project_source_root() / 'src', '@INPUT@'],
)
# The kernels' arguments have `#pragma unroll`, and GCC remarks on the alignment of tensor maps.
cuda_host_arguments = ['-Wno-unknown-pragmas', '-Wno-psabi']
