#pragma once

#include <iosfwd>
#include <string>

#pragma GCC visibility push(default)

namespace blksprs {

/// @addtogroup tensors
/// @{

/// Whether this build has CUDA and this machine has a GPU that it can use.
bool cuda_available();

/// Where a tensor lives: the CPU (the default) or one GPU.
class Device {
 public:
  /// Makes the CPU device.
  Device() = default;
  /// Copies a device.
  Device(const Device&) = default;
  /// Changes a named Device. `x.device() = d` would not move x, so it does not compile.
  Device& operator=(const Device&) & = default;
  /// The CPU, which is also called the host.
  static Device cpu() { return {}; }
  /// The GPU with this CUDA device number.
  static Device cuda(int index = 0);
  /// The first GPU if there is one, else the CPU.
  static Device best() { return cuda_available() ? cuda() : cpu(); }

  /// Whether this is the CPU.
  bool is_cpu() const { return index_ < 0; }
  /// Whether this is a GPU.
  bool is_cuda() const { return index_ >= 0; }
  /// The GPU's number, or -1 for the CPU.
  int index() const { return index_; }

  /// Whether both are the same device.
  friend bool operator==(Device, Device) = default;

 private:
  int index_ = -1;
};

/// The device's name, such as "cpu" or "cuda:0".
std::string to_string(Device device);
/// Prints the device's name.
std::ostream& operator<<(std::ostream& out, Device device);

/// @}

}  // namespace blksprs

#pragma GCC visibility pop
