#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "blksprs/archive.hpp"
#include "blksprs/tensor.hpp"

#pragma GCC visibility push(default)

/// The layers and optimisers from which models are built and trained.
namespace blksprs::nn {

/// @defgroup layers Modules and layers
/// A module is a part of a model, and its *parameters* are the tensors that it learns. The
/// library's layers start their parameters in f32 on the CPU, with PyTorch's initial values.
/// `Module::to` moves them.
/// @{

/// A parameter of a module, with its name.
struct NamedParameter {
  /// The path from the module that was asked, such as "attention.qkv.weight".
  std::string name;
  /// A handle to the parameter.
  Tensor tensor;
  /// The parameter's layout if it is sparse, and otherwise undefined. `tensor` then holds the
  /// blocks.
  Layout layout{};
};

/// The base of every layer and model. It owns named parameters and named child modules. A module
/// can be moved, but not copied.
class Module {
 public:
  /// Makes a module without parameters or children.
  Module() = default;
  /// Takes over the parameters and children of another module.
  Module(Module&&) = default;
  /// Replaces the parameters and children with those of another module.
  Module& operator=(Module&&) = default;
  /// Destroys the children too.
  virtual ~Module() = default;

  /// Lists this module's parameters, and then its children's. A shared parameter appears once.
  std::vector<NamedParameter> named_parameters() const;
  /// Lists the tensors of `named_parameters`, as an optimiser takes them.
  std::vector<Tensor> parameters() const;
  /// The number of elements in all parameters.
  int64_t parameter_count() const;
  /// Drops every parameter's gradient.
  void zero_grad();

  /// Puts a CPU copy of each parameter into the archive, under `prefix` followed by its name.
  void save_to(Archive& archive, const std::string& prefix = "") const;
  /// Overwrites each parameter from the archive, keeping its type and device. The archive's names
  /// that start with `prefix` must match the parameters exactly, as must the shapes and layouts.
  /// Otherwise it throws an Error that lists every mismatch, and changes nothing.
  void load_from(const Archive& archive, const std::string& prefix = "");

  /// Moves every parameter to `device`. Handles to them stay valid, and gradients are dropped.
  void to(Device device);
  /// Converts every parameter to `dtype`. Handles to them stay valid, and gradients are dropped.
  void to(DType dtype);

  /// Switches training mode, and with it dropout, on or off here and in every child. It is on at
  /// first.
  void train(bool training = true);
  /// Switches training mode off, here and in every child.
  void eval() { train(false); }
  /// Whether the module is in training mode.
  bool is_training() const { return training_; }

 protected:
  /// Registers `tensor` as a parameter, and returns it as a leaf that requires a gradient.
  Tensor add_parameter(const std::string& name, Tensor tensor);
  /// Registers and returns a sparse tensor's values, which are then saved with its layout.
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

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop
