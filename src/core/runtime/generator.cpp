#include <algorithm>
#include <mutex>
#include <utility>

#include "blksprs/runtime.hpp"
#include "core/runtime/philox.cuh"
#include "core/runtime/random_tape.hpp"
#include "core/runtime/replay_setup.hpp"

namespace blksprs {
namespace {

std::mutex generator_mutex;
GeneratorState generator;
thread_local RandomTape* innermost_tape = nullptr;

/// Returns the state from before.
RandomStream::Start advance(uint64_t ops) {
  const std::lock_guard lock(generator_mutex);
  return {generator.seed, std::exchange(generator.offset, generator.offset + ops)};
}

RandomStream next_from(ReplaySetup& setup) {
  if (setup.random_ops == 0) {
    setup.generator =
        varying<RandomStream::Start>(1, [&](size_t) { return advance(setup.random_ops); })[0]
            .replayed;
  }
  return {.offset = setup.random_ops++, .replayed = setup.generator};
}

RandomStream next_from(RandomTape* tape) {
  if (tape != nullptr) return tape->next();
  if (ReplaySetup* setup = ReplaySetup::current()) return next_from(*setup);
  const RandomStream::Start state = advance(1);
  return {state.seed, state.offset};
}

}  // namespace

void manual_seed(uint64_t seed) { set_generator_state({.seed = seed}); }

GeneratorState generator_state() {
  refuse_capture("generator_state", "replays would not read the generator");
  const auto [seed, offset] = advance(0);
  return {seed, offset};
}

void set_generator_state(GeneratorState state) {
  refuse_capture("set_generator_state", "replays would not set the generator");
  const std::lock_guard lock(generator_mutex);
  generator = state;
}

RandomStream next_random_stream() { return next_from(innermost_tape); }

RandomTape::RandomTape(Mode mode, std::vector<RandomStream>& streams)
    : mode_(mode), streams_(streams), outer_(std::exchange(innermost_tape, this)) {}

RandomTape::~RandomTape() { innermost_tape = outer_; }

RandomStream RandomTape::next() {
  if (mode_ == Mode::record) streams_.push_back(next_from(outer_));
  const size_t index = taken_++;
  return index < streams_.size() ? streams_[index] : RandomStream();  // `is_at_end` will tell
}

DropoutRule next_dropout_rule(double probability) {
  if (probability == 0) return {};
  return {.random = next_random_stream(),
          .threshold = static_cast<uint32_t>(std::min(probability * 0x1p32, 0x1p32 - 1)),
          .scale = probability < 1 ? 1 / (1 - probability) : 0};
}

}  // namespace blksprs
