// blksprs-bench-ranks: attention over a divided sequence, and a sum over the ranks.
//
// Under mpirun it times the real thing. With RANKS it is a model instead: one process plays each
// rank in turn, so all of a rank's work is timed, and nothing that travels.
#include <fmt/core.h>

#include <iostream>
#include <random>

#include "support.hpp"

namespace {

using namespace blksprs;
using namespace blksprs::distributed;

constexpr int64_t kHeads = 8;
constexpr int64_t kKeyHeads = 2;
constexpr int64_t kHeadSize = 128;
constexpr int64_t kBytesPerKey = kKeyHeads * 2 * kHeadSize * 2;

/// Documents from 1/1024 to 1/4 of the whole, whose logarithms are spread evenly.
Pattern packed_documents(int64_t tokens) {
  std::mt19937_64 dice(1);  // all ranks need the same
  std::vector<int64_t> lengths;
  for (int64_t left = tokens; left > 0; left -= lengths.back()) {
    const double share = std::exp2(-2 - static_cast<double>(dice() % 8000) / 1000);
    lengths.push_back(
        std::clamp<int64_t>(std::llround(share * static_cast<double>(tokens)), 1, left));
  }
  return Pattern::documents(lengths) & Pattern::causal(tokens);
}

/// Each rank's time with backward in ms, its keys received, and those that a ring would bring it.
Tensor measure(const ProcessGroup& group, const Pattern& pattern, bool is_model) {
  const DividedSequence sequence(group, pattern);
  const Device device = group.device();
  const int64_t own = sequence.positions(Device::cpu()).numel();
  const auto heads = [&](int64_t count) {
    return Tensor::randn({1, count, own, kHeadSize}, {DType::bf16, device, true});
  };
  const std::vector<Tensor> x{heads(kHeads), heads(kKeyHeads), heads(kKeyHeads)};
  const auto step = [&] {
    gradients(attention(x[0], x[1], x[2], pattern, {.division = &sequence}), x, x[0].detach());
    if (!is_model) synchronize(device);
  };
  const auto time = [&](int warm_up, int rounds) {
    return benchmark(step, {is_model ? device : Device::cpu(), warm_up, rounds});
  };
  const double first = time(1, 1);
  const double milliseconds = is_model && first > 20 ? first : time(0, 5);
  return Tensor::from_vector({milliseconds, static_cast<double>(sequence.keys_received(pattern)),
                              static_cast<double>(sequence.length() - own)},
                             {1, 3}, DType::f64);
}

void report(const std::string& name, const Tensor& ranks) {
  const auto means = mean(ranks, 0).to_vector<double>();
  const auto most = amax(ranks, 0).to_vector<double>();
  constexpr double kMib = static_cast<double>(kBytesPerKey) / (1 << 20);
  std::cout << bench::line_of(bench::Form::text, fmt::format("{}/{}", name, ranks.size(0)),
                              {{"mean_ms", means[0], 2},
                               {"slowest_over_mean", most[0] / means[0], 3},
                               {"mean_mib", means[1] * kMib, 1},
                               {"most_mib", most[1] * kMib, 1},
                               {"ring_mib", means[2] * kMib, 1}})
            << std::endl;
}

void time_sum(const ProcessGroup& group) {
  const Tensor x = Tensor::ones({32 << 20}, {DType::f32, group.device()});
  const auto step = [&] {
    all_reduce(group, x);
    synchronize(x.device());
  };
  const double time = benchmark(step, {.device = Device::cpu(), .warm_up = 2, .rounds = 5});
  if (group.rank() == 0) fmt::print("all_reduce/128-mib/{} ms={:.2f}\n", group.size(), time);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 3 || (argc > 1 && std::isdigit(argv[1][0]) == 0))
    throw Error("usage: blksprs-bench-ranks [TOKENS [RANKS]]");
  const int64_t tokens = argc > 1 ? std::stoll(argv[1]) : 1 << 20;
  const int modelled = argc > 2 ? std::stoi(argv[2]) : 0;
  const ProcessGroup group;
  set_autotuning(false);  // its trials of such long calls would take minutes
  for (const auto& [name, pattern] :
       {std::pair<std::string, Pattern>("causal", Pattern::causal(tokens)),
        {"window", Pattern::window(tokens, 4096)},
        {"documents", packed_documents(tokens)}}) {
    std::vector<Tensor> ranks(modelled);
    for (int rank = 0; rank < modelled; ++rank)
      ranks[rank] = measure(ProcessGroup::rehearsal(rank, modelled), pattern, true);
    const Tensor all =
        modelled > 0 ? cat(ranks) : all_gather(group, measure(group, pattern, false));
    if (group.rank() == 0) report((modelled > 0 ? "modelled/" : "divided/") + name, all);
  }
  if (modelled == 0) time_sum(group);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "blksprs-bench-ranks: " << error.what() << '\n';
  return 1;
}
