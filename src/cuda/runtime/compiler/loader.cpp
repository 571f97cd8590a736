#include "cuda/runtime/compiler/loader.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/runtime/fail.hpp"
#include "cuda/runtime/compiler/binary.hpp"
#include "cuda/runtime/driver.hpp"

namespace blksprs::cuda {
namespace {

/// One variant on one device. Threads that need it at the same time wait for the first.
class Slot {
 public:
  /// Does not touch the GPU, so any thread can do it.
  void compile(const Variant& variant, const Target& target) {
    const std::lock_guard lock(mutex_);
    if (!binary_) binary_ = binary_for(variant, target, IfUnwritable::go_on);
  }

  /// After `compile`.
  const LoadedKernel& load(const Context& context, const std::string& name, const Target& target) {
    const std::lock_guard lock(mutex_);
    if (kernel_.function != nullptr) return kernel_;
    const Driver& cuda = driver(context);
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    check(cuda.load_module(&module, binary_->image.data()), name);
    check(cuda.find_function(&function, module, binary_->symbol.c_str()), name);
    check(cuda.set_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             binary_->footprint.shared_bytes),
          name);
    return kernel_ = {function, name, binary_->footprint, target.compiled_capability >= kHopper};
  }

 private:
  std::mutex mutex_;
  std::optional<Binary> binary_;
  LoadedKernel kernel_;
};

class Slots {
 public:
  Slot& operator[](const std::string& name) {
    const std::lock_guard lock(mutex_);
    return by_name_[name];
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Slot> by_name_;
};

using Key = std::pair<int, Variant>;  // with the device's index

struct KeyHash {
  size_t operator()(const Key& key) const noexcept {
    auto hash = reinterpret_cast<uintptr_t>(key.second.kernel);
    for (const auto& [word, number, generated] : key.second.arguments)
      hash = hash * 31 + reinterpret_cast<uintptr_t>(word) + number;
    return hash;
  }
};

using Table = std::unordered_map<Key, const LoadedKernel*, KeyHash>;

/// Null once this thread has begun to end, when the destructors of static objects may still run
/// ops.
Table* own_table() {
  thread_local bool has_ended = false;
  struct Owned : Table {
    ~Owned() { has_ended = true; }
  };
  thread_local Owned table;
  return has_ended ? nullptr : &table;
}

const LoadedKernel* find(const Context& context, const Variant& variant) {
  const Table* table = own_table();
  if (table == nullptr) return nullptr;
  const auto found = table->find({context.device().index(), variant});
  return found != table->end() ? found->second : nullptr;
}

/// What is not listed could be neither compiled ahead nor checked without a GPU.
void require_listed(const Variant& variant, int capability) {
  if (!variant.generated_source().empty()) return;
  const Variants listed = variants_of(*variant.kernel, capability);
  if (std::ranges::find(listed, variant.argument_list(), &Variant::argument_list) == listed.end())
    fail("launch", "{} is not among its kernel's variants", variant.name());
}

const LoadedKernel& load(const Context& context, const Variant& variant) {
  const Target target(context.capability());
  require_listed(variant, target.capability);
  Slot& slot = per_device<Slots>(context)[variant.name()];
  slot.compile(variant, target);
  const LoadedKernel& kernel = slot.load(context, variant.name(), target);
  if (Table* table = own_table()) (*table)[{context.device().index(), variant}] = &kernel;
  return kernel;
}

}  // namespace

const LoadedKernel& loaded(const Context& context, const Variant& variant) {
  const LoadedKernel* kernel = find(context, variant);
  return kernel != nullptr ? *kernel : load(context, variant);
}

void load_together(const Context& context, std::span<const Variant> variants) {
  Variants missing;
  for (const Variant& variant : variants) {
    if (find(context, variant) == nullptr) missing.push_back(variant);
  }
  if (missing.empty()) return;
  const Target target(context.capability());
  auto& slots = per_device<Slots>(context);
  side_by_side(missing.size(), static_cast<int>(missing.size()),
               [&](size_t n) { slots[missing[n].name()].compile(missing[n], target); });
  for (const Variant& variant : missing) load(context, variant);
}

}  // namespace blksprs::cuda
