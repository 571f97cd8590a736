#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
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
/// `Module::to` moves them, and a Placement starts them elsewhere.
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

/// The settings of a Placement.
struct PlacementOptions {
  Device device = Device::cpu();  ///< Where new parameters and buffers lie.
  DType dtype = DType::f32;       ///< The floating type that they have.
  /// If this is false, the library's layers draw no initial values, and their weights are
  /// uninitialised memory. That is for a model whose weights are loaded next.
  bool initialises = true;
};

/// While it lives, the modules that this thread constructs start on a device and in a type, as if
/// `Module::to` had moved them. A model thus never has to fit the CPU's memory in f32.
class Placement {
 public:
  /// Sets where modules start.
  [[nodiscard]] explicit Placement(const PlacementOptions& options);
  /// Restores the previous setting.
  ~Placement();
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;

  /// The settings of this thread's innermost Placement, if it has one.
  static std::optional<PlacementOptions> current();

 private:
  std::optional<PlacementOptions> previous_;
};

/// The settings of a *buffer*, a tensor that a module holds but does not learn.
struct BufferOptions {
  bool is_saved = true;     ///< Whether `save_to` and `load_from` include it.
  bool keeps_type = false;  ///< Whether it stays as it is when the module's type changes.
};

/// The settings of `Module::load_from`.
struct LoadOptions {
  /// Whether to load the parameters that match and report the rest, instead of throwing.
  bool partial = false;
};

/// What a partial load left out. The names are those of the archive, with their prefix.
struct LoadReport {
  std::vector<std::string> missing{};     ///< The parameters that the archive lacks.
  std::vector<std::string> extra{};       ///< The archive's tensors that are no parameter.
  std::vector<std::string> mismatched{};  ///< Those in both, with another shape, kind or layout.
};

/// The base of every layer and model. It owns named parameters, buffers and child modules. A module
/// can be moved, but not copied.
class Module {
 public:
  /// Makes a module without parameters or children.
  Module() = default;
  /// Takes over the parameters and children of another module.
  Module(Module&& other) noexcept;
  /// Replaces the parameters and children with those of another module.
  Module& operator=(Module&& other) noexcept;
  /// Destroys the children too.
  virtual ~Module() = default;

  /// Lists this module's parameters, and then its children's. A shared parameter appears once.
  std::vector<NamedParameter> named_parameters() const;
  /// Lists the tensors of `named_parameters`, as an optimiser takes them.
  std::vector<Tensor> parameters() const;
  /// Lists the parameters that require a gradient, which leaves out the frozen ones.
  std::vector<Tensor> trainable_parameters() const;
  /// Lists this module's buffers, and then its children's.
  std::vector<NamedParameter> named_buffers() const;
  /// Calls `visit(path, module)` for this module, whose path is empty, and for all below it.
  void for_each_module(const std::function<void(const std::string& path, Module&)>& visit);
  /// Stops all present parameters from getting gradients, so that no optimiser changes them. With
  /// false they learn again.
  void freeze(bool frozen = true);
  /// The number of elements in all parameters.
  int64_t parameter_count() const;
  /// Drops every parameter's gradient.
  void zero_grad();

  /// Puts a CPU copy of each parameter and buffer into the archive, under `prefix` followed by its
  /// name.
  void save_to(Archive& archive, const std::string& prefix = "") const;
  /// Overwrites each of those from the archive, keeping its type and device. The archive's names
  /// that start with `prefix` must match the parameters exactly, as must the shapes and layouts.
  /// Otherwise it throws an Error that lists every mismatch, and changes nothing. A shared
  /// parameter may be there under any of its names, or under several with equal values.
  void load_from(const Archive& archive, const std::string& prefix = "");
  /// The same with options, as in `load_from(archive, "", {.partial = true})`.
  LoadReport load_from(const Archive& archive, const std::string& prefix,
                       const LoadOptions& options);

