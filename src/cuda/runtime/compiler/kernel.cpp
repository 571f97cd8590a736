#include "cuda/runtime/compiler/kernel.hpp"

#include <algorithm>

#include "core/runtime/fail.hpp"

namespace blksprs::cuda {
namespace {

std::vector<const KernelSource*>& listed_kernels() {
  static std::vector<const KernelSource*> kernels;
  return kernels;
}

}  // namespace

std::string Variant::argument_list() const {
  std::string list;
  for (const auto& [word, number, generated] : std::span(arguments).first(count))
    list += (list.empty() ? "" : ", ") + (word != nullptr ? word : std::to_string(number));
  return list;
}

std::string Variant::generated_source() const {
  std::string source;
  for (const TemplateArgument& argument : arguments) {
    if (argument.generated != nullptr) source += argument.generated->source;
  }
  return source;
}

std::string Variant::name() const {
  return count == 0 ? std::string(kernel->name)
                    : formatted("{}<{}>", kernel->name, argument_list());
}

Variants every(std::initializer_list<std::vector<TemplateArgument>> choices) {
  Variants all(1);
  for (const auto& choice : choices) {
    Variants longer;
    for (const Variant& start : all) {
      for (const TemplateArgument& argument : choice) {
        Variant& variant = longer.emplace_back(start);
        variant.arguments.at(variant.count++) = argument;
      }
    }
    all = std::move(longer);
  }
  return all;
}

Variants joined(std::initializer_list<Variants> lists) {
  Variants all;
  for (const Variants& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Listed::Listed(std::initializer_list<const KernelSource*> kernels) {
  listed_kernels().insert(listed_kernels().end(), kernels);
}

Variants variants_of(const KernelSource& kernel, int capability) {
  Variants own;
  for (Variant variant : kernel.variants(capability)) {
    if (variant.kernel == nullptr) variant.kernel = &kernel;
    if (variant.kernel == &kernel && std::ranges::find(own, variant) == own.end())
      own.push_back(variant);
  }
  return own;
}

Variants catalogue(int capability) {
  Variants all;
  for (const KernelSource* kernel : listed_kernels()) {
    const Variants own = variants_of(*kernel, capability);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

}  // namespace blksprs::cuda
