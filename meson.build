project(
  'blksprs',
  'cpp',
  version: '1.0.0',
  license: 'MIT',
  license_files: 'LICENSE',
  # Older versions do not rebuild a .cu file when a header changes.
  meson_version: '>=1.4',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=release', 'b_ndebug=if-release'],
)

public_includes = include_directories('include')
subdir('src')

blksprs_dep = declare_dependency(include_directories: public_includes, link_with: libblksprs)
meson.override_dependency('blksprs', blksprs_dep)

if get_option('python')
  subdir('python')
  subdir_done()
endif

subdir('packaging')

# As a subproject it is the library alone.
if not meson.is_subproject()
  # The benchmarks time it too.
  lm_model = static_library(
    'lm-model',
    'examples/lm/families.cpp',
    'examples/lm/generator.cpp',
    'examples/lm/model.cpp',
    include_directories: public_includes,
    override_options: ['optimization=1', 'unity=on'],
    build_by_default: false,
  )
endif
foreach part : meson.is_subproject() ? [] : ['examples', 'bench', 'tests']
  if get_option(part)
    subdir(part)
  endif
endforeach

summary({'CUDA': have_cuda, 'MPI': mpi.found(), 'NCCL': have_nccl}, bool_yn: true)
