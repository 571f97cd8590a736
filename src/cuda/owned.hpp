#pragma once

#include <memory>
#include <type_traits>

namespace blksprs::cuda {

template <auto kDestroy>
struct CallOnHandle {
  void operator()(auto handle) const { kDestroy(handle); }
};

/// A handle of CUDA's or cuBLAS's, and the function that ends it.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CallOnHandle<kDestroy>>;

}  // namespace blksprs::cuda
