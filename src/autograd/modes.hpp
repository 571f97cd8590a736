#pragma once

namespace blksprs {

/// Undoes this thread's NoGrad, for a scope.
class WithGrad {
 public:
  WithGrad();
  ~WithGrad();
  WithGrad(const WithGrad&) = delete;
  WithGrad& operator=(const WithGrad&) = delete;

 private:
  bool previous_;
};

}  // namespace blksprs
