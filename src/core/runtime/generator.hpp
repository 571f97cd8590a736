#pragma once

#include <vector>

#include "blksprs/device.hpp"
#include "core/runtime/philox.cuh"

namespace blksprs {

/// Takes the generator's next offset, for an op on `device`.
RandomStream next_random_stream(Device device);
/// Takes an offset from the generator, unless `probability` is 0.
DropoutRule next_dropout_rule(double probability, Device device);

/// For a scope, this thread's random ops are written to `streams`, or take theirs from it. Unlike
/// winding the generator back, that does not mind other threads.
class RandomTape {
 public:
  enum class Mode { record, replay };

  RandomTape(Mode mode, std::vector<RandomStream>& streams);
  ~RandomTape();
  RandomTape(const RandomTape&) = delete;
  RandomTape& operator=(const RandomTape&) = delete;

  RandomStream next(Device device);
  /// Whether the ops so far were as many as the streams.
  bool is_at_end() const { return taken_ == streams_.size(); }

 private:
  Mode mode_;
  std::vector<RandomStream>& streams_;
  size_t taken_ = 0;
  RandomTape* outer_;
};

}  // namespace blksprs
