// Each example checks itself, and says so.
#include "support/programs.hpp"
#include "support/support.hpp"

using namespace blksprs::testing;

DEVICE_TEST("the examples pass their own checks") {
  for (const auto& [name, text] : {std::pair("composed_attention", "agrees with the fused op"),
                                   {"rewiring", "rewiring beats the fixed layout"},
                                   {"mixture_of_experts", "agrees with a loop over the experts"},
                                   {"long_range_retrieval", "find what the window cannot see"},
                                   {"custom_op", "with the mistake: failed"}}) {
    const ProgramRun run = run_example(name, device.is_cpu() ? "cpu" : "");
    INFO(run.output);
    CHECK(run.status == 0);
    CHECK(run.says(text));
    CHECK(run.says("on " + to_string(device)));
  }
}

GPU_TEST("a user's own kernel agrees with their CPU version") {
  const ProgramRun run = run_example("custom_kernel", "");
  INFO(run.output);
  CHECK(run.status == 0);
  CHECK(run.says("on cuda:0"));
}
