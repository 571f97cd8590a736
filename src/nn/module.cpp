#include "blksprs/nn/module.hpp"

#include <map>

#include "autograd/node.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "nn/distinct.hpp"
#include "nn/saved_state.hpp"
#include "ops/dense/elementwise/in_place.hpp"

namespace blksprs::nn {
namespace {

thread_local std::optional<PlacementOptions> placement;

using Kind = const std::optional<BufferOptions>&;
bool is_saved(Kind buffer) { return !buffer || buffer->is_saved; }
bool follows_type(Kind buffer) { return !buffer || !buffer->keeps_type; }

Tensor placed(const Tensor& x, bool converts) {
  if (!placement) return x;
  const Tensor moved = x.to(placement->device);
  return converts && is_floating(x.dtype()) ? moved.to(placement->dtype) : moved;
}

/// Changes what each handle points to, once every conversion has succeeded.
template <class Target>
void convert_in_place(const std::vector<NamedParameter>& all, Target target) {
  std::vector<std::pair<Tensor, Tensor>> changes;
  for (const auto& [name, parameter, layout] : all) {
    Tensor converted = parameter.detach().to(target);
    if (converted.dtype() == parameter.dtype() && converted.device() == parameter.device())
      continue;
    changes.emplace_back(parameter, converted.set_requires_grad(parameter.requires_grad()));
  }
  for (const auto& [parameter, converted] : changes) impl_of(parameter) = impl_of(converted);
}

AnyTensor detached(const NamedParameter& named) {
  const Tensor values = named.tensor.detach();
  return named.layout.defined() ? AnyTensor(BlksprsTensor(named.layout, values)) : values;
}

void check_names_differ(const std::vector<NamedParameter>& parameters) {
  std::map<std::string_view, const detail::TensorImpl*> named;
  for (const auto& [name, tensor, layout] : parameters) {
    if (named.emplace(name, &impl_of(tensor)).first->second != &impl_of(tensor))
      fail("Module", "two parameters have the name \"{}\"", name);
  }
}

}  // namespace

Placement::Placement(const PlacementOptions& options) : previous_(placement) {
  if (!is_floating(options.dtype))
    fail("Placement", "expected a floating type, got {}", options.dtype);
  placement = options;
}

Placement::~Placement() { placement = previous_; }

std::optional<PlacementOptions> Placement::current() { return placement; }

Module::Module(Module&& other) noexcept { *this = std::move(other); }

Module& Module::operator=(Module&& other) noexcept {
  // This may be a plain Module, to which the other's members do not come along.
  for (Parameter& parameter : other.parameters_) parameter.tensor = other.tensor_of(parameter);
  names_ = std::move(other.names_);
  parameters_ = std::move(other.parameters_);
  training_ = other.training_;
  children_ = std::move(other.children_);
  return *this;
}

void Module::take_name(const std::string& name) {
  if (name.empty() || !names_.insert(name).second)
    fail("Module", "expected a new, non-empty name, got \"{}\"", name);
}

Tensor Module::add_parameter(const std::string& name, Tensor tensor) {
  check_floating("Module::add_parameter", name, tensor);
  tensor = placed(tensor, true);
  take_name(name);
  if (tensor.requires_grad() && !is_leaf(tensor)) tensor = tensor.detach();
  parameters_.push_back({{name, tensor.set_requires_grad()}});
  return tensor;
}

Tensor Module::add_parameter(const std::string& name, const BlksprsTensor& tensor) {
  Tensor values = add_parameter(name, tensor.values());
  parameters_.back().layout = tensor.layout();
  return values;
}

Tensor Module::add_changing_parameter(const std::string& name, const BlksprsTensor& tensor) {
  Tensor values = add_parameter(name, tensor);
  parameters_.back().may_change_layout = true;
  return values;
}

size_t Module::sparse_place(const std::string& name) const {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  if (found == parameters_.end() || !found->layout.defined())
    fail("Module", "there is no sparse parameter \"{}\"", name);
  return found - parameters_.begin();
}

BlksprsTensor Module::sparse_parameter(const std::string& name) const {
  const Parameter& parameter = parameters_[sparse_place(name)];
  return sparse_over(parameter.layout, parameter.tensor);
}

void Module::replace_parameter(const std::string& name, const BlksprsTensor& tensor) {
  constexpr auto kOp = "Module::replace_parameter";
  refuse_capture(kOp, "replays would keep the old layout");
  check_floating(kOp, name, tensor);
  Parameter& parameter = parameters_[sparse_place(name)];
  const Tensor values =
      tensor.values().detach().set_requires_grad(parameter.tensor.requires_grad());
  impl_of(parameter.tensor) = impl_of(values);
  parameter.layout = tensor.layout();
}

Tensor Module::add_buffer(const std::string& name, const Tensor& tensor,
                          const BufferOptions& options) {
  check_defined("Module::add_buffer", name, tensor);
  Tensor buffer = placed(tensor.detach(), !options.keeps_type);
  take_name(name);
  parameters_.push_back({{name, buffer}, {}, options});
  return buffer;
}

Tensor Module::add_member(const std::string& name, const Tensor& tensor, Member member) {
  if (tensor.defined()) {
    add_parameter(name, tensor);
  } else {  // the name stays free, for a derived class that brings its own bias
    parameters_.push_back({{name, tensor}});
  }
  parameters_.back().member = std::move(member);
  return std::move(parameters_.back().tensor);
}

const Tensor& Module::tensor_of(const Parameter& parameter) const {
  const Tensor* member = parameter.member ? parameter.member(*this) : nullptr;
  return member != nullptr ? *member : parameter.tensor;
}

Module& Module::adopt(const std::string& name, std::unique_ptr<Module> child) {
  take_name(name);
  for (Parameter& parameter : child->parameters_) {  // so that a replaced tensor can be freed
    if (&child->tensor_of(parameter) != &parameter.tensor) parameter.tensor = {};
  }
  return *children_.emplace_back(name, std::move(child)).second;
}

void Module::collect(const std::string& prefix, Filter wanted,
                     std::vector<NamedParameter>& found) const {
  for (const Parameter& parameter : parameters_) {
    const Tensor& tensor = tensor_of(parameter);
    if (tensor.defined() && wanted(parameter.buffer))
      found.push_back({prefix + parameter.name, tensor, parameter.layout});
  }
  for (const auto& [name, child] : children_) child->collect(prefix + name + ".", wanted, found);
}

std::vector<NamedParameter> Module::distinct(Filter wanted) const {
  std::vector<NamedParameter> found;
  collect("", wanted, found);
  DistinctTensors seen;
  std::erase_if(found, [&](const NamedParameter& entry) { return !seen.add(entry.tensor); });
  return found;
}

std::vector<NamedParameter> Module::named_parameters() const {
  return distinct([](Kind buffer) { return !buffer; });
}

std::vector<NamedParameter> Module::named_buffers() const {
  return distinct([](Kind buffer) { return buffer.has_value(); });
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (const NamedParameter& named : named_parameters()) tensors.push_back(named.tensor);
  return tensors;
}

std::vector<Tensor> Module::trainable_parameters() const {
  std::vector<Tensor> tensors = parameters();
  std::erase_if(tensors, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  return tensors;
}

void Module::for_each_module(const std::function<void(const std::string&, Module&)>& visit) {
  visit("", *this);
  for (const auto& child : children_) {
    child.second->for_each_module([&](const std::string& path, Module& module) {
      visit(path.empty() ? child.first : child.first + "." + path, module);
    });
  }
}

void Module::freeze(bool frozen) {
  for (Tensor& parameter : parameters()) parameter.set_requires_grad(!frozen);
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
  const std::vector<NamedParameter> all = distinct(is_saved);
  check_names_differ(all);
  NamedTensors tensors;
  for (const NamedParameter& named : all) tensors[named.name] = detached(named);
  store(tensors, archive, prefix);
}

void Module::load_from(const Archive& archive, const std::string& prefix) {
  load_from(archive, prefix, {});
}

LoadReport Module::load_from(const Archive& archive, const std::string& prefix,
                             const LoadOptions& options) {
  constexpr auto kOp = "Module::load_from";
  const NoGrad no_grad;
  std::vector<NamedParameter> all;
  collect("", is_saved, all);
  check_names_differ(all);
  struct Owned {
    Module* module;
    std::string name;
  };
  std::map<std::string, Owned> changing;
  for_each_module([&](const std::string& path, Module& module) {
    for (const Parameter& own : module.parameters_) {
      if (own.may_change_layout && !options.partial)
        changing[path.empty() ? own.name : path + "." + own.name] = {&module, own.name};
    }
  });
  std::vector<Wanted> wanted;
  std::map<const detail::TensorImpl*, size_t> places;
  for (const NamedParameter& named : all) {
    check_writable(kOp, named.tensor);
    const auto [place, is_new] = places.emplace(&impl_of(named.tensor), wanted.size());
    if (is_new)
      wanted.push_back({.names = {},
                        .like = detached(named),
                        .takes_any_layout = changing.contains(named.name)});
    wanted[place->second].names.push_back(named.name);
  }
  Fetched found = fetch(kOp, wanted, archive, prefix, options);
  for (NamedParameter& named : all) {
    const auto copy = found.copies.extract(named.name);
    if (!copy) continue;
    const auto owner = changing.find(named.name);
    const Layout layout =
        owner != changing.end() ? archive.sparse.at(prefix + named.name).layout() : Layout();
    if (layout.defined() && layout != named.layout) {
      owner->second.module->replace_parameter(owner->second.name, {layout, copy.mapped()});
    } else {
      named.tensor.copy_(copy.mapped());
    }
  }
  return std::move(found.left_out);
}

void Module::to(Device device) {
  convert_in_place(distinct([](Kind) { return true; }), device);
}

void Module::to(DType dtype) {
  if (!is_floating(dtype)) fail("Module::to", "expected a floating type, got {}", dtype);
  std::vector<NamedParameter> all = distinct(follows_type);
  std::erase_if(all,
                [](const NamedParameter& named) { return !is_floating(named.tensor.dtype()); });
  convert_in_place(all, dtype);
}

void Module::train(bool training) {
  training_ = training;
  for (const auto& [name, child] : children_) child->train(training);
}

}  // namespace blksprs::nn
