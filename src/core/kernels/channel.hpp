// How one device's tensors travel between the ranks of a group.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "blksprs/tensor.hpp"
#include "core/kernels/dense/reduction.cuh"

namespace blksprs {

/// Tensors on their way. It keeps them alive, and nothing may touch them until it is finished.
class [[nodiscard]] Transfer {
 public:
  Transfer() = default;
  explicit Transfer(std::function<void()> ending) : ending_(std::move(ending)) {}
  Transfer(Transfer&& other) noexcept : ending_(std::exchange(other.ending_, {})) {}
  Transfer& operator=(Transfer&& other) noexcept {
    ending_.swap(other.ending_);
    return *this;
  }
  /// Only an exception leaves one unfinished, and that says more than a second one would.
  ~Transfer() {
    try {
      finish();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  /// On the CPU it waits. On a GPU it orders this thread's stream behind the transfer.
  void finish() {
    if (const auto ending = std::exchange(ending_, {})) ending();
  }

 private:
  std::function<void()> ending_;
};

/// Each call starts behind the work so far on this thread's stream. All ranks make the same calls,
/// on contiguous tensors whose sizes match.
class Channel {
 public:
  using Tensors = std::vector<Tensor>;

  virtual ~Channel() = default;

  /// In place, and not for booleans.
  virtual Transfer all_reduce(const Tensor& x, ReduceOp op) = 0;
  virtual Transfer broadcast(const Tensor& x, int root) = 0;
  /// A tensor for each rank and one from each, this one included. An undefined one is empty.
  virtual Transfer exchange(const Tensors& sent, const Tensors& received) = 0;

  /// Whether the next two work. They are faster than an exchange. `all` has a row for each rank.
  virtual bool has_rings() const { return false; }
  virtual Transfer all_gather(const Tensor& /*x*/, const Tensor& /*all*/) { return {}; }
  virtual Transfer reduce_scatter(const Tensor& /*all*/, const Tensor& /*sum*/) { return {}; }

  /// Tells it that all ranks have just been heard from.
  virtual void note_life() {}
};

struct Membership {
  int rank;
  int size;
  double timeout_seconds;
  /// Overwrites the bytes with those of rank 0.
  std::function<void(std::span<std::byte>)> share;
};

/// On NCCL. A build without that swaps the file that defines this.
std::unique_ptr<Channel> cuda_channel(Device device, const Membership& membership);

}  // namespace blksprs
