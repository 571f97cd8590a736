#include "cuda/runtime/tuning.hpp"

#include <algorithm>
#include <limits>

#include "core/runtime/cache.hpp"
#include "core/runtime/op_timings.hpp"
#include "core/runtime/settings.hpp"
#include "cuda/runtime/compiler/loader.hpp"
#include "cuda/runtime/event.hpp"

namespace blksprs::cuda {
namespace {

/// How far estimates are trusted, as a ratio.
constexpr double kDoubt = 1.4;

/// A hash. A collision costs only speed.
CacheKey key_of(const Situation& situation, const std::vector<Contender>& contenders) {
  uint64_t hash = 0;
  const auto mix = [&](int64_t number) { hash = (hash + number + 1) * 0x9E3779B97F4A7C15; };
  for (const int64_t number : situation.kind) mix(number);
  for (const int64_t extent : situation.extents) mix(roughly(static_cast<double>(extent)));
  for (const Contender& contender : contenders) mix(roughly(contender.microseconds));
  return {static_cast<int64_t>(hash), std::ssize(contenders)};
}

double least_milliseconds(const Context& context, const Contender& contender) {
  const Event start(cudaEventDefault);
  const Event end(cudaEventDefault);
  double least = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 3; ++round) {
    contender.run();  // keeps the GPU busy while the host enqueues the next
    start.record(context);
    contender.run();
    end.record(context);
    least = std::min(least, end.milliseconds_since(start));
  }
  return least;
}

const Contender& favourite_of(const std::vector<Contender>& contenders) {
  return *std::ranges::min_element(contenders, {}, &Contender::microseconds);
}

bool is_close(const Contender& other, const Contender& favourite) {
  return other.microseconds < kDoubt * favourite.microseconds;
}

bool needs_timing(const std::vector<Contender>& contenders) {
  const Contender& favourite = favourite_of(contenders);
  return autotuning_enabled() && !is_deterministic() &&
         favourite.microseconds >= kFewestMicroseconds &&
         std::ranges::count_if(
             contenders, [&](const Contender& other) { return is_close(other, favourite); }) > 1;
}

}  // namespace

bool uses_hopper(const Context& context) {
  return !mma_sync_forced() && context.capability() == kHopper;
}

Variants kernels_to_try(const std::vector<Contender>& contenders) {
  const Contender& favourite = favourite_of(contenders);
  if (!needs_timing(contenders)) return favourite.kernels();
  Variants kernels;
  for (const Contender& contender : contenders) {
    if (is_close(contender, favourite)) kernels = joined({kernels, contender.kernels()});
  }
  return kernels;
}

void run_fastest(const Context& context, const Situation& situation,
                 const std::vector<Contender>& contenders) {
  const Contender& favourite = favourite_of(contenders);
  if (!needs_timing(contenders)) return favourite.run();
  auto& winners = per_device<Cache<size_t>>(context);
  const CacheKey key = key_of(situation, contenders);
  if (context.is_capturing())
    return contenders[winners.find(key).value_or(&favourite - contenders.data())].run();
  const size_t winner = winners.get(key, [&] {
    load_together(context, kernels_to_try(contenders));
    const detail::OpTimings::Trials trials;
    std::vector<double> times(contenders.size(), std::numeric_limits<double>::infinity());
    for (size_t n = 0; n < times.size(); ++n) {
      if (is_close(contenders[n], favourite)) times[n] = least_milliseconds(context, contenders[n]);
    }
    return std::ranges::min_element(times) - times.begin();
  });
  contenders[winner].run();
}

}  // namespace blksprs::cuda
