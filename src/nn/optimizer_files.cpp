// An optimiser's state under the names of a module's parameters.
#include "blksprs/nn/module.hpp"
#include "nn/optimizer_state.hpp"
#include "nn/saved_state.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kRate = "learning_rate";

std::string steps_of(const std::string& name) { return name + ".steps"; }
std::string unrounded_of(const std::string& name) { return name + ".unrounded"; }
std::string moment_of(const std::string& name, int which) {
  return formatted("{}.moment{}", name, which + 1);
}

/// Each of `parameters` has a name in the model, or this throws.
std::vector<std::string> names_in(std::string_view op, const Module& model,
                                  const std::vector<Tensor>& parameters) {
  std::map<const detail::TensorImpl*, std::string> known;
  for (const NamedParameter& named : model.named_parameters())
    known[&impl_of(named.tensor)] = named.name;
  std::vector<std::string> names;
  for (const Tensor& parameter : parameters) {
    const auto found = known.find(&impl_of(parameter));
    if (found == known.end())
      fail(op, "parameter {}, of shape {}, is not the model's", names.size(), parameter.shape());
    names.push_back(found->second);
  }
  return names;
}

/// What a moment is before the first step, in one element's memory.
Tensor zero_moment(const Tensor& parameter) {
  return Tensor::zeros({}, {compute_type(parameter.dtype()), parameter.device()})
      .expand(parameter.shape());
}

/// In place where that is possible, since a captured step may know the memory.
void restore(Tensor& kept, const Tensor& loaded) {
  if (kept.defined() && kept.device() == loaded.device() && kept.dtype() == loaded.dtype() &&
      kept.shape() == loaded.shape()) {
    kept.copy_(loaded);
  } else {
    kept = loaded;
  }
}

}  // namespace

void Optimizer::save_to(Archive& archive, const Module& model, const std::string& prefix) const {
  const std::vector<std::string> names = names_in("Optimizer::save_to", model, parameters());
  state().settle_skips();
  NamedTensors tensors{{kRate, Tensor::full({}, learning_rate(), DType::f64)}};
  for (size_t n = 0; n < names.size(); ++n) {
    const State::Kept& entry = state().entries[n];
    if (entry.unrounded.defined()) tensors[unrounded_of(names[n])] = entry.unrounded;
    tensors[steps_of(names[n])] = Tensor::from_vector<int64_t>({entry.steps}, {}, DType::i64);
    for (int which = 0; which < state().moment_count; ++which) {
      tensors[moment_of(names[n], which)] =
          entry.steps > 0 ? entry.moments[which] : zero_moment(entry.parameter);
    }
  }
  store(tensors, archive, prefix);
}

void Optimizer::load_from(const Archive& archive, const Module& model, const std::string& prefix) {
  constexpr auto kOp = "Optimizer::load_from";
  const std::vector<std::string> names = names_in(kOp, model, parameters());
  const int moment_count = state().moment_count;
  std::vector<Wanted> wanted{{{kRate}, Tensor::zeros({}, DType::f64)}};
  for (size_t n = 0; n < names.size(); ++n) {
    const Tensor like = zero_moment(state().entries[n].parameter);
    wanted.push_back({{steps_of(names[n])}, Tensor::zeros({}, DType::i64)});
    wanted.push_back({.names = {unrounded_of(names[n])}, .like = like, .is_optional = true});
    for (int which = 0; which < moment_count; ++which)
      wanted.push_back({{moment_of(names[n], which)}, like});
  }
  const auto found = fetch(kOp, wanted, archive, prefix).copies;
  check_non_negative(kOp, kRate, found.at(kRate).item<double>());
  for (const std::string& name : names)
    check_non_negative(kOp, steps_of(name), found.at(steps_of(name)).item<double>());

  state().settle_skips();
  state().learning_rate = found.at(kRate).item<double>();
  for (size_t n = 0; n < names.size(); ++n) {
    State::Kept& entry = state().entries[n];
    entry.steps = found.at(steps_of(names[n])).item<int64_t>();
    entry.moments.resize(moment_count);
    for (int which = 0; which < moment_count; ++which)
      restore(entry.moments[which], found.at(moment_of(names[n], which)));
    if (found.contains(unrounded_of(names[n]))) {
      restore(entry.unrounded, found.at(unrounded_of(names[n])));
    } else if (entry.unrounded.defined()) {
      restore(entry.unrounded, zero_moment(entry.parameter).clone());
    }
  }
}

}  // namespace blksprs::nn
