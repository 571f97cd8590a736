cpp = meson.get_compiler('cpp')
internal_includes = include_directories('.')

# Only their headers are used, so the pkg-config file names none of them.
fmt_headers = dependency('fmt', version: '>=8').partial_dependency(compile_args: true, includes: true)
eigen_headers = dependency('eigen3', version: '>=3.4', include_type: 'system').partial_dependency(
  compile_args: true,
  includes: true,
)

json_headers = dependency('nlohmann_json', version: '>=3.9', include_type: 'system').partial_dependency(
  compile_args: true,
  includes: true,
)

cpu_arguments = [
  # Linked statically, our Eigen would mix with a program's own, which may align memory differently.
  '-DEigen=BlksprsEigen',
  '-DEIGEN_DONT_PARALLELIZE', # the kernels share out the work themselves
  '-DEIGEN_FAST_MATH=0', # the fast forms of sqrt and tanh are too coarse for a reference
  # These let loops with comparisons and square roots vectorise; results are unchanged.
  '-fno-trapping-math',
  '-fno-math-errno',
]
if get_option('native')
  cpu_arguments += cpp.get_supported_arguments(
    '-march=native',
    '-mtune=generic', # GCC 12's tuning for Zen costs Eigen's matrix product a fifth of its speed
    # GCC 12 warns about its own AVX-512 headers.
    '-Wno-maybe-uninitialized',
    '-Wno-uninitialized',
  )
endif

cpu_sources = files(
  'cpu/attention/attention.cpp',
  'cpu/attention/selection.cpp',
  'cpu/backend.cpp',
  'cpu/dense/elementwise.cpp',
  'cpu/dense/fusion.cpp',
  'cpu/dense/grouped.cpp',
  'cpu/dense/indexing.cpp',
  'cpu/dense/matmul.cpp',
  'cpu/dense/normalization.cpp',
  'cpu/dense/optimizer.cpp',
  'cpu/dense/random.cpp',
  'cpu/dense/reduction.cpp',
  'cpu/dense/rotary.cpp',
  'cpu/dense/softmax.cpp',
  'cpu/dense/sorting.cpp',
  'cpu/device_runtime.cpp',
  'cpu/expr/functions.cpp',
  'cpu/expr/interpreter.cpp',
  'cpu/expr/summary.cpp',
  'cpu/parallel.cpp',
  'cpu/sparse/blocks.cpp',
  'cpu/sparse/indexing.cpp',
  'cpu/sparse/layouts.cpp',
  'cpu/sparse/matmul.cpp',
  'cpu/sparse/rows.cpp',
)

