#pragma once

#include <map>
#include <vector>

#include "autograd/node.hpp"

namespace blksprs {

/// Sends `grad` back from `result`, and no further than to the nodes whose order is below `oldest`.
/// Returns what arrives at each of `edges`, which may be undefined.
std::vector<Tensor> gradients_at(const std::vector<Edge>& edges, int64_t oldest,
                                 const Tensor& result, const Tensor& grad);

/// A backward pass that hands the gradients of some leaves over as soon as they are complete. Other
/// leaves collect theirs as usual.
class EarlyLeaves {
 public:
  EarlyLeaves(Tensor result, const std::vector<Tensor>& leaves);

  /// Whether the result depends on leaf n.
  bool reaches(size_t n) const;
  /// Calls `take(n, gradient)` for each of those that gets one.
  void run(const std::function<void(size_t, const Tensor&)>& take) const;

 private:
  Tensor result_;
  std::vector<const Node*> leaves_;
  /// For each that it reaches, the order of the oldest node that uses it.
  std::map<const Node*, int64_t> first_uses_;
};

}  // namespace blksprs
