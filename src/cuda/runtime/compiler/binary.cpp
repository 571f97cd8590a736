#include "cuda/runtime/compiler/binary.hpp"

#include <cxxabi.h>
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <sstream>

#include "blksprs/kernel_cache.hpp"
#include "blksprs/runtime.hpp"
#include "core/runtime/disk/disk_cache.hpp"
#include "core/runtime/fail.hpp"
#include "cuda/runtime/compiler/sources.hpp"

namespace blksprs {

namespace cuda {
namespace {

constexpr std::string_view kChecksFile = "cuda/runtime/compiler/launch_checks.cuh";

std::atomic<int64_t> compiled_count = 0;
std::atomic<int64_t> cached_count = 0;

std::string demangled(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  if (text == nullptr) fail("kernel compiler", "cannot read the name {}", name);
  return text.get();
}

std::string_view digest_of(std::string_view name) {
  const auto files = embedded_files();
  const auto file = std::ranges::find(files, name, &EmbeddedFile::name);
  if (file == files.end()) fail("kernel compiler", "{} is not in the library", name);
  return file->digest;
}

/// A line with the symbol and the three numbers of the footprint, and then the image.
std::string packed(const Compiled& compiled) {
  std::string numbers = demangled(compiled.symbols[1].c_str());  // told<384, 1, 1024>
  std::erase_if(numbers, [](char c) { return c != ' ' && (c < '0' || c > '9'); });
  return formatted("{} {}\n", compiled.symbols[0], numbers) + compiled.image;
}

Binary unpacked(const std::string& entry) {
  const size_t line_end = entry.find('\n');
  Binary binary{entry.substr(line_end + 1), {}, {}};
  auto& [threads, blocks, shared_bytes] = binary.footprint;
  std::istringstream line(entry.substr(0, line_end));
  line.imbue(std::locale::classic());
  line >> binary.symbol >> threads >> blocks >> shared_bytes;
  return binary;
}

int capability_named(std::string_view op, std::string_view architecture) {
  std::string names;
  for (const int capability : known_capabilities()) {
    const std::string name = Target(capability).architecture;
    if (architecture == name || architecture == formatted("sm_{}", capability)) return capability;
    names += (names.empty() ? "" : ", ") + name;
  }
  fail(op, "expected an architecture that this NVRTC knows ({}), got \"{}\"", names, architecture);
}

}  // namespace

Program program_for(const Variant& variant) {
  const KernelSource& kernel = *variant.kernel;
  const std::string config = formatted("Config<{}>", variant.argument_list());
  const std::string instance =
      formatted("{}<{}>", kernel.name, kernel.is_tiled ? config : variant.argument_list());
  std::string passed;
  for (const std::type_info* type : kernel.parameters) passed += ", " + demangled(type->name());
  return {variant.name(),
          formatted("#include \"{}\"\n"
                    "#include \"{}\"\n"
                    "namespace blksprs::cuda {{\n{}}}\n"
                    "using namespace blksprs;\n"
                    "using namespace blksprs::cuda;\n"
                    "static_assert(kTakes<decltype(&{}){}>, \"the launcher passes other types\");\n"
                    "constexpr Footprint kOwn = {};\n"
                    "static_assert(kOwn.fits(kLimits), \"the kernel does not fit this GPU\");\n",
                    kChecksFile, kernel.file, variant.generated_source(), instance, passed,
                    kernel.is_tiled ? formatted("kFootprint<{}>", config) : "{}"),
          {"&" + instance, "&told<kOwn.threads, kOwn.blocks, kOwn.shared_bytes>"}};
}

Binary binary_for(const Variant& variant, const Target& target, IfUnwritable policy) {
  const Program program = program_for(variant);
  const std::string key =
      formatted("{}\n{} {}\n{}", compiler_identity(target), digest_of(kChecksFile),
                digest_of(variant.kernel->file), program.source);
  const KernelCache settings = kernel_cache();
  const DiskCache cache(settings.folder, settings.max_bytes);
  std::optional<DiskCache::Claim> claim;
  if (!settings.folder.empty()) {
    std::optional<std::string> found = cache.find(key);
    if (!found) {
      claim.emplace(cache, key);
      found = cache.find(key);
    }
    if (found) {
      ++cached_count;
      return unpacked(*found);
    }
  }
  const std::string entry = packed(compile(program, target));
  ++compiled_count;
  try {
    if (!settings.folder.empty()) cache.store(key, entry);
  } catch (const Error&) {
    if (policy == IfUnwritable::fail) throw;
  }
  return unpacked(entry);
}

void side_by_side(size_t count, int threads, const std::function<void(size_t)>& job) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t n = next++; n < count; n = next++) job(n);
    } catch (...) {
      next = count;
      throw;
    }
  };
  // Where no thread can be started, a helper is deferred, and finds nothing left to do.
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(count, threads)) helpers.push_back(std::async(work));
  work();
  for (auto& helper : helpers) helper.get();
}

void precompile(std::string_view op, std::string_view architecture,
                const std::function<Variants(int capability)>& listed,
                const std::function<bool(std::string_view)>& wanted) {
  const Target target(capability_named(op, architecture));
  Variants variants = listed(target.capability);
  if (wanted)
    std::erase_if(variants, [&](const Variant& variant) { return !wanted(variant.name()); });
  const KernelCache cache = kernel_cache();
  if (cache.folder.empty() && !variants.empty()) fail(op, "the kernel cache is turned off");
  std::atomic<size_t> bytes = 0;
  side_by_side(variants.size(), thread_count(), [&](size_t n) {
    constexpr size_t kMostBesideImage = 4096;
    bytes += binary_for(variants[n], target, IfUnwritable::fail).image.size() + kMostBesideImage;
    if (bytes > cache.max_bytes)
      fail(op, "these kernels need more than the cache's {} bytes", cache.max_bytes);
  });
}

}  // namespace cuda

KernelCounts kernel_counts() { return {cuda::compiled_count, cuda::cached_count}; }

void precompile_kernels(std::string_view architecture,
                        const std::function<bool(std::string_view)>& wanted) {
  cuda::precompile("precompile_kernels", architecture, cuda::catalogue, wanted);
}

}  // namespace blksprs
