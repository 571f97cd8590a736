doctest = dependency('doctest', include_type: 'system')

test_sources = files(
  'autograd/anomaly_test.cpp',
  'autograd/autograd_test.cpp',
  'autograd/captured_step_test.cpp',
  'autograd/checkpoint_test.cpp',
  'core/expr/expr_test.cpp',
  'core/layout/layout_test.cpp',
  'core/layout/tables_test.cpp',
  'core/pattern/function_test.cpp',
  'core/pattern/neighborhood_test.cpp',
  'core/pattern/pattern_test.cpp',
  'core/pattern/strands_test.cpp',
  'core/runtime/disk_cache_test.cpp',
  'core/runtime/memory_test.cpp',
  'core/runtime/profiler_test.cpp',
  'core/runtime/threads_test.cpp',
  'core/tensor/assignment_test.cpp',
  'core/tensor/tensor_test.cpp',
  'cpu/fork_test.cpp',
  'cpu/shared_work_test.cpp',
  'distributed/collectives_test.cpp',
  'distributed/data_parallel_test.cpp',
  'distributed/launch_test.cpp',
  'distributed/sequence_test.cpp',
  'docs/pictures_test.cpp',
  'io/load_test.cpp',
  'io/save_test.cpp',
  'io/sharing_test.cpp',
  'main.cpp',
  'nn/decoder_test.cpp',
  'nn/loss_scaler_test.cpp',
  'nn/native_sparse_attention_test.cpp',
  'nn/nn_test.cpp',
  'nn/own_optimizer_test.cpp',
  'nn/paged_cache_test.cpp',
  'nn/parameters_test.cpp',
  'nn/sparse_weights_test.cpp',
  'op_table/calls.cpp',
  'op_table/checks.cpp',
  'op_table/every_op_test.cpp',
  'op_table/inputs.cpp',
  'ops/attention/attention_cases.cpp',
  'ops/attention/attention_test.cpp',
  'ops/attention/choosing_test.cpp',
  'ops/attention/decoding_test.cpp',
  'ops/attention/extremes_test.cpp',
  'ops/attention/hidden_test.cpp',
  'ops/attention/kernel_sizes_test.cpp',
  'ops/attention/option_cases.cpp',
  'ops/attention/options_test.cpp',
  'ops/attention/pages_cases.cpp',
  'ops/attention/passes.cpp',
  'ops/attention/regrouping_test.cpp',
  'ops/attention/score_cases.cpp',
  'ops/attention/score_test.cpp',
  'ops/attention/selected_test.cpp',
  'ops/attention/selection_cases.cpp',
  'ops/checking/check_test.cpp',
  'ops/dense/elementwise_cases.cpp',
  'ops/dense/fuse_test.cpp',
  'ops/dense/fused_cases.cpp',
  'ops/dense/indexing_cases.cpp',
  'ops/dense/matmul_cases.cpp',
  'ops/dense/normalization_cases.cpp',
  'ops/dense/precision_test.cpp',
  'ops/dense/random_cases.cpp',
  'ops/dense/reduction_cases.cpp',
  'ops/dense/rotary_cases.cpp',
  'ops/dense/shifting_cases.cpp',
  'ops/dense/sizes_test.cpp',
  'ops/dense/softmax_cases.cpp',
  'ops/dense/sorting_cases.cpp',
  'ops/dense/views_cases.cpp',
  'ops/errors_test.cpp',
  'ops/sparse/blocks_cases.cpp',
  'ops/sparse/conformance_test.cpp',
  'ops/sparse/elementwise_cases.cpp',
  'ops/sparse/indexing_cases.cpp',
  'ops/sparse/matmul_cases.cpp',
  'ops/sparse/rows_cases.cpp',
  'ops/sparse/sparse_test.cpp',
  'support/random_patterns.cpp',
  'support/random_scores.cpp',
  'support/selections.cpp',
  'support/support.cpp',
)
tested_programs = [mpi_module]
tested_libraries = [internal_library]

