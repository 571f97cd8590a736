#pragma once

#include <map>
#include <mutex>

namespace blksprs {

/// A thread-safe map whose values are made on first use, and then keep their addresses for good.
/// Kernels and graphs that point to them may outlive static objects, so it frees nothing.
template <class Key, class Value>
class Lasting {
 public:
  /// `key` may be a view that compares as a Key. `make` must not use this map.
  template <class View, class Make>
  const Value& get(const View& key, Make make) const {
    const std::lock_guard lock(state_->mutex);
    const auto found = state_->values.find(key);
    if (found != state_->values.end()) return found->second;
    return state_->values.emplace(Key(key), make()).first->second;
  }

 private:
  struct State {
    std::mutex mutex;
    std::map<Key, Value, std::less<>> values;
  };
  State* state_ = new State;
};

}  // namespace blksprs
