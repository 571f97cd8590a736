// blksprs-bench [REGEX]: times the matching workloads on the GPU, one line each.
#include <iostream>
#include <regex>

#include "blksprs/blksprs.hpp"
#include "workloads.hpp"

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
    throw std::runtime_error("usage: blksprs-bench [REGEX]");
  if (!blksprs::cuda_available())
    throw std::runtime_error("the workloads need a GPU and a build with CUDA");
  const std::regex chosen(argc == 2 ? argv[1] : "");
  bool any = false;
  for (const auto& family :
       {bench::attention_workloads(), bench::option_workloads(), bench::matmul_workloads(),
        bench::stream_workloads(), bench::train_workloads()}) {
    for (const auto& [name, run] : family) {
      if (!std::regex_search(name + "/ours", chosen)) continue;
      any = true;
      blksprs::manual_seed(1);
      blksprs::empty_cache();
      blksprs::reset_peak_memory();
      std::cout << run(name) << std::endl;
    }
  }
  if (!any) throw std::runtime_error("no workload matches");
} catch (const std::exception& error) {
  std::cerr << "blksprs-bench: " << error.what() << '\n';
  return 1;
}
