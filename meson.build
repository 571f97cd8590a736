project(
  'blksprs',
  'cpp',
  version: '0.1.0',
  # Older versions do not rebuild a .cu file when a header changes.
  meson_version: '>=1.4',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=release', 'b_ndebug=if-release'],
)

public_includes = include_directories('include')
subdir('src')

blksprs_dep = declare_dependency(include_directories: public_includes, link_with: libblksprs)
meson.override_dependency('blksprs', blksprs_dep)

install_subdir('include/blksprs', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  libblksprs,
  description: 'Tensors and autograd around block-sparse attention',
)

if get_option('examples')
  subdir('examples')
endif
if get_option('bench')
  subdir('bench')
endif
if get_option('tests')
  subdir('tests')
endif

summary({'CUDA': have_cuda}, bool_yn: true)
