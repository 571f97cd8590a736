// Recording: attach_gradient in all its forms, and Saved.
#include <algorithm>

#include "autograd/anomaly.hpp"
#include "autograd/node.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/handle_access.hpp"
#include "core/tensor/read_log.hpp"
#include "core/tensor/tensor_impl.hpp"

namespace blksprs {
namespace {

constexpr auto kAttachOp = "attach_gradient";

bool should_record(const std::vector<Tensor>& inputs) {
  return grad_enabled() && std::any_of(inputs.begin(), inputs.end(),
                                       [](const Tensor& input) { return input.requires_grad(); });
}

/// The checked result under a handle of its own, outside any graph, so that no other handle
/// changes.
Tensor fresh_handle(Tensor result, const std::vector<Tensor>& inputs) {
  check_defined(kAttachOp, "result", result);
  check_result_for_nan(result, inputs);
  const bool fresh = detail::Access::pointer(result).use_count() == 1 && !result.requires_grad();
  return fresh ? std::move(result) : result.detach();
}

void record(std::span<const Tensor> results, const std::vector<Tensor>& inputs, Closure closure) {
  const auto node = std::make_shared<Node>();
  const OpCall call = OpScope::current();
  node->made_by = call.name.empty() ? OpCall{kUnnamedOp} : call;
  node->closure = std::move(closure);
  node->inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    ReadLog::note(input);
    node->inputs.push_back(edge_of(input));
  }
  for (const Tensor& result : results) {
    auto& impl = impl_of(result);
    if (is_floating(impl.dtype)) {
      impl.node = node;
      impl.slot = static_cast<int>(node->slots.size());
    }
    node->slots.push_back({impl.shape, impl.dtype, impl.device});
  }
}

/// The layout of each tensor; undefined for a dense one.
std::vector<Layout> layouts_of(const std::vector<AnyTensor>& tensors) {
  std::vector<Layout> layouts;
  layouts.reserve(tensors.size());
  for (const AnyTensor& tensor : tensors) layouts.push_back(tensor.sparse().layout());
  return layouts;
}

std::vector<Tensor> values_of(const std::vector<AnyTensor>& tensors) {
  std::vector<Tensor> values;
  values.reserve(tensors.size());
  for (const AnyTensor& tensor : tensors) values.push_back(tensor.values());
  return values;
}

std::vector<AnyTensor> with_layouts(const std::vector<Tensor>& values,
                                    const std::vector<Layout>& layouts) {
  std::vector<AnyTensor> tensors(values.begin(), values.end());
  for (size_t n = 0; n < values.size(); ++n) {
    if (layouts[n].defined() && values[n].defined())
      tensors[n] = sparse_over(layouts[n], values[n]);
  }
  return tensors;
}

template <class Result, class Input>
Result attach_one(const Result& result, const std::vector<Input>& inputs,
                  GradientClosure<Result, Input> closure) {
  if (!closure) fail_undefined(kAttachOp, "closure");
  const GradientClosure<std::vector<AnyTensor>, AnyTensor> general =
      [closure = std::move(closure)](const std::vector<AnyTensor>& grads) {
        const std::vector<Input> found = closure(detail::held_as<Result>(grads[0]));
        return std::vector<AnyTensor>(found.begin(), found.end());
      };
  const std::vector<AnyTensor> any_inputs(inputs.begin(), inputs.end());
  return detail::held_as<Result>(
      attach_gradient(std::vector<AnyTensor>{result}, any_inputs, general)[0]);
}

}  // namespace

uint64_t detail::version_of(const Tensor& tensor) {
  if (!tensor.defined()) return 0;
  ReadLog::note(tensor);
  return impl_of(tensor).storage->version;
}

void detail::check_version(const AnyTensor& tensor, uint64_t saved) {
  if (version_of(tensor.values()) != saved) {
    fail("backward", "a tensor of shape {} was changed in place after an op saved it",
         tensor.shape());
  }
  if (tensor.defined()) OpScope::count(tensor.values());
}

std::vector<Tensor> attach_gradient(std::vector<Tensor> results, const std::vector<Tensor>& inputs,
                                    GradientClosure<std::vector<Tensor>, Tensor> closure) {
  if (!closure) fail_undefined(kAttachOp, "closure");
  for (Tensor& result : results) result = fresh_handle(std::move(result), inputs);
  if (should_record(inputs)) record(results, inputs, std::move(closure));
  return results;
}

Tensor attach_gradient(Tensor result, const std::vector<Tensor>& inputs,
                       GradientClosure<Tensor, Tensor> closure) {
  if (!closure) fail_undefined(kAttachOp, "closure");
  result = fresh_handle(std::move(result), inputs);
  if (should_record(inputs)) record({&result, 1}, inputs, std::move(closure));
  return result;
}

std::vector<AnyTensor> attach_gradient(const std::vector<AnyTensor>& results,
                                       const std::vector<AnyTensor>& inputs,
                                       GradientClosure<std::vector<AnyTensor>, AnyTensor> closure) {
  if (!closure) fail_undefined(kAttachOp, "closure");
  const std::vector<Layout> result_layouts = layouts_of(results);
  const auto on_values = [result_layouts, input_layouts = layouts_of(inputs),
                          closure = std::move(closure)](const std::vector<Tensor>& grads) {
    const std::vector<AnyTensor> found = closure(with_layouts(grads, result_layouts));
    for (size_t n = 0; n < std::min(found.size(), input_layouts.size()); ++n) {
      if (found[n].defined() && found[n].sparse().layout() != input_layouts[n]) {
        fail("backward", "a closure's gradient for input {} does not have that input's layout", n);
      }
    }
    return values_of(found);
  };
  return with_layouts(attach_gradient(values_of(results), values_of(inputs), on_values),
                      result_layouts);
}

Tensor attach_gradient(const Tensor& result, const std::vector<BlksprsTensor>& inputs,
                       GradientClosure<Tensor, BlksprsTensor> closure) {
  return attach_one(result, inputs, std::move(closure));
}

Tensor attach_gradient(const Tensor& result, const std::vector<AnyTensor>& inputs,
                       GradientClosure<Tensor, AnyTensor> closure) {
  return attach_one(result, inputs, std::move(closure));
}

BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<Tensor>& inputs,
                              GradientClosure<BlksprsTensor, Tensor> closure) {
  return attach_one(result, inputs, std::move(closure));
}

BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<BlksprsTensor>& inputs,
                              GradientClosure<BlksprsTensor, BlksprsTensor> closure) {
  return attach_one(result, inputs, std::move(closure));
}

BlksprsTensor attach_gradient(const BlksprsTensor& result, const std::vector<AnyTensor>& inputs,
                              GradientClosure<BlksprsTensor, AnyTensor> closure) {
  return attach_one(result, inputs, std::move(closure));
}

}  // namespace blksprs
