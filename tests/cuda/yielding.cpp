// Processes that run the tests side by side wait long for their turn on the GPU. By default CUDA
// would spin meanwhile, on cores that the others need for compiling.
#include <cuda_runtime_api.h>

#include <string_view>

#include "support/listener.hpp"

namespace {

struct SleepsWhileWaiting : blksprs::testing::QuietListener {
  using QuietListener::QuietListener;

  void test_case_start(const doctest::TestCaseData& test) override {
    if (!std::string_view(test.m_name).starts_with("cuda:")) return;
    [[maybe_unused]] static const cudaError_t once =
        cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync);
  }
};

}  // namespace

REGISTER_LISTENER("sleeps while waiting", 2, SleepsWhileWaiting);
