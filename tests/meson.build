test_sources = files(
  'attention_test.cpp',
  'autograd_test.cpp',
  'check_test.cpp',
  'errors_test.cpp',
  'layout_test.cpp',
  'main.cpp',
  'nn_test.cpp',
  'op_table/attention_rows.cpp',
  'op_table/checks.cpp',
  'op_table/elementwise_rows.cpp',
  'op_table/inputs.cpp',
  'op_table/layer_rows.cpp',
  'op_table/shape_rows.cpp',
  'op_table/sparse_rows.cpp',
  'pattern_test.cpp',
  'support.cpp',
  'tensor_test.cpp',
)
tested_programs = []
if have_cuda
  test_sources += files('cuda_runtime_test.cpp')
endif
if get_option('examples')
  test_sources += files('char_lm_test.cpp')
  tested_programs += char_lm
endif

tests = executable(
  'blksprs-tests',
  test_sources,
  include_directories: internal_includes,
  dependencies: [blksprs_dep, dependency('doctest', include_type: 'system'), dependency('threads'), cuda_deps],
  # The work is in the library, and optimising the tests would take longer than running them.
  override_options: ['optimization=0'],
)
test('blksprs', tests, depends: tested_programs, timeout: 1200)
