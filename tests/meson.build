doctest = dependency('doctest', include_type: 'system')

test_sources = files(
  'anomaly_test.cpp',
  'attention_options_test.cpp',
  'attention_test.cpp',
  'autograd_test.cpp',
  'captured_step_test.cpp',
  'check_test.cpp',
  'checkpoint_test.cpp',
  'conformance_test.cpp',
  'decoding_test.cpp',
  'errors_test.cpp',
  'io_test.cpp',
  'layout_test.cpp',
  'loss_scaler_test.cpp',
  'main.cpp',
  'memory_test.cpp',
  'nn_test.cpp',
  'op_table/attention_option_rows.cpp',
  'op_table/attention_rows.cpp',
  'op_table/calls.cpp',
  'op_table/checks.cpp',
  'op_table/elementwise_rows.cpp',
  'op_table/every_op_test.cpp',
  'op_table/fused_rows.cpp',
  'op_table/inputs.cpp',
  'op_table/layer_rows.cpp',
  'op_table/shape_rows.cpp',
  'op_table/sparse_movement_rows.cpp',
  'op_table/sparse_product_rows.cpp',
  'op_table/sparse_rows.cpp',
  'pattern_test.cpp',
  'precision_test.cpp',
  'profiler_test.cpp',
  'random_patterns.cpp',
  'save_test.cpp',
  'shared_work_test.cpp',
  'sharing_test.cpp',
  'sparse_test.cpp',
  'support.cpp',
  'tables_test.cpp',
  'tensor_test.cpp',
  'threads_test.cpp',
)
tested_programs = []
tested_libraries = [internal_library]

pages = files('../README.md')
foreach name : ['attention', 'embedding', 'files', 'kernels', 'patterns', 'sparse', 'tensors', 'training', 'tutorial']
  pages += files(f'../docs/@name@.md')
endforeach
doc_samples = static_library(
  'doc-samples',
  custom_target(input: pages, output: 'doc_samples.cpp', command: [find_program('extract_samples.py'), '@OUTPUT@', '@INPUT@']),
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
    'cuda_block_pools_test.cpp',
    'cuda_brief_test.cpp',
    'cuda_graph_test.cpp',
    'cuda_kernels_test.cpp',
    'cuda_planner_test.cpp',
    'cuda_runtime_test.cpp',
  )
endif
if get_option('examples')
  test_sources += files('char_lm_test.cpp', 'examples_test.cpp', 'gpt2_test.cpp')
  tested_libraries += gpt2_parts
  tested_programs += example_programs
endif

tests = executable(
  'blksprs-tests',
  test_sources,
  include_directories: [public_includes, internal_includes, include_directories('pch')],
  cpp_pch: 'pch/tests_pch.hpp',
  cpp_args: '-DBLKSPRS_SOURCE_ROOT="@0@"'.format(meson.project_source_root()),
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
executable(
  'blksprs-thread-tests',
  'autograd_test.cpp',
  'checkpoint_test.cpp',
  'main.cpp',
  'profiler_test.cpp',
  'shared_work_test.cpp',
  'support.cpp',
  'threads_test.cpp',
  include_directories: [public_includes, internal_includes],
  link_with: internal_library,
  gnu_symbol_visibility: 'inlineshidden',
  link_language: 'cpp',
  dependencies: [doctest, link_deps],
  override_options: ['optimization=0'],
  build_by_default: false,
)

executable('resave', 'resave.cpp', dependencies: blksprs_dep)
