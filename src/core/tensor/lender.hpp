// Memory from the allocator of a program that embeds the library.
#pragma once

#include <memory>

#include "blksprs/dtype.hpp"
#include "blksprs/runtime.hpp"
#include "blksprs/shape.hpp"
#include "core/tensor/storage.hpp"

namespace blksprs {

/// While it lives, it provides the tensors that this thread makes on one device, for the stream
/// that was current at its start. What it provides may outlive it.
class Lender {
 public:
  explicit Lender(Device device);
  virtual ~Lender();
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;

  /// Null unless a lender serves this thread's work on the device.
  static std::shared_ptr<Storage> storage_for(const Shape& shape, DType dtype, Device device);

 private:
  /// Room for a shape with axes and elements, aligned as the device's own allocator would.
  virtual std::shared_ptr<Storage> lend(const Shape& shape, DType dtype) const = 0;

  Device device_;
  CUstream_st* stream_;
  const Lender* outer_;
};

}  // namespace blksprs
