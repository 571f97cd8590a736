test_sources += files('archive_target.cpp', 'archive_test.cpp')
if get_option('examples')
  test_sources += files('tokenizer_target.cpp', 'tokenizer_test.cpp')
endif

if not get_option('fuzzers')
  subdir_done()
endif
assert(cpp.get_id() == 'clang', 'the fuzzers need Clang')
assert(get_option('examples'), 'the fuzzers need the examples')

sanitizers = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
instrumented = declare_dependency(compile_args: sanitizers + '-g1', link_args: sanitizers)

# The readers are compiled again, instrumented, and the linker takes only the rest from the library.
executable(
  'fuzz-archive',
  'archive_fuzzer.cpp',
  'archive_target.cpp',
  '../../src/core/layout/layout.cpp',
  '../../src/io/archive.cpp',
  '../../src/io/block_rows.cpp',
  '../../src/io/safetensors_reader.cpp',
  include_directories: [public_includes, internal_includes],
  link_with: internal_library,
  link_language: 'cpp',
  dependencies: [instrumented, fmt_headers, json_headers, link_deps],
)
executable(
  'fuzz-tokenizer',
  'tokenizer_fuzzer.cpp',
  'tokenizer_target.cpp',
  tokenizer_sources,
  text_source,
  dependencies: [instrumented, formatting, tokenizer_deps],
)
executable(
  'write-seeds',
  'write_seeds.cpp',
  'archive_target.cpp',
  'tokenizer_target.cpp',
  link_with: lm_parts,
  dependencies: blksprs_dep,
)
