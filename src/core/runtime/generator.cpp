#include <algorithm>
#include <mutex>
#include <utility>

#include "blksprs/runtime.hpp"
#include "core/kernels/backend.hpp"
#include "core/runtime/generator.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/copy.hpp"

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

/// No host code runs before a replay of the caller's graph, so the graph itself moves the offset
/// on, in steps that the host's ops will not catch up with.
RandomStream moved_by_each_replay(RandomStream::Start state, Device device) {
  const Tensor start = uploaded_words(&state, 2, device);
  const Tensor offset = slice_view(start, 0, 1, 1);
  apply(ElementOp::add, DType::i64, offset, {offset, int64_t{1} << 32});
  return {.replayed = static_cast<const RandomStream::Start*>(start.data<void>())};
}

RandomStream next_from(RandomTape* tape, Device device) {
  if (tape != nullptr) return tape->next(device);
  if (ReplaySetup* setup = ReplaySetup::current()) return next_from(*setup);
  const RandomStream::Start state = advance(1);
  if (backend(device).runtime.caller_captures(device)) return moved_by_each_replay(state, device);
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

RandomStream next_random_stream(Device device) { return next_from(innermost_tape, device); }

RandomTape::RandomTape(Mode mode, std::vector<RandomStream>& streams)
    : mode_(mode), streams_(streams), outer_(std::exchange(innermost_tape, this)) {}

RandomTape::~RandomTape() { innermost_tape = outer_; }

RandomStream RandomTape::next(Device device) {
  if (mode_ == Mode::record) streams_.push_back(next_from(outer_, device));
  const size_t index = taken_++;
  return index < streams_.size() ? streams_[index] : RandomStream();  // `is_at_end` will tell
}

DropoutRule next_dropout_rule(double probability, Device device) {
  if (probability == 0) return {};
  return {.random = next_random_stream(device),
          .threshold = static_cast<uint32_t>(std::min(probability * 0x1p32, 0x1p32 - 1)),
          .scale = probability < 1 ? 1 / (1 - probability) : 0};
}

}  // namespace blksprs
