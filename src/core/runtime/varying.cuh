#pragma once

namespace blksprs {

/// A kernel's argument that differs from step to step. A captured step freezes arguments, so there
/// the kernel finds it in device memory.
template <class T>
struct Varying {
  constexpr T get() const { return replayed != nullptr ? *replayed : value; }

  T value{};
  const T* replayed = nullptr;
};

}  // namespace blksprs
