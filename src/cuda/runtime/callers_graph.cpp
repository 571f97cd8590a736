#include "cuda/runtime/callers_graph.hpp"

#include <map>
#include <mutex>
#include <vector>

namespace blksprs::cuda {
namespace {

constexpr auto kCallersOp = "the caller's capture";

struct Graphs {
  std::mutex mutex;
  /// By the capture's id and the stream. Streams that join a capture do not share memory, since
  /// their work may overlap.
  std::map<std::pair<unsigned long long, cudaStream_t>, std::unique_ptr<CallersGraph>> all;
};

/// How many have ended and are not yet forgotten, on all devices.
std::atomic<int> ended_count = 0;

/// It is never destroyed, and never waits for the default stream.
struct SideStream {
  SideStream() { check(cudaStreamCreateWithFlags(&value, cudaStreamNonBlocking), kCallersOp); }
  cudaStream_t value = nullptr;
};

}  // namespace

CallersGraph::CallersGraph(Allocator& allocator)
    : pool_(allocator, fresh_pool_key(), Allocator::kUnowned) {}

CallersGraph* CallersGraph::captured_on(const Context& context) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(context.stream(), &status, &id, &graph), kCallersOp);
  if (status == cudaStreamCaptureStatusNone) return nullptr;
  if (status == cudaStreamCaptureStatusInvalidated)
    check(cudaErrorStreamCaptureInvalidated, kCallersOp);

  auto& graphs = per_device<Graphs>(context);
  const std::lock_guard lock(graphs.mutex);
  const std::pair key(id, context.stream());
  if (!graphs.all.contains(key)) {
    auto fresh = std::make_unique<CallersGraph>(per_device<Allocator>(context));
    graphs.all.emplace(key, std::move(fresh)).first->second->follow(graph);
  }
  return graphs.all.at(key).get();
}

void CallersGraph::follow(cudaGraph_t graph) {
  const RelaxedCaptureMode relaxed;
  // CUDA calls this on a thread of its own, where no call of CUDA's is allowed.
  const auto end = [](void* has_ended) {
    *static_cast<std::atomic<bool>*>(has_ended) = true;
    ++ended_count;
  };
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, &has_ended_, +end, 1, cudaUserObjectNoDestructorSync),
        kCallersOp);
  check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), kCallersOp);
}

void CallersGraph::forget_ended(const Context& context) {
  if (ended_count == 0 || context.is_capturing()) return;
  auto& graphs = per_device<Graphs>(context);
  std::vector<std::unique_ptr<CallersGraph>> ended;  // they go after the lock
  const std::lock_guard lock(graphs.mutex);
  for (auto& [key, graph] : graphs.all) {
    if (graph->has_ended_) ended.push_back(std::move(graph));
  }
  ended_count -=
      static_cast<int>(std::erase_if(graphs.all, [](const auto& entry) { return !entry.second; }));
}

void finish_now(const Context& context, const std::function<void()>& enqueue) {
  if (context.callers_graph() == nullptr) {
    enqueue();
    return context.synchronize("synchronize");
  }
  const Allocator::CaptureScope no_waiting(per_device<Allocator>(context), context);
  const StreamGuard aside(per_device<SideStream>(context).value, context.device());
  finish_now(Context(context.device()), enqueue);
}

}  // namespace blksprs::cuda
