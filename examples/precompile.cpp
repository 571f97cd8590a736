// Fills the cache of compiled kernels ahead of time, for example while an image is built.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "blksprs/kernel_cache.hpp"

int main(int argc, char** argv) try {
  CLI::App app("Compiles the CUDA kernels of blksprs into its cache. It needs no GPU.");
  blksprs::KernelCache cache = blksprs::kernel_cache();
  std::string architecture;
  std::vector<std::string> skipped;
  std::vector<std::string> required;
  bool only_lists = false;
  app.add_option("architecture", architecture, "The GPU to compile for, such as sm_90a")
      ->required();
  app.add_option("--cache", cache.folder, "The cache's folder")->capture_default_str();
  app.add_option("--only", required, "Take only kernels whose name holds one of these texts");
  app.add_option("--skip", skipped, "Leave out kernels whose name holds one of these texts");
  app.add_flag("--list", only_lists, "Print the kernels' names, and compile nothing");
  CLI11_PARSE(app, argc, argv);

  blksprs::set_kernel_cache(cache);
  int picked = 0;
  blksprs::precompile_kernels(architecture, [&](std::string_view name) {
    const auto is_in_name = [&](const std::string& text) {
      return name.find(text) != std::string_view::npos;
    };
    if (std::ranges::any_of(skipped, is_in_name) ||
        !(required.empty() || std::ranges::any_of(required, is_in_name)))
      return false;
    if (only_lists) std::cout << name << '\n';
    ++picked;
    return !only_lists;
  });
  if (picked == 0)
    throw std::runtime_error("no kernel has such a name; --list alone prints them all");
  if (only_lists) return 0;
  const auto [compiled, cached] = blksprs::kernel_counts();
  std::cout << "compiled " << compiled << " kernels, and " << cached << " were already in "
            << cache.folder.native() << '\n';
} catch (const std::exception& error) {
  std::cerr << "blksprs-precompile: " << error.what() << '\n';
  return 1;
}
