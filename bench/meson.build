executable(
  'blksprs-bench',
  'attention.cpp',
  'attention_setup.cpp',
  'cpu.cpp',
  'main.cpp',
  'matmul.cpp',
  'options.cpp',
  'scaling.cpp',
  'scores.cpp',
  'startup.cpp',
  'stream.cpp',
  'support.cpp',
  'train.cpp',
  include_directories: include_directories('../examples'),
  dependencies: [blksprs_dep, fmt_headers],
  cpp_args: '-DFMT_HEADER_ONLY',
  override_options: ['optimization=3'], # at 1, GCC 12 warns falsely about std::optional
)
