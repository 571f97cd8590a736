#include "blksprs/nn/module.hpp"

#include <algorithm>

#include "autograd/node.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "nn/distinct.hpp"
#include "nn/saved_state.hpp"
#include "ops/dense/elementwise/in_place.hpp"

namespace blksprs::nn {
namespace {

/// Changes what each handle points to, once every conversion has succeeded.
template <class Target>
void convert_in_place(const std::vector<Tensor>& parameters, Target target) {
  std::vector<std::pair<Tensor, Tensor>> changes;
  for (const Tensor& parameter : parameters) {
    Tensor converted = parameter.detach().to(target);
    if (converted.dtype() == parameter.dtype() && converted.device() == parameter.device())
      continue;
    changes.emplace_back(parameter, converted.set_requires_grad(parameter.requires_grad()));
  }
  for (const auto& [parameter, converted] : changes) impl_of(parameter) = impl_of(converted);
}

NamedTensors by_name(const std::vector<NamedParameter>& parameters) {
  NamedTensors tensors;
  for (const auto& [name, tensor, layout] : parameters) {
    const Tensor values = tensor.detach();
    if (!tensors.emplace(name, layout.defined() ? AnyTensor(BlksprsTensor(layout, values)) : values)
             .second)
      fail("Module", "two parameters have the name \"{}\"", name);
  }
  return tensors;
}

}  // namespace

void Module::check_name(const std::string& name) const {
  const bool taken =
      std::any_of(parameters_.begin(), parameters_.end(),
                  [&](auto& p) { return p.name == name; }) ||
      std::any_of(children_.begin(), children_.end(), [&](auto& c) { return c.first == name; });
  if (name.empty() || taken) fail("Module", "expected a new, non-empty name, got \"{}\"", name);
}

Tensor Module::add_parameter(const std::string& name, Tensor tensor) {
  check_name(name);
  check_floating("Module::add_parameter", name, tensor);
  if (tensor.requires_grad() && !is_leaf(tensor)) tensor = tensor.detach();
  parameters_.push_back({name, tensor.set_requires_grad()});
  return tensor;
}

Tensor Module::add_parameter(const std::string& name, const BlksprsTensor& tensor) {
  Tensor values = add_parameter(name, tensor.values());
  parameters_.back().layout = tensor.layout();
  return values;
}

Module& Module::adopt(const std::string& name, std::unique_ptr<Module> child) {
  check_name(name);
  return *children_.emplace_back(name, std::move(child)).second;
}

void Module::collect(const std::string& prefix, std::vector<NamedParameter>& found) const {
  for (const auto& [name, tensor, layout] : parameters_)
    found.push_back({prefix + name, tensor, layout});
  for (const auto& [name, child] : children_) child->collect(prefix + name + ".", found);
}

std::vector<NamedParameter> Module::named_parameters() const {
  std::vector<NamedParameter> found;
  collect("", found);
  DistinctTensors seen;
  std::erase_if(found, [&](const NamedParameter& entry) { return !seen.add(entry.tensor); });
  return found;
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (const NamedParameter& named : named_parameters()) tensors.push_back(named.tensor);
  return tensors;
}

int64_t Module::parameter_count() const {
  int64_t count = 0;
  for (const Tensor& parameter : parameters()) count += parameter.numel();
  return count;
}

void Module::zero_grad() {
  for (Tensor& parameter : parameters()) parameter.zero_grad();
}

void Module::save_to(Archive& archive, const std::string& prefix) const {
  store(by_name(named_parameters()), archive, prefix);
}

void Module::load_from(const Archive& archive, const std::string& prefix) {
  constexpr auto kOp = "Module::load_from";
  const NoGrad no_grad;
  std::vector<NamedParameter> all = named_parameters();
  for (const NamedParameter& named : all) check_writable(kOp, named.tensor);
  const auto found = fetch(kOp, by_name(all), archive, prefix);
  for (NamedParameter& named : all) named.tensor.copy_(found.at(named.name));
}

void Module::to(Device device) { convert_in_place(parameters(), device); }

void Module::to(DType dtype) {
  if (!is_floating(dtype)) fail("Module::to", "expected a floating type, got {}", dtype);
  convert_in_place(parameters(), dtype);
}

void Module::train(bool training) {
  training_ = training;
  for (const auto& [name, child] : children_) child->train(training);
}

}  // namespace blksprs::nn
