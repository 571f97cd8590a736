char_lm = executable(
  'blksprs-char-lm',
  'char_lm/main.cpp',
  'char_lm/progress.cpp',
  'char_lm/text.cpp',
  dependencies: [blksprs_dep, fmt_headers, dependency('CLI11', include_type: 'system')],
  cpp_args: '-DFMT_HEADER_ONLY',
  install: true,
)
