install_subdir('../include/blksprs', install_dir: get_option('includedir'))
install_data('../LICENSE', install_dir: get_option('datadir') / 'doc/blksprs')

import('pkgconfig').generate(
  libblksprs,
  description: 'Tensors and autograd around block-sparse attention',
)

cmake_dir = get_option('libdir') / 'cmake/blksprs'
paths = import('fs')
configure_file(
  input: 'blksprsConfig.cmake.in',
  output: 'blksprsConfig.cmake',
  configuration: {
    'includes_from_libraries': paths.relative_to(
      get_option('prefix') / get_option('includedir'),
      get_option('prefix') / get_option('libdir'),
    ),
    'cuda_libraries': have_cuda ? f'-L@cuda_library_dir@;cudart_static;cublasLt;nvrtc;rt' : '',
  },
  install_dir: cmake_dir,
  install_tag: 'devel',
)
configure_file(
  input: 'blksprsConfigVersion.cmake.in',
  output: 'blksprsConfigVersion.cmake',
  configuration: {'version': meson.project_version()},
  install_dir: cmake_dir,
  install_tag: 'devel',
)
