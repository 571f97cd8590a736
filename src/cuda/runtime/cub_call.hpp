#pragma once

#include "cuda/runtime/launch.hpp"

namespace blksprs::cuda {

/// Runs a CUB algorithm, `call(scratch, bytes)`, which first reports the scratch memory it needs.
template <class Call>
void call_cub(const Context& context, const char* name, Call call) {
  size_t bytes = 0;
  check(call(nullptr, bytes), name);
  const Tensor scratch = context.allocate({bytes}, DType::boolean);
  check(call(context.use(scratch), bytes), name);
  note_kernel(name);
}

}  // namespace blksprs::cuda
