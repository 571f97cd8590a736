example_programs = []
example_programs += executable(
  'blksprs-char-lm',
  'char_lm/main.cpp',
  'char_lm/progress.cpp',
  'char_lm/text.cpp',
  dependencies: [blksprs_dep, fmt_headers, dependency('CLI11', include_type: 'system')],
  cpp_args: '-DFMT_HEADER_ONLY',
  install: true,
)
foreach name : ['composed_attention', 'custom_op', 'long_range_retrieval', 'mixture_of_experts']
  example_programs += executable(name, name + '.cpp', dependencies: blksprs_dep)
endforeach
