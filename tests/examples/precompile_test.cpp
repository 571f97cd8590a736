#include <future>

#include "support/files.hpp"
#include "support/programs.hpp"

using namespace blksprs::testing;

namespace {

ProgramRun precompile(const std::string& flags) { return run_example("blksprs-precompile", flags); }

}  // namespace

TEST_CASE("processes fill one kernel cache side by side, and a later one finds it full") {
  const TemporaryFolder folder;
  const auto fill = [&] {
    return precompile("sm_89 --only copy_rectangles --skip u8 u16 --cache " + folder / "kernels");
  };
  std::array others{std::async(std::launch::async, fill), std::async(std::launch::async, fill)};
  for (auto& other : others) CHECK(other.get().status == 0);
  CHECK(fill().says("compiled 0 kernels, and 3 were already in " + folder / "kernels"));
}

TEST_CASE("blksprs-precompile lists each architecture's kernels, and refuses what it cannot do") {
  CHECK(precompile("sm_90a --list")
            .says("attention_forward_wgmma<bf16, 128, 128, 128, 128, PlainScore>\n"));
  check_refusal(precompile("sm_80 --only wgmma"), "no kernel has such a name");
  check_refusal(precompile("h100"), "sm_80, sm_86");
  check_refusal(precompile("sm_80 --cache /dev/null/kernels --only scale_all"), "cannot write");
}