sources = files(
  'autograd/attach.cpp',
  'autograd/backward.cpp',
  'autograd/captured_gradients.cpp',
  'autograd/captured_step.cpp',
  'autograd/checkpoint.cpp',
  'autograd/modes.cpp',
  'autograd/node.cpp',
  'autograd/retracing.cpp',
  'core/expr/bounder.cpp',
  'core/expr/code.cpp',
  'core/expr/derivatives.cpp',
  'core/expr/expr.cpp',
  'core/expr/formula.cpp',
  'core/kernels/dense/elementwise.cpp',
  'core/kernels/dense/fusion.cpp',
  'core/kernels/dense/indexing.cpp',
  'core/kernels/dense/matmul.cpp',
  'core/kernels/dense/reduction.cpp',
  'core/layout/algebra.cpp',
  'core/layout/layout.cpp',
  'core/layout/rearrangement.cpp',
  'core/layout/top_k_and_random.cpp',
  'core/pattern/excerpt.cpp',
  'core/pattern/intervals.cpp',
  'core/pattern/key_bits.cpp',
  'core/pattern/key_bounds.cpp',
  'core/pattern/mask_function.cpp',
  'core/pattern/neighborhood.cpp',
  'core/pattern/pattern.cpp',
  'core/pattern/plan.cpp',
  'core/pattern/plan_capacity.cpp',
  'core/pattern/segments.cpp',
  'core/pattern/selection.cpp',
  'core/pattern/sequence_patterns.cpp',
  'core/pattern/strands.cpp',
  'core/pattern/tile_walk.cpp',
  'core/pattern/visible_keys.cpp',
  'core/runtime/generator.cpp',
  'core/runtime/host_memory.cpp',
  'core/runtime/op_scope.cpp',
  'core/runtime/replay_setup.cpp',
  'core/runtime/runtime.cpp',
  'core/runtime/settings.cpp',
  'core/runtime/streams.cpp',
  'core/tensor/checks.cpp',
  'core/tensor/copy.cpp',
  'core/tensor/lender.cpp',
  'core/tensor/read_log.cpp',
  'core/tensor/sealed_tensor.cpp',
  'core/tensor/shape.cpp',
  'core/tensor/shape_arithmetic.cpp',
  'core/tensor/strided_loop.cpp',
  'core/tensor/tensor.cpp',
  'io/block_rows.cpp',
  'io/bsr.cpp',
  'io/stored_types.cpp',
  'nn/gradients.cpp',
  'nn/key_value_cache.cpp',
  'nn/layers.cpp',
  'nn/optimizers.cpp',
  'nn/transformer.cpp',
  'ops/attention/attention.cpp',
  'ops/attention/boxes.cpp',
  'ops/attention/problem.cpp',
  'ops/attention/score.cpp',
  'ops/attention/selection.cpp',
  'ops/attention/sparse_operands.cpp',
  'ops/attention/stored_scores.cpp',
  'ops/autocast.cpp',
  'ops/dense/creation.cpp',
  'ops/dense/cross_entropy.cpp',
  'ops/dense/elementwise/arithmetic.cpp',
  'ops/dense/elementwise/comparison.cpp',
  'ops/dense/elementwise/in_place.cpp',
  'ops/dense/elementwise/unary.cpp',
  'ops/dense/fusion/fused_op.cpp',
  'ops/dense/fusion/gradient.cpp',
  'ops/dense/indexing.cpp',
  'ops/dense/joining.cpp',
  'ops/dense/matmul/linear.cpp',
  'ops/dense/matmul/matmul.cpp',
  'ops/dense/normalization.cpp',
  'ops/dense/random.cpp',
  'ops/dense/reduction.cpp',
  'ops/dense/rotary.cpp',
  'ops/dense/shifting.cpp',
  'ops/dense/softmax.cpp',
  'ops/dense/sorting.cpp',
  'ops/dense/views.cpp',
  'ops/fuse.cpp',
  'ops/sparse/addressing.cpp',
  'ops/sparse/blksprs_tensor.cpp',
  'ops/sparse/blocks/conversion.cpp',
  'ops/sparse/blocks/rearrange.cpp',
  'ops/sparse/elementwise.cpp',
  'ops/sparse/fusion.cpp',
  'ops/sparse/indexing.cpp',
  'ops/sparse/layouts.cpp',
  'ops/sparse/masks.cpp',
  'ops/sparse/matmul.cpp',
  'ops/sparse/rows.cpp',
  'ops/support.cpp',
)

# Little of a program's time is spent in these, and light optimisation builds them a third sooner.
cold_sources = files(
  'autograd/anomaly.cpp',
  'core/expr/print.cpp',
  'core/kernels/dense/grouped.cpp',
  'core/pattern/shading.cpp',
  'core/runtime/disk/disk_cache.cpp',
  'core/runtime/disk/kernel_cache.cpp',
  'core/runtime/disk/whole_file.cpp',
  'core/runtime/fail.cpp',
  'core/runtime/op_timings.cpp',
  'core/runtime/profiler.cpp',
  'core/tensor/print.cpp',
  'io/archive.cpp',
  'io/safetensors_index.cpp',
  'io/safetensors_reader.cpp',
  'io/safetensors_writer.cpp',
  'io/svg.cpp',
  'nn/capturable_update.cpp',
  'nn/decoder.cpp',
  'nn/loss_scaler.cpp',
  'nn/mlps.cpp',
  'nn/module.cpp',
  'nn/muon.cpp',
  'nn/native_sparse_attention.cpp',
  'nn/optimizer_files.cpp',
  'nn/paged_cache.cpp',
  'nn/saved_state.cpp',
  'nn/schedule.cpp',
  'nn/self_attention.cpp',
  'nn/sparse_linear.cpp',
  'ops/attention/alibi.cpp',
  'ops/attention/pages.cpp',
  'ops/attention/weights.cpp',
  'ops/checking/gradcheck.cpp',
  'ops/checking/reference_check.cpp',
  'ops/checking/support.cpp',
  'ops/dense/matmul/grouped.cpp',
  'ops/dense/multinomial.cpp',
)

