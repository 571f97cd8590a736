#pragma once

#include <functional>
#include <map>
#include <memory>

#include "blksprs/tensor.hpp"
#include "core/tensor/storage.hpp"

namespace blksprs {

/// The versions of some tensors, which it does not keep alive.
class Versions {
 public:
  /// The first version of a tensor's memory stands.
  void add(const Tensor& x);
  /// Throws if one that is still alive has been changed in place.
  void check() const;
  /// Calls `f(memory, shape, has_changed)` for those that are still alive.
  void for_each(
      const std::function<void(const std::shared_ptr<Storage>&, const Shape&, bool)>& f) const;

 private:
  struct Version {
    uint64_t number;
    Shape shape;
  };
  std::map<std::weak_ptr<Storage>, Version, std::owner_less<>> versions_;
};

/// For a scope, adds the tensors that this thread's ops take to `versions`.
class ReadLog {
 public:
  explicit ReadLog(Versions& versions);
  ~ReadLog();
  ReadLog(const ReadLog&) = delete;
  ReadLog& operator=(const ReadLog&) = delete;

  /// Tells every log of this thread. `x` may be undefined.
  static void note(const Tensor& x);

 private:
  Versions& versions_;
  ReadLog* outer_;
};

}  // namespace blksprs
