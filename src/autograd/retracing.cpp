#include "autograd/retracing.hpp"

#include <utility>

#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

thread_local const Retracing* innermost = nullptr;

}  // namespace

Retracing::Retracing(std::vector<Tensor> results)
    : results_(std::move(results)), outer_(std::exchange(innermost, this)) {}

Retracing::~Retracing() { innermost = outer_; }

const std::vector<Tensor>* Retracing::known_results() {
  return innermost == nullptr || innermost->results_.empty() ? nullptr : &innermost->results_;
}

bool Retracing::spares_values() { return innermost != nullptr && innermost->results_.empty(); }

Tensor placeholder(const Shape& shape, Options options) {
  return strided_view(allocate({}, options.dtype, options.device), shape, Shape(shape.size(), 0));
}

}  // namespace blksprs
