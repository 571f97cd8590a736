// Our attention behind a C interface that takes and gives DLPack tensors. attention.py calls it.
#include <blksprs/blksprs.hpp>
#include <blksprs/dlpack.hpp>

using namespace blksprs;

namespace {

/// What forward leaves for backward.
struct Call {
  std::vector<Tensor> qkv;
  Tensor out;
};

/// No exception may cross into Python: returns its message, or null.
const char* guarded(CUstream_st* stream, const std::function<void()>& work) noexcept {
  thread_local std::string message;
  try {
    const StreamGuard guard(stream);
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

/// Takes over the tensor, and says so by clearing the pointer.
Tensor taken(DLManagedTensor*& managed) {
  Tensor tensor = from_dlpack(managed);
  managed = nullptr;
  return tensor;
}

}  // namespace

extern "C" {

const char* window_attention_forward(CUstream_st* stream, DLManagedTensor** qkv, int64_t window,
                                     DLManagedTensor** out, void** saved) {
  return guarded(stream, [&] {
    auto call = std::make_unique<Call>();
    for (int n = 0; n < 3; ++n) call->qkv.push_back(taken(qkv[n]).set_requires_grad());
    const auto& x = call->qkv;
    call->out = attention(x[0], x[1], x[2], Pattern::window(x[0].size(-2), window));
    *out = to_dlpack(call->out);
    *saved = call.release();
  });
}

const char* window_attention_backward(CUstream_st* stream, void* saved, DLManagedTensor** dout,
                                      DLManagedTensor** dqkv) {
  return guarded(stream, [&] {
    const Call& call = *static_cast<Call*>(saved);
    for (const Tensor& grad : gradients(call.out, call.qkv, taken(*dout)))
      *dqkv++ = to_dlpack(grad);
  });
}

void window_attention_forget(void* saved) { delete static_cast<Call*>(saved); }
}
