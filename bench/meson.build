bench_settings = {
  'include_directories': include_directories('../examples'),
  'dependencies': [blksprs_dep, fmt_headers],
  'cpp_args': '-DFMT_HEADER_ONLY',
  'override_options': ['optimization=' + (get_option('optimization') in ['0', '1'] ? '0' : '3')], # at 1, GCC 12 warns falsely about std::optional
}
bench_support = static_library('bench-support', 'attention_setup.cpp', 'support.cpp', kwargs: bench_settings)

executable(
  'blksprs-bench',
  'attention.cpp',
  'cpu.cpp',
  'decode.cpp',
  'fuse.cpp',
  'main.cpp',
  'matmul.cpp',
  'options.cpp',
  'patterns.cpp',
  'scaling.cpp',
  'scores.cpp',
  'selected.cpp',
  'sparse_weights.cpp',
  'startup.cpp',
  'stream.cpp',
  'train.cpp',
  link_with: [bench_support, lm_model],
  kwargs: bench_settings,
)
executable('blksprs-time-calls', 'time_calls.cpp', 'time_dense_calls.cpp', 'time_sparse_calls.cpp', link_with: bench_support, kwargs: bench_settings)
executable('blksprs-bench-ranks', 'ranks.cpp', link_with: bench_support, kwargs: bench_settings)