  /// Moves every parameter and buffer to `device`. Handles to them stay valid, and gradients are
  /// dropped.
  void to(Device device);
  /// Converts every parameter and floating buffer to `dtype`. Handles to them stay valid, and
  /// gradients are dropped.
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
  /// Makes whatever `member` holds the parameter, so that listing, moving and saving follow an
  /// assignment to it. Returns `tensor` as a leaf, with which to initialise the member:
  /// `Tensor gate = add_parameter("gate", Tensor::zeros({8}), &Mine::gate);`. While the member is
  /// undefined, there is no such parameter.
  template <std::derived_from<Module> Owner>
  Tensor add_parameter(const std::string& name, const Tensor& tensor, Tensor Owner::*member) {
    return add_member(name, tensor, [member](const Module& module) {
      const auto* owner = dynamic_cast<const Owner*>(&module);
      return owner != nullptr ? &(owner->*member) : nullptr;
    });
  }
  /// Registers and returns a sparse tensor's values, which are then saved with its layout.
  Tensor add_parameter(const std::string& name, const BlksprsTensor& tensor);

  /// The same for a parameter whose layout may change, also through `load_from`. Ask
  /// `sparse_parameter` for it in each call.
  Tensor add_changing_parameter(const std::string& name, const BlksprsTensor& tensor);
  /// A sparse parameter of this module itself, with its present layout.
  BlksprsTensor sparse_parameter(const std::string& name) const;
  /// Makes a sparse parameter hold `tensor` instead. Handles to it stay valid.
  void replace_parameter(const std::string& name, const BlksprsTensor& tensor);

  /// Registers and returns a buffer, which may have any type.
  Tensor add_buffer(const std::string& name, const Tensor& tensor,
                    const BufferOptions& options = {});

  /// Takes ownership of a child. The reference stays valid when this module moves.
  template <std::derived_from<Module> Child>
  Child& add_module(const std::string& name, Child child) {
    return static_cast<Child&>(adopt(name, std::make_unique<Child>(std::move(child))));
  }

 private:
  /// Null if the module is not, or no longer, of the class that has the member.
  using Member = std::function<const Tensor*(const Module&)>;
  struct Parameter : NamedParameter {
    Member member{};
    /// Set for a buffer.
    std::optional<BufferOptions> buffer{};
    bool may_change_layout = false;
  };
  using Filter = bool (*)(const std::optional<BufferOptions>& buffer);

  Tensor add_member(const std::string& name, const Tensor& tensor, Member member);
  Module& adopt(const std::string& name, std::unique_ptr<Module> child);
  void take_name(const std::string& name);
  const Tensor& tensor_of(const Parameter& parameter) const;
  void collect(const std::string& prefix, Filter wanted, std::vector<NamedParameter>& found) const;
  size_t sparse_place(const std::string& name) const;
  std::vector<NamedParameter> distinct(Filter wanted) const;

  std::unordered_set<std::string> names_;
  std::vector<Parameter> parameters_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
  bool training_ = true;
};

/// A list of modules of one class, whose names are "0", "1" and so on.
template <std::derived_from<Module> Child>
class ModuleList : public Module {
 public:
  /// Takes ownership of one more module. The reference stays valid.
  template <std::derived_from<Child> Derived>
  Derived& push_back(Derived child) {
    Derived& added = add_module(std::to_string(size()), std::move(child));
    items_.emplace_back(added);
    return added;
  }

  /// The number of modules.
  int64_t size() const { return std::ssize(items_); }
  /// The module at `index`, counted from 0.
  Child& operator[](int64_t index) const {
    if (index < 0 || index >= size())
      throw Error("ModuleList: there is no module " + std::to_string(index) + " among " +
                  std::to_string(size()));
    return items_[index];
  }
  /// Where a loop such as `for (const Child& child : list)` starts.
  auto begin() const { return items_.begin(); }
  /// Where it ends.
  auto end() const { return items_.end(); }

 private:
  std::vector<std::reference_wrapper<Child>> items_;
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop
