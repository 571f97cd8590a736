#pragma once

#include <vector>

#include "core/runtime/philox.cuh"

namespace blksprs {

/// For a scope, this thread's random ops are written to `streams`, or take theirs from it. Unlike
/// winding the generator back, that does not mind other threads.
class RandomTape {
 public:
  enum class Mode { record, replay };

  RandomTape(Mode mode, std::vector<RandomStream>& streams);
  ~RandomTape();
  RandomTape(const RandomTape&) = delete;
  RandomTape& operator=(const RandomTape&) = delete;

  RandomStream next();
  /// Whether the ops so far were as many as the streams.
  bool is_at_end() const { return taken_ == streams_.size(); }

 private:
  Mode mode_;
  std::vector<RandomStream>& streams_;
  size_t taken_ = 0;
  RandomTape* outer_;
};

}  // namespace blksprs
