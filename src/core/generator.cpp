#include <algorithm>
#include <mutex>

#include "blksprs/runtime.hpp"
#include "core/philox.hpp"

namespace blksprs {
namespace {

std::mutex generator_mutex;
GeneratorState generator;

}  // namespace

void manual_seed(uint64_t seed) { set_generator_state({.seed = seed}); }

GeneratorState generator_state() {
  const std::lock_guard lock(generator_mutex);
  return generator;
}

void set_generator_state(GeneratorState state) {
  const std::lock_guard lock(generator_mutex);
  generator = state;
}

RandomStream next_random_stream() {
  const std::lock_guard lock(generator_mutex);
  return {generator.seed, generator.offset++};
}

DropoutRule next_dropout_rule(double probability) {
  if (probability == 0) return {};
  return {.random = next_random_stream(),
          .threshold = static_cast<uint32_t>(std::min(probability * 0x1p32, 0x1p32 - 1)),
          .scale = probability < 1 ? 1 / (1 - probability) : 0};
}

}  // namespace blksprs
