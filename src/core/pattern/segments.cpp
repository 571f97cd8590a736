#include "core/pattern/segments.hpp"

#include <algorithm>
#include <utility>

namespace blksprs {

Intervals Segments::keys_with(int64_t batch, int64_t id) const {
  std::call_once(runs_found_, [&] { find_runs(); });
  auto run = std::partition_point(runs_.begin(), runs_.end(), [&](const Run& candidate) {
    return std::pair(candidate.batch, candidate.id) < std::pair(batch, id);
  });
  Intervals keys;
  for (; run != runs_.end() && run->batch == batch && run->id == id; ++run)
    keys.push_back(run->keys);
  return keys;
}

void Segments::find_runs() const {
  const Tensor& host = key_ids.host();
  const std::span ids(host.data<int64_t>(), host.numel());
  const int64_t keys = host.size(-1);
  for (int64_t index = 0; index < std::ssize(ids); ++index) {
    const int64_t key = index % keys;
    if (ids[index] < 0) continue;
    if (key > 0 && ids[index - 1] == ids[index]) {
      ++runs_.back().keys.end;
    } else {
      runs_.push_back({index / keys, ids[index], {key, key + 1}});
    }
  }
  std::stable_sort(runs_.begin(), runs_.end(), [](const Run& a, const Run& b) {
    return std::pair(a.batch, a.id) < std::pair(b.batch, b.id);
  });
}

}  // namespace blksprs
