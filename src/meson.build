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

sources = files(
  'autograd/anomaly.cpp',
  'autograd/attach.cpp',
  'autograd/backward.cpp',
  'autograd/captured_gradients.cpp',
  'autograd/captured_step.cpp',
  'autograd/checkpoint.cpp',
  'autograd/modes.cpp',
  'autograd/node.cpp',
  'core/checks.cpp',
  'core/copy.cpp',
  'core/fail.cpp',
  'core/generator.cpp',
  'core/host_memory.cpp',
  'core/intervals.cpp',
  'core/kernels/elementwise.cpp',
  'core/kernels/matmul.cpp',
  'core/kernels/norm.cpp',
  'core/kernels/reduction.cpp',
  'core/key_bits.cpp',
  'core/key_bounds.cpp',
  'core/layout.cpp',
  'core/layout_algebra.cpp',
  'core/layout_choice.cpp',
  'core/op_scope.cpp',
  'core/pattern.cpp',
  'core/print.cpp',
  'core/profile.cpp',
  'core/profiler.cpp',
  'core/read_log.cpp',
  'core/rearrangement.cpp',
  'core/recording.cpp',
  'core/runtime.cpp',
  'core/sealed_tensor.cpp',
  'core/segments.cpp',
  'core/sequence_patterns.cpp',
  'core/shading.cpp',
  'core/shape.cpp',
  'core/shapes.cpp',
  'core/tensor.cpp',
  'core/tile_bounds.cpp',
  'core/tile_plan.cpp',
  'core/tiling.cpp',
  'core/visible_keys.cpp',
  'cpu/attention.cpp',
  'cpu/backend.cpp',
  'cpu/blocks.cpp',
  'cpu/device_runtime.cpp',
  'cpu/elementwise.cpp',
  'cpu/indexing.cpp',
  'cpu/layouts.cpp',
  'cpu/matmul.cpp',
  'cpu/norm.cpp',
  'cpu/optimizer.cpp',
  'cpu/parallel.cpp',
  'cpu/random.cpp',
  'cpu/reduction.cpp',
  'cpu/rotary.cpp',
  'cpu/softmax.cpp',
  'cpu/sorting.cpp',
  'cpu/sparse_indexing.cpp',
  'cpu/sparse_matmul.cpp',
  'cpu/sparse_rows.cpp',
  'io/archive.cpp',
  'io/block_rows.cpp',
  'io/bsr.cpp',
  'io/safetensors_reader.cpp',
  'io/safetensors_writer.cpp',
  'io/svg.cpp',
  'io/whole_file.cpp',
  'nn/gradients.cpp',
  'nn/key_value_cache.cpp',
  'nn/layers.cpp',
  'nn/loss_scaler.cpp',
  'nn/module.cpp',
  'nn/optimizer_files.cpp',
  'nn/optimizers.cpp',
  'nn/saved_state.cpp',
  'nn/schedule.cpp',
  'nn/transformer.cpp',
  'ops/arithmetic.cpp',
  'ops/attention/alibi.cpp',
  'ops/attention/fused.cpp',
  'ops/attention/problem.cpp',
  'ops/attention/sparse.cpp',
  'ops/attention/weights.cpp',
  'ops/autocast.cpp',
  'ops/check_support.cpp',
  'ops/comparison.cpp',
  'ops/creation.cpp',
  'ops/dropout.cpp',
  'ops/gradcheck.cpp',
  'ops/in_place.cpp',
  'ops/indexing.cpp',
  'ops/joining.cpp',
  'ops/linear.cpp',
  'ops/matmul.cpp',
  'ops/normalization.cpp',
  'ops/reduction.cpp',
  'ops/reference_check.cpp',
  'ops/rotary.cpp',
  'ops/softmax.cpp',
  'ops/sorting.cpp',
  'ops/sparse/addressing.cpp',
  'ops/sparse/blksprs_tensor.cpp',
  'ops/sparse/conversion.cpp',
  'ops/sparse/elementwise.cpp',
  'ops/sparse/indexing.cpp',
  'ops/sparse/layouts_from_values.cpp',
  'ops/sparse/masks.cpp',
  'ops/sparse/matmul.cpp',
  'ops/sparse/rearrange.cpp',
  'ops/sparse/rows.cpp',
  'ops/support.cpp',
  'ops/unary.cpp',
  'ops/views.cpp',
)

subdir('cuda')

link_deps = [dependency('openmp'), dependency('threads'), cuda_deps]

# The tests link this, since they reach what the library hides.
internal_library = static_library(
  'blksprs-internal',
  sources,
  cuda_host_sources,
  configure_file(input: 'core/version.cpp.in', output: 'version.cpp', configuration: {'version': meson.project_version()}),
  objects: cuda_objects,
  include_directories: [public_includes, internal_includes, include_directories('pch')],
  cpp_pch: 'pch/library_pch.hpp',
  # A small op is mostly calls between the library's own functions, which need not go through the PLT.
  cpp_args: cpu_arguments + cpp.get_supported_arguments('-fno-semantic-interposition', '-fno-plt'),
  dependencies: [fmt_headers, eigen_headers, json_headers, link_deps],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

libblksprs = library(
  'blksprs',
  objects: internal_library.extract_all_objects(recursive: true),
  link_args: ['-Wl,-Bsymbolic-functions', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  dependencies: link_deps,
  link_language: 'cpp',
  version: meson.project_version(),
  install: true,
  install_rpath: cuda_library_dir,
)
