// A leaf's gradient is a handle on the host, which code outside a captured step may drop or replace
// between replays. This carries gradients into the graph's fixed memory, and out again.
#pragma once

#include <map>

#include "autograd/node.hpp"
#include "core/runtime/replay_setup.hpp"

namespace blksprs {

class CapturedGradients {
 public:
  enum class Use { drop, add, read };

  /// Call before touching a slot's gradient. Only a capturing thread's first use of a leaf counts.
  static void note(const std::shared_ptr<Node>& node, Use use);

  /// Calls `step`, and leaves the gradients that it did not drop as they were.
  void record(const std::function<void()>& step);
  /// After a replay, gives each leaf the gradient that the step left it.
  void publish() const;

 private:
  struct Handles {
    Tensor before;
    Tensor after;
  };

  void put_back();

  int64_t first_new_order_ = 0;
  std::map<std::shared_ptr<Node>, Handles> leaves_;
};

}  // namespace blksprs