# The PyTorch package leaves several processes to PyTorch.
if not get_option('python')
  cold_sources += files(
    'distributed/channels.cpp',
    'distributed/collectives.cpp',
    'distributed/data_parallel.cpp',
    'distributed/launcher.cpp',
    'distributed/peers.cpp',
    'distributed/process_group.cpp',
    'distributed/sequence/dealing.cpp',
    'distributed/sequence/divided_sequence.cpp',
    'distributed/sequence/itinerary.cpp',
    'distributed/sequence/passes.cpp',
  )
endif

# Before Meson 1.8 a subproject's default build type is ignored, and the parent's default is `debug`.
library_options = []
if meson.is_subproject() and meson.version().version_compare('<1.8') and get_option('optimization') == '0'
  message('The library is optimised all the same; -Doptimization=g builds it for debugging')
  library_options = ['optimization=3', 'b_ndebug=true']
endif

# Most of a file's time goes to templates that its neighbours use too. The fuzzers replace single files.
if get_option('joined') and not get_option('fuzzers')
  joined = ['unity=on', 'unity_size=10']
else
  joined = []
endif

# Only the CPU's kernels gain from the highest level.
is_optimised = library_options != [] or get_option('optimization') in ['2', '3']
host_options = library_options + (is_optimised ? ['optimization=2'] : [])
cold_options = library_options + (is_optimised ? ['optimization=1'] : [])

subdir('cuda')

link_deps = [dependency('openmp'), dependency('threads'), cpp.find_library('dl', required: false), cuda_deps]

library_settings = {
  'include_directories': [public_includes, internal_includes, include_directories('pch')],
  'dependencies': [fmt_headers, eigen_headers, json_headers, link_deps],
  'gnu_symbol_visibility': 'inlineshidden',
  'pic': true,
}
# A small op is mostly calls between the library's own functions, which need not go through the PLT.
library_arguments = cpu_arguments + cpp.get_supported_arguments('-fno-semantic-interposition', '-fno-plt')
if joined != []
  library_arguments += cpp.get_supported_arguments('-Wno-subobject-linkage') # GCC takes each file for a header
endif

cpu_library = static_library(
  'blksprs-cpu',
  cpu_sources,
  cpp_pch: 'pch/cpu_pch.hpp',
  cpp_args: library_arguments,
  override_options: library_options,
  kwargs: library_settings,
)

cold_library = static_library(
  'blksprs-cold',
  cold_sources,
  cpp_pch: 'pch/library_pch.hpp',
  cpp_args: library_arguments,
  override_options: cold_options + joined,
  kwargs: library_settings,
)

host_settings = library_settings + {
  'cpp_pch': 'pch/library_pch.hpp',
  'cpp_args': [library_arguments, cuda_host_arguments],
}
host_library = static_library('blksprs-host', sources, cuda_host_sources, override_options: host_options + joined, kwargs: host_settings)

objects = cuda_objects
foreach part : [cpu_library, cold_library, host_library]
  objects = [objects, part.extract_all_objects(recursive: false)]
endforeach

# The tests link this, since they reach what the library hides. The launchers all use the same
# names, so each is compiled alone.
internal_library = static_library(
  'blksprs-internal',
  cuda_launchers,
  configure_file(input: 'core/runtime/version.cpp.in', output: 'version.cpp', configuration: {'version': meson.project_version()}),
  objects: objects,
  override_options: host_options,
  kwargs: host_settings,
)

mpi = dependency('mpi', language: 'cpp', required: get_option('mpi').disable_auto_if(get_option('python')), include_type: 'system')
mpi_module = []
if mpi.found()
  mpi_module = shared_module(
    'blksprs-mpi',
    'distributed/mpi/link.cpp',
    include_directories: [public_includes, internal_includes],
    cpp_args: ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX'],
    dependencies: mpi,
    gnu_symbol_visibility: 'hidden',
    override_options: cold_options,
    install: true,
  )
endif

libblksprs = library(
  'blksprs',
  objects: internal_library.extract_all_objects(recursive: true),
  link_args: ['-Wl,-Bsymbolic-functions', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: ['exports.map', mpi_module], # so that building a program builds the module too
  dependencies: link_deps,
  link_language: 'cpp',
  version: meson.project_version(),
  build_by_default: not get_option('python'),
  install: not get_option('python'),
  install_rpath: cuda_library_dir,
)
