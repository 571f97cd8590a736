#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "blksprs/archive.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// A parameter and its dotted path from the module asked, such as "attention.qkv.weight".
struct NamedParameter {
  std::string name;
  Tensor tensor;
  /// Defined if the tensor is the values of a sparse one.
  Layout layout{};
};

/// The base of every layer and model: it owns named parameters and named child modules.
/// Modules can be moved, and not copied.
class Module {
 public:
  Module() = default;
  Module(Module&&) = default;
  Module& operator=(Module&&) = default;
  virtual ~Module() = default;

  /// This module's parameters, then its children's. A shared parameter appears once.
  std::vector<NamedParameter> named_parameters() const;
  std::vector<Tensor> parameters() const;
  /// The number of elements in all parameters.
  int64_t parameter_count() const;
  /// Drops every parameter's gradient.
  void zero_grad();

  /// Puts a copy of each parameter into the archive, on the CPU, under `prefix` and its name.
  void save_to(Archive& archive, const std::string& prefix = "") const;
  /// Overwrites each parameter, which keeps its type and device. Unless the archive's names that
  /// start with `prefix` are just the parameters', and fit, it lists every mismatch and changes
  /// nothing.
  void load_from(const Archive& archive, const std::string& prefix = "");

  /// Moves or converts every parameter, so that handles to them stay valid. Gradients are dropped.
  void to(Device device);
  void to(DType dtype);

  /// Switches dropout on (the default) or off, here and in every child.
  void train(bool training = true);
  void eval() { train(false); }
  /// False after `eval`.
  bool is_training() const { return training_; }

 protected:
  /// Registers `tensor` and returns it, as a leaf that requires gradients.
  Tensor add_parameter(const std::string& name, Tensor tensor);
  /// The same for a sparse tensor's values, which are saved with its layout.
  Tensor add_parameter(const std::string& name, const BlksprsTensor& tensor);

  /// Takes ownership of a child. The reference stays valid when this module moves.
  template <std::derived_from<Module> Child>
  Child& add_module(const std::string& name, Child child) {
    return static_cast<Child&>(adopt(name, std::make_unique<Child>(std::move(child))));
  }

 private:
  Module& adopt(const std::string& name, std::unique_ptr<Module> child);
  void check_name(const std::string& name) const;
  void collect(const std::string& prefix, std::vector<NamedParameter>& found) const;

  std::vector<NamedParameter> parameters_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
  bool training_ = true;
};

}  // namespace blksprs::nn

#pragma GCC visibility pop
