formatting = declare_dependency(dependencies: fmt_headers, compile_args: '-DFMT_HEADER_ONLY')
cli = declare_dependency(dependencies: [blksprs_dep, formatting, dependency('CLI11', include_type: 'system')])
cpp.has_header('utf8cpp/utf8.h', required: true)
text_source = files('text.cpp')
# The programs spend their time in the library, and fmt and CLI11 are slow to optimise.
quick_build = ['optimization=1']
text = static_library('text', text_source, dependencies: formatting, override_options: quick_build)

library_from_programs = '$ORIGIN' / import('fs').relative_to(
  get_option('prefix') / get_option('libdir'),
  get_option('prefix') / get_option('bindir'),
)

example_programs = []
example_programs += executable(
  'blksprs-char-lm',
  'char_lm/alphabet.cpp',
  'char_lm/checkpoint.cpp',
  'char_lm/main.cpp',
  'char_lm/settings.cpp',
  'char_lm/trainer.cpp',
  'progress.cpp',
  link_with: text,
  dependencies: cli,
  override_options: quick_build + ['unity=on', 'unity_size=8'], # as one unit, it builds in half the time
  install: true,
  install_rpath: library_from_programs,
)
foreach name : ['composed_attention', 'custom_op', 'long_range_retrieval', 'mixture_of_experts', 'rewiring']
  example_programs += executable(name, name + '.cpp', dependencies: blksprs_dep)
endforeach

subdir('lm/tokenizer')
lm_parts = static_library(
  'lm',
  'lm/config.cpp',
  'lm/folder.cpp',
  tokenizer_sources,
  include_directories: public_includes,
  link_with: [text, lm_model],
  dependencies: [formatting, tokenizer_deps],
  override_options: quick_build + ['unity=on', 'unity_size=16'],
)
example_programs += executable(
  'blksprs-lm',
  'lm/main.cpp',
  'lm/settings.cpp',
  'lm/tuning.cpp',
  'progress.cpp',
  link_with: lm_parts,
  dependencies: cli,
  override_options: quick_build + ['unity=on'],
  install: true,
  install_rpath: library_from_programs,
)
example_programs += executable('blksprs-gpt2', 'gpt2/main.cpp', link_with: lm_parts, dependencies: cli, override_options: quick_build)

if have_cuda
  example_programs += executable(
    'blksprs-precompile',
    'precompile.cpp',
    dependencies: cli,
    override_options: quick_build,
    install: true,
    install_rpath: library_from_programs,
  )

  custom_kernel = static_library(
    'custom_kernel',
    'custom_kernel.cu',
    include_directories: public_includes,
    cuda_args: [nvcc_arguments, targets],
    override_options: 'cuda_std=c++20',
  )
  example_programs += executable(
    'custom_kernel',
    objects: custom_kernel.extract_all_objects(recursive: false),
    dependencies: [blksprs_dep, cuda_deps],
    link_language: 'cpp',
  )
endif
