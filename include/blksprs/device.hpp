#pragma once

#include <iosfwd>
#include <string>

#pragma GCC visibility push(default)

namespace blksprs {

/// Whether this build has CUDA and this machine has a GPU that it can use.
bool cuda_available();

/// Where a tensor lives: the CPU (the default) or one GPU.
class Device {
 public:
  Device() = default;
  /// The host, or a GPU by its number.
  static Device cpu() { return {}; }
  static Device cuda(int index = 0);
  /// The first GPU if there is one, else the CPU.
  static Device best() { return cuda_available() ? cuda() : cpu(); }

  /// Which kind it is.
  bool is_cpu() const { return index_ < 0; }
  bool is_cuda() const { return index_ >= 0; }
  /// The GPU's number; -1 for the CPU.
  int index() const { return index_; }

  friend bool operator==(Device, Device) = default;

 private:
  int index_ = -1;
};

/// "cpu" or "cuda:0".
std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace blksprs

#pragma GCC visibility pop
