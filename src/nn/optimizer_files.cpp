// An optimiser's state under the names of a module's parameters.
#include "blksprs/nn/module.hpp"
#include "nn/optimizer_state.hpp"
#include "nn/saved_state.hpp"
#include "ops/support.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kRate = "learning_rate";

std::string steps_of(const std::string& name) { return name + ".steps"; }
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

}  // namespace

void Optimizer::save_to(Archive& archive, const Module& model, const std::string& prefix) const {
  const std::vector<std::string> names = names_in("Optimizer::save_to", model, parameters());
  NamedTensors tensors{{kRate, Tensor::full({}, learning_rate(), DType::f64)}};
  for (size_t n = 0; n < names.size(); ++n) {
    const Entry& entry = state().entries[n];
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
  NamedTensors wanted{{kRate, Tensor::zeros({}, DType::f64)}};
  for (size_t n = 0; n < names.size(); ++n) {
    wanted[steps_of(names[n])] = Tensor::zeros({}, DType::i64);
    for (int which = 0; which < moment_count; ++which)
      wanted[moment_of(names[n], which)] = zero_moment(state().entries[n].parameter);
  }
  const auto found = fetch(kOp, wanted, archive, prefix);
  check_non_negative(kOp, kRate, found.at(kRate).item<double>());
  for (const std::string& name : names)
    check_non_negative(kOp, steps_of(name), found.at(steps_of(name)).item<double>());

  state().learning_rate = found.at(kRate).item<double>();
  for (size_t n = 0; n < names.size(); ++n) {
    Entry& entry = state().entries[n];
    entry.steps = found.at(steps_of(names[n])).item<int64_t>();
    entry.moments.resize(moment_count);
    for (int which = 0; which < moment_count; ++which) {
      Tensor& moment = entry.moments[which];
      const Tensor& loaded = found.at(moment_of(names[n], which));
      // In place where that is possible, since a captured step may know the memory.
      if (moment.defined() && moment.device() == loaded.device() &&
          moment.dtype() == loaded.dtype()) {
        moment.copy_(loaded);
      } else {
        moment = loaded;
      }
    }
  }
}

}  // namespace blksprs::nn
