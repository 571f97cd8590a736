// blksprs-bench [REGEX]: times the matching workloads, one line each.
#include <iostream>
#include <regex>

#include "blksprs/blksprs.hpp"
#include "workloads.hpp"

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
    throw std::runtime_error("usage: blksprs-bench [REGEX]");
  const std::regex chosen(argc == 2 ? argv[1] : "");
  int matches = 0;
  int skipped = 0;
  // Training comes first, so that no cached plans count towards its memory.
  for (const auto& family :
       {bench::train_workloads(), bench::startup_workloads(), bench::attention_workloads(),
        bench::option_workloads(), bench::score_workloads(), bench::pattern_workloads(),
        bench::selected_workloads(), bench::matmul_workloads(), bench::stream_workloads(),
        bench::fuse_workloads(), bench::decode_workloads(), bench::sparse_weight_workloads(),
        bench::scaling_workloads(), bench::cpu_workloads()}) {
    for (const auto& [name, run, needs] : family) {
      if (!std::regex_search(name + "/ours", chosen)) continue;
      ++matches;
      if (needs == bench::Needs::gpu && !blksprs::cuda_available()) {
        ++skipped;
        continue;
      }
      blksprs::manual_seed(1);
      blksprs::empty_cache();
      blksprs::reset_peak_memory();
      std::cout << run(name) << std::endl;
    }
  }
  if (matches == 0) throw std::runtime_error("no workload matches");
  if (skipped > 0) {
    std::cerr << "blksprs-bench: skipped " << skipped << " of " << matches
              << " workloads, which need a GPU and a build with CUDA\n";
  }
  return skipped == matches ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << "blksprs-bench: " << error.what() << '\n';
  return 1;
}
