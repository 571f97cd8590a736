// What needs several processes. All their traffic stays in shared memory or on the loopback
// interface.
#include <chrono>
#include <cstdlib>
#include <thread>

#include "ranks.hpp"
#include "support/files.hpp"
#include "support/programs.hpp"

namespace blksprs::testing {
namespace {

using namespace distributed;
using namespace std::string_literals;

std::filesystem::path library_folder() { return this_program().parent_path() / "../src"; }

bool has_mpi() {
  return exists(library_folder() / "libblksprs-mpi.so") &&
         exists(library_folder() / "../examples/blksprs-char-lm");
}

#define MPI_TEST(name) TEST_CASE("cpu: " name* doctest::skip(!has_mpi()))
#define NCCL_TEST(name) TEST_CASE("cuda: " name* doctest::skip(!has_mpi() || !cuda_available()))

/// `line` is for a shell, in which $RANK is the rank.
ProgramRun run_on_ranks(int ranks, const std::string& line) {
  constexpr auto kOpenMpi =
      " OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1"
      " OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm OMPI_MCA_oob_tcp_if_include=lo"
      " OMPI_MCA_plm_rsh_agent=false OMPI_MCA_rmaps_base_oversubscribe=1"
      " PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe";
  constexpr auto kMpich = " HYDRA_IFACE=lo UCX_TLS=self,sm FI_PROVIDER=tcp FI_TCP_IFACE=lo";
  constexpr auto kNccl = " NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1";
  const TemporaryFolder folder;
  // NCCL lets ranks share a GPU only if it takes them for different machines.
  const std::string script = folder.write(
      "rank",
      "RANK=$OMPI_COMM_WORLD_RANK$PMI_RANK\nexport NCCL_HOSTID=rank$RANK LD_LIBRARY_PATH='" +
          library_folder().string() + "':$LD_LIBRARY_PATH\n" + line + "\n");
  return run_program("env OMP_NUM_THREADS=1"s + kOpenMpi + kMpich + kNccl + " mpirun -n " +
                     std::to_string(ranks) + " sh '" + script + "'");
}

ProgramRun run_tests_on_ranks(int ranks, const std::string& filter) {
  return run_on_ranks(
      ranks, "exec '" + this_program().string() + "' --no-skip --minimal -tc='" + filter + "'");
}

void check_tests_on_ranks(int ranks, const std::string& filter) {
  const ProgramRun run = run_tests_on_ranks(ranks, filter);
  INFO(ranks, " ranks: ", run.output);
  CHECK(run.status == 0);
  CHECK(run.says(" passed, 0 failed"));
  CHECK_FALSE(("\n" + run.output).find("\n0 passed") != std::string::npos);
}

void check_ends_with(const ProgramRun& run, const std::string& reason) {
  INFO(run.output);
  CHECK(run.status != 0);
  CHECK(run.says(reason));
}

bool is_launched() { return std::getenv("NCCL_HOSTID") != nullptr; }

class CharLm {
 public:
  explicit CharLm(const std::string& device) : flags_(" --device " + device) {
    std::string text;
    for (int n = 0; n < 300; ++n) text += std::to_string(n * n % 97) + " and ";
    flags_ += " --data " + folder_.write("text", text) +
              " --layers 1 --heads 4 --width 32 --context 21 --batch 7 --lr 0.02 --steps 30 ";
  }

  std::string line(const std::string& more) const {
    return example_named("blksprs-char-lm") + flags_ + more;
  }
  std::string checkpoint() const { return folder_ / "saved"; }

  double loss(int ranks, const std::string& more) const {
    const ProgramRun run =
        ranks == 1 ? run_program(line(more)) : run_on_ranks(ranks, "exec " + line(more));
    constexpr std::string_view kResult = "best validation loss: ";
    const size_t at = run.output.find(kResult);
    REQUIRE_MESSAGE((run.status == 0 && at != std::string::npos), run.output);
    CHECK(run.output.rfind(kResult) == at);
    CHECK_FALSE(run.says("\033"));
    return std::stod(run.output.substr(at + kResult.size()));
  }

