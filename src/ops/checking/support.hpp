// What gradcheck and check_against_reference share.
#pragma once

#include <vector>

#include "blksprs/check.hpp"
#include "blksprs/runtime.hpp"

namespace blksprs {

/// Calls the checked function, each time with the random numbers that its first call drew.
class Replayed {
 public:
  explicit Replayed(const detail::CheckedFunction& f) : f_(f), start_(generator_state()) {}
  AnyTensor operator()(const std::vector<AnyTensor>& inputs) const;

 private:
  const detail::CheckedFunction& f_;
  GeneratorState start_;
};

inline bool is_floating(const AnyTensor& x) {
  return x.defined() && is_floating(x.values().dtype());
}

/// The inputs outside any graph, on `device`, with the floating ones in f64.
std::vector<AnyTensor> in_f64(const std::vector<AnyTensor>& inputs, std::optional<Device> device);
/// The inputs with each floating one as a new leaf over the same memory.
std::vector<AnyTensor> as_leaves(const std::vector<AnyTensor>& inputs);

/// The gradient of each input's values, on the host, when `upstream` arrives at the result's
/// values. It is empty for an input that is not floating.
std::vector<std::vector<double>> host_gradients(const AnyTensor& result,
                                                const std::vector<AnyTensor>& leaves,
                                                const Tensor& upstream);

/// Numbers of size 1 to 2 with either sign, the same on every call. They leave the generator alone.
std::vector<double> probe_weights(int64_t count);

/// For each of x's values, whether it is an element and not edge padding.
std::vector<bool> real_elements(const AnyTensor& x);

}  // namespace blksprs
