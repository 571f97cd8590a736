#include "ops/checking/support.hpp"

#include <ostream>
#include <random>

#include "autograd/node.hpp"
#include "ops/support.hpp"

namespace blksprs {

std::ostream& operator<<(std::ostream& out, const CheckReport& report) {
  if (!report.ok) return out << "failed: " << report.message;
  return out << formatted("ok, largest error {:.2g}", report.max_error);
}

AnyTensor Replayed::operator()(const std::vector<AnyTensor>& inputs) const {
  set_generator_state(start_);
  AnyTensor result = f_(inputs);
  check_defined("check", "the function's result", result);
  return result;
}

std::vector<AnyTensor> in_f64(const std::vector<AnyTensor>& inputs, std::optional<Device> device) {
  std::vector<AnyTensor> converted = inputs;
  for (AnyTensor& input : converted) {
    if (!input.defined()) continue;
    const Tensor values = input.values().detach().to(device.value_or(input.values().device()));
    input = same_kind(input, is_floating(input) ? values.to(DType::f64) : values);
  }
  return converted;
}

std::vector<AnyTensor> as_leaves(const std::vector<AnyTensor>& inputs) {
  std::vector<AnyTensor> leaves = inputs;
  for (AnyTensor& leaf : leaves) {
    if (is_floating(leaf)) leaf = same_kind(leaf, leaf.values().detach().set_requires_grad());
  }
  return leaves;
}

std::vector<std::vector<double>> host_gradients(const AnyTensor& result,
                                                const std::vector<AnyTensor>& leaves,
                                                const Tensor& upstream) {
  std::vector<Tensor> floating;
  for (const AnyTensor& leaf : leaves) {
    if (is_floating(leaf)) floating.push_back(leaf.values());
  }
  const Tensor values = result.values();
  const Gradients grads = values.requires_grad()
                              ? gradients(values, floating, upstream.to(values.device()))
                              : Gradients();
  std::vector<std::vector<double>> host(leaves.size());
  auto next = grads.begin();
  for (size_t n = 0; n < leaves.size(); ++n) {
    if (!is_floating(leaves[n])) continue;
    host[n] = grads.empty() ? std::vector<double>(leaves[n].values().numel())
                            : (next++)->to_vector<double>();
  }
  return host;
}

std::vector<double> probe_weights(int64_t count) {
  std::mt19937_64 engine(count);
  std::vector<double> weights(count);
  for (double& weight : weights) {
    const uint64_t bits = engine();
    weight = (1 + static_cast<double>(bits >> 11) * 0x1p-53) * (bits % 2 == 0 ? 1 : -1);
  }
  return weights;
}

std::vector<bool> real_elements(const AnyTensor& x) {
  const Tensor flags = x.is_sparse()
                           ? BlksprsTensor::ones(x.sparse().layout(), DType::boolean).values()
                           : Tensor::ones(x.dense().shape(), DType::boolean);
  return flags.to_vector<bool>();
}

}  // namespace blksprs
