#include "cuda/runtime/graph.hpp"

#include "cuda/runtime/event.hpp"
#include "cuda/runtime/memory/allocator.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kGraphOp = "CapturedStep";

template <auto kDestroy>
struct CallOnHandle {
  void operator()(auto handle) const { kDestroy(handle); }
};
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CallOnHandle<kDestroy>>;
using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

OwnedGraph captured_on(cudaStream_t stream, Device device, const std::function<void()>& enqueue) {
  // Relaxed, so that the allocator may call cudaMalloc, and other threads are not restricted.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), kGraphOp);
  cudaGraph_t graph = nullptr;
  try {
    const StreamGuard guard(stream, device);
    enqueue();
  } catch (...) {
    cudaStreamEndCapture(stream, &graph);
    const OwnedGraph unwanted(graph);
    cudaGetLastError();  // the exception says more
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), kGraphOp);
  return OwnedGraph(graph);
}

bool is_blocking(cudaStream_t stream) {
  if (is_built_in(stream)) return true;
  unsigned flags = 0;
  check(cudaStreamGetFlags(stream, &flags), kGraphOp);
  return (flags & cudaStreamNonBlocking) == 0;
}

/// A caller's own kernels may go to the caller's stream, so that is the one to capture if it can
/// be. While a blocking stream is captured, CUDA lets no thread use the default one.
OwnedGraph captured(const Context& context, const std::function<void()>& enqueue) {
  if (!is_blocking(context.stream()))
    return captured_on(context.stream(), context.device(), enqueue);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), kGraphOp);
  const Owned<cudaStream_t, cudaStreamDestroy> owned(stream);
  return captured_on(stream, context.device(), enqueue);
}

class Graph : public DeviceGraph {
 public:
  Graph(const Context& context, const ReplaySetup& setup, const std::function<void()>& enqueue)
      : device_(context.device()),
        pool_(per_device<Allocator>(context), setup.pool, setup.home_stream) {
    const Allocator::CaptureScope no_waiting(per_device<Allocator>(context), context);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, captured(context, enqueue).get(), 0), kGraphOp);
    executable_.reset(executable);
  }
  ~Graph() override { finished_.await_quietly(); }

  void launch() override {
    const Context context(device_);
    check(cudaGraphLaunch(executable_.get(), context.stream()), kGraphOp);
    finished_.record(context);
  }

 private:
  Device device_;
  Allocator::GraphPool pool_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  Event finished_{cudaEventDisableTiming};
};

}  // namespace

std::unique_ptr<DeviceGraph> capture_graph(const ReplaySetup& setup,
                                           const std::function<void()>& enqueue) {
  return std::make_unique<Graph>(Context(setup.device), setup, enqueue);
}

}  // namespace blksprs::cuda
