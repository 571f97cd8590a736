python = import('python').find_installation(pure: false)
nanobind = run_command(python, '-c', 'import nanobind; print(nanobind.__path__[0])', check: true).stdout().strip()
cpp.has_header('dlpack/dlpack.h', required: true)

nanobind_headers = declare_dependency(
  compile_args: ['-isystem' + nanobind / 'include', '-isystem' + nanobind / 'ext/robin_map/include'],
  dependencies: python.dependency(include_type: 'system'),
)
# A copy, since Meson takes no sources from a virtual environment inside the checkout.
nanobind_library = static_library(
  'nanobind',
  import('fs').copyfile(nanobind / 'src/nb_combined.cpp'),
  cpp_args: ['-fno-strict-aliasing', '-isystem' + nanobind / 'src'],
  dependencies: nanobind_headers,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['warning_level=0', 'werror=false'],
  pic: true,
)

# PyTorch's wheels bring NVRTC and cuBLAS, for machines without the toolkit.
cuda_folders = []
foreach name : ['cu13', 'cuda_nvrtc', 'cublas']
  cuda_folders += f'$ORIGIN/../nvidia/@name@/lib'
endforeach
cuda_folders += cuda_library_dir

python.extension_module(
  '_native',
  'native/attention.cpp',
  'native/calls.cpp',
  'native/expressions.cpp',
  'native/module.cpp',
  'native/patterns.cpp',
  'native/sparse.cpp',
  include_directories: [public_includes, internal_includes],
  link_with: [internal_library, nanobind_library],
  link_args: ['-Wl,--exclude-libs,ALL'], # a process may have the C++ library loaded as well
  dependencies: [nanobind_headers, fmt_headers, link_deps],
  override_options: ['optimization=1'],
  subdir: 'blksprs_torch',
  install: true,
  install_rpath: have_cuda ? ':'.join(cuda_folders) : '',
)
install_subdir('blksprs_torch', install_dir: python.get_install_dir(), exclude_directories: ['__pycache__', 'compat/__pycache__'])