pages = files('../README.md')
foreach name : ['attention', 'compiling', 'decoding', 'distributed', 'embedding', 'files', 'fuse', 'kernels', 'patterns', 'scores', 'selection', 'sparse', 'sparse-weights', 'tensors', 'training', 'tutorial']
  pages += files(f'../docs/@name@.md')
endforeach
doc_samples = static_library(
  'doc-samples',
  custom_target(input: pages, output: 'doc_samples.cpp', command: [find_program('docs/extract_samples.py'), '@OUTPUT@', '@INPUT@']),
  include_directories: public_includes,
  gnu_symbol_visibility: 'inlineshidden',
  cpp_args: '-Wno-unused-variable', # a sample may end with its result
  dependencies: [eigen_headers, doctest],
  override_options: ['optimization=0'],
)

subdir('bad_input')
subdir('graphs')
subdir('large')
subdir('pytorch')

if have_cuda
  test_sources += files(
    'cuda/attention/planner_test.cpp',
    'cuda/brief_test.cpp',
    'cuda/choice_test.cpp',
    'cuda/fusion_test.cpp',
    'cuda/grouped_test.cpp',
    'cuda/kernels_test.cpp',
    'cuda/sparse_blocks_test.cpp',
    'cuda/sparse_products_test.cpp',
    'cuda/runtime/block_pools_test.cpp',
    'cuda/runtime/compiler_test.cpp',
    'cuda/runtime/graph_test.cpp',
    'cuda/runtime/runtime_test.cpp',
    'cuda/runtime/streams_test.cpp',
    'cuda/tile/batch_offsets_test.cpp',
    'cuda/tile/divisor_test.cpp',
    'cuda/yielding.cpp',
  )
endif
if get_option('examples')
  test_sources += files('examples/char_lm_test.cpp', 'examples/examples_test.cpp', 'examples/gpt2_test.cpp')
  test_sources += have_cuda ? files('examples/precompile_test.cpp') : []
  tested_libraries += lm_parts
  tested_programs += example_programs
  executable('lm-logits', 'examples/lm_logits.cpp', link_with: lm_parts, dependencies: blksprs_dep, override_options: ['optimization=0'])
endif

tests = executable(
  'blksprs-tests',
  test_sources,
  include_directories: [public_includes, internal_includes, include_directories('pch')],
  cpp_pch: 'pch/tests_pch.hpp',
  cpp_args: ['-DBLKSPRS_SOURCE_ROOT="@0@"'.format(meson.project_source_root()), cuda_host_arguments],
  link_with: tested_libraries,
  link_whole: doc_samples,
  gnu_symbol_visibility: 'inlineshidden',
  link_language: 'cpp',
  dependencies: [eigen_headers, json_headers, doctest, link_deps],
  # The work is in the library, and optimising the tests would take longer than running them.
  override_options: ['optimization=0'],
)
test('blksprs', tests, depends: tested_programs, timeout: 1200)

# The tests that start threads, alone, so that a build for TSan is short.
if 'thread' in get_option('b_sanitize')
  executable(
    'blksprs-thread-tests',
    'autograd/autograd_test.cpp',
    'autograd/checkpoint_test.cpp',
    'core/runtime/disk_cache_test.cpp',
    'core/runtime/profiler_test.cpp',
    'core/runtime/threads_test.cpp',
    'cpu/shared_work_test.cpp',
    'main.cpp',
    'support/support.cpp',
    include_directories: [public_includes, internal_includes],
    link_with: internal_library,
    gnu_symbol_visibility: 'inlineshidden',
    link_language: 'cpp',
    dependencies: [doctest, link_deps],
    override_options: ['optimization=0'],
    build_by_default: false,
  )
endif

executable('resave', 'io/resave.cpp', dependencies: blksprs_dep)
