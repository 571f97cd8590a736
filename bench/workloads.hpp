#pragma once

#include <functional>
#include <string>
#include <vector>

namespace bench {

enum class Needs { gpu, cpu };

struct Workload {
  std::string name;
  /// Measures, and returns the line to print.
  std::function<std::string(const std::string& name)> run;
  Needs needs = Needs::gpu;
};

std::vector<Workload> attention_workloads();
std::vector<Workload> cpu_workloads();
std::vector<Workload> decode_workloads();
std::vector<Workload> fuse_workloads();
std::vector<Workload> matmul_workloads();
std::vector<Workload> option_workloads();
std::vector<Workload> pattern_workloads();
std::vector<Workload> scaling_workloads();
std::vector<Workload> score_workloads();
std::vector<Workload> selected_workloads();
std::vector<Workload> sparse_weight_workloads();
std::vector<Workload> startup_workloads();
std::vector<Workload> stream_workloads();
std::vector<Workload> train_workloads();

}  // namespace bench
