#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <unordered_set>

#include "cuda/runtime/memory/allocator.hpp"

namespace blksprs::cuda {

/// The memory that one stream's work needs in a graph that the caller captures. CUDA says when the
/// graph and its last replay are gone, and until then nothing else gets that memory.
class CallersGraph {
 public:
  /// Null unless the context's stream is being captured.
  static CallersGraph* captured_on(const Context& context);
  /// Frees the memory of the device's graphs that are gone.
  static void forget_ended(const Context& context);

  explicit CallersGraph(Allocator& allocator);

  uintptr_t pool() const { return pool_.key(); }
  /// For memory from outside, which the graph uses.
  void keep(const std::shared_ptr<Storage>& storage) { kept_.insert(storage); }

 private:
  void follow(cudaGraph_t graph);

  Allocator::GraphPool pool_;
  std::unordered_set<std::shared_ptr<Storage>> kept_;
  std::atomic<bool> has_ended_ = false;
};

/// Waits for the work of `enqueue`. While the caller captures, it runs on a stream beside theirs.
void finish_now(const Context& context, const std::function<void()>& enqueue);

}  // namespace blksprs::cuda