 private:
  TemporaryFolder folder_;
  std::string flags_;
};

}  // namespace

MPI_TEST("several processes on the CPU get the results of one") {
  for (const int ranks : {2, 3, 4}) check_tests_on_ranks(ranks, "cpu: ranks:*");
}

NCCL_TEST("under mpirun, one process takes NCCL") {
  check_tests_on_ranks(1, "cuda: ranks: collectives*");
}
NCCL_TEST("under mpirun, two processes get the results of one") {
  check_tests_on_ranks(2, "cuda: ranks:*");
}
NCCL_TEST("under mpirun, three processes pass keys on in rounds") {
  check_tests_on_ranks(3, "cuda: ranks: *static pattern,cuda: ranks: backward*");
}

MPI_TEST("a rank that stalls, or leaves early, is an error for the others") {
  if (!is_launched()) {
    const ProgramRun run = run_tests_on_ranks(3, "cpu: a rank that stalls*");
    check_ends_with(run, "rank 1 is at the end of its group");
    return check_ends_with(run, "has waited 0.5 s at barrier");
  }
  try {
    const ProcessGroup group;
    if (group.rank() != 1) group.barrier();
  } catch (const Error& error) {
    MESSAGE(std::string(error.what()));
  }
  const ProcessGroup group({.timeout = 0.5});
  if (group.rank() == 2) std::this_thread::sleep_for(std::chrono::seconds(3));
  group.barrier();
}

NCCL_TEST("under mpirun, a GPU that waits too long ends its process") {
  if (!is_launched())
    return check_ends_with(run_tests_on_ranks(2, "cuda: under mpirun? a GPU that waits*"),
                           "its GPU has waited 4 s");
  // The slow first calls come under a patient group.
  const Tensor x = Tensor::zeros({12288, 12288}, {DType::f64, all_ranks().device()});
  all_reduce(all_ranks(), matmul(x, x)[0][0]).item<double>();
  const ProcessGroup group({.timeout = 4});
  CapturedStep step([&](const std::vector<Tensor>&) { return all_reduce(group, x[0]); },
                    group.device());
  for (int n = 0; n < 3; ++n) step();
  synchronize(group.device());
  for (int n = 0; n < (group.rank() == 1 ? 250 : 0); ++n) matmul(x, x);
  step();
  synchronize(group.device());
}

MPI_TEST("blksprs-char-lm reaches one process's loss under mpirun") {
  const CharLm lm("cpu");
  const auto alone = doctest::Approx(lm.loss(1, "")).epsilon(2e-4);
  CHECK(lm.loss(3, "") == alone);
  CHECK(lm.loss(4, "--divide-context") == alone);
  CHECK(lm.loss(2, "--divide-context --attention moba --block-size 4 --blocks 2") ==
        doctest::Approx(lm.loss(1, "--attention moba --block-size 4 --blocks 2")).epsilon(2e-3));
}

NCCL_TEST("under mpirun, blksprs-char-lm reaches one process's loss") {
  const CharLm lm("cuda");
  const auto alone = doctest::Approx(lm.loss(1, "")).epsilon(tolerance_of(DType::bf16));
  CHECK(lm.loss(2, "") == alone);
  CHECK(lm.loss(2, "--divide-context") == alone);
}

MPI_TEST("after a rank is killed, blksprs-char-lm resumes on another number of ranks") {
  const CharLm lm("cpu");
  const std::string flags =
      "--steps 200 --lr 0.002 --save-every 1 --timeout 60 --checkpoint " + lm.checkpoint();
  // Rank 1 kills itself once the file tells of a step.
  const ProgramRun killed = run_on_ranks(
      2, R"([ $RANK = 1 ] && (until grep -qsa '"progress": *"[1-9]' )" + lm.checkpoint() +
             "; do sleep 0.01; done; kill -9 $$) &\nexec " + lm.line(flags));
  REQUIRE_MESSAGE((killed.status != 0 && !killed.says("best validation loss")), killed.output);
  CHECK(std::stoi(load(lm.checkpoint()).metadata.at("progress")) > 0);
  CHECK(lm.loss(3, flags) == doctest::Approx(lm.loss(1, "--steps 200 --lr 0.002")).epsilon(1e-3));
}

}  // namespace blksprs::testing
