// How a launcher names a kernel that is compiled at run time. docs/compiling.md has an example.
#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "blksprs/dtype.hpp"
#include "cuda/runtime/compiler/architecture.cuh"

namespace blksprs::cuda {

/// A struct that the library writes at run time, from an expression. It lives for good.
struct GeneratedType {
  /// No other source has it.
  std::string name;
  /// It may use what the kernel's file includes.
  std::string source;
};

/// A number, a truth value, an element type, a generated type, or a literal that names something in
/// the kernel's file.
struct TemplateArgument {
  constexpr TemplateArgument(int value = 0) : number(value) {}
  constexpr TemplateArgument(const char* literal) : word(literal) {}
  constexpr TemplateArgument(bool value) : word(value ? "true" : "false") {}
  constexpr TemplateArgument(DType dtype) : word(&detail::traits_of(dtype).name.front()) {}
  TemplateArgument(const GeneratedType& type) : word(type.name.c_str()), generated(&type) {}

  bool operator==(const TemplateArgument&) const = default;

  const char* word = nullptr;
  int number = 0;
  const GeneratedType* generated = nullptr;
};

struct KernelSource;

/// One instance of a kernel template. Cheap to make and to compare.
struct Variant {
  static constexpr int kMostArguments = 8;

  /// Such as "f32, 4".
  std::string argument_list() const;
  /// Such as "softmax_rows<f32, 4>".
  std::string name() const;
  /// That of its generated types.
  std::string generated_source() const;
  bool operator==(const Variant&) const = default;

  const KernelSource* kernel = nullptr;
  int count = 0;
  std::array<TemplateArgument, kMostArguments> arguments{};
};
using Variants = std::vector<Variant>;

/// A variant for each way to take one argument from each list.
Variants every(std::initializer_list<std::vector<TemplateArgument>> choices);
Variants joined(std::initializer_list<Variants> lists);

/// Only its name matters, which launch_checks.cuh gives a meaning.
template <class Host, size_t kBytes>
struct Passed {};

struct KernelSource {
  /// From src/.
  std::string_view file;
  std::string_view name;
  /// All that its launcher may ask for on a GPU of this compute capability; any other is an Error,
  /// unless it has a generated type. A variant that names no kernel is this one's, and those of
  /// other kernels are passed over.
  Variants (*variants)(int capability) = [](int) { return Variants(1); };
  /// A tiled kernel's only template argument is its file's `Config`, which gets the variant's
  /// arguments. The file's `kFootprint` of that sets the threads and the shared memory.
  bool is_tiled = false;
  /// A `Passed` for each.
  std::span<const std::type_info* const> parameters{};
};
constexpr bool kTiled = true;

/// A variant that knows what its kernel takes.
template <class... Parameters>
struct TypedVariant : Variant {};

/// A `__global__` function in a .cuh file, and the types of its parameters. Each is a template, if
/// only of `<class = void>`, so that the other kernels in its file are not compiled with it.
template <class... Parameters>
class Kernel : public KernelSource {
 public:
  template <class... Fields>
  constexpr explicit Kernel(Fields... fields) : KernelSource{fields...} {
    parameters = kParameters;
  }

  template <class... Arguments>
  TypedVariant<Parameters...> operator()(const Arguments&... arguments) const {
    return {{this, sizeof...(Arguments), {arguments...}}};
  }

 private:
  static constexpr std::array<const std::type_info*, sizeof...(Parameters)> kParameters{
      &typeid(Passed<Parameters, sizeof(Parameters)>)...};
};

/// A launcher has one constant of this type, which enters its kernels in the catalogue.
struct Listed {
  Listed(std::initializer_list<const KernelSource*> kernels);
};

/// Those of one kernel, without repeats.
Variants variants_of(const KernelSource& kernel, int capability);
/// Those of all kernels.
Variants catalogue(int capability);

}  // namespace blksprs::cuda
