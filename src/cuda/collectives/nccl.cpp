// Transfers between GPUs. They run on a stream of their own, which forks from the caller's and
// joins it again, so that they can overlap its work and be captured with it.
#include <dlfcn.h>
#include <nccl.h>

#include "core/kernels/channel.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "cuda/collectives/watchdog.hpp"

namespace blksprs::cuda {
namespace {

constexpr auto kNcclOp = "NCCL";

void* nccl_symbol(const char* name) {
  static void* const library = dlopen("libnccl.so.2", RTLD_NOW);
  if (library == nullptr) fail(kNcclOp, "cannot load libnccl.so.2, which several GPUs need");
  void* const symbol = dlsym(library, name);
  if (symbol == nullptr) fail(kNcclOp, "expected version 2.13 or later, which has {}", name);
  return symbol;
}

/// NCCL is large, and a single process must start without it, so it is loaded on first use.
struct NcclFunctions {
#define BLKSPRS_FIND(name) reinterpret_cast<decltype(&::name)>(nccl_symbol(#name))
  decltype(&ncclGetErrorString) error_string = BLKSPRS_FIND(ncclGetErrorString);
  decltype(&ncclGetLastError) last_error = BLKSPRS_FIND(ncclGetLastError);
  decltype(&ncclGetUniqueId) unique_id = BLKSPRS_FIND(ncclGetUniqueId);
  decltype(&ncclCommInitRank) join = BLKSPRS_FIND(ncclCommInitRank);
  decltype(&ncclCommAbort) leave = BLKSPRS_FIND(ncclCommAbort);
  decltype(&ncclGroupStart) start_group = BLKSPRS_FIND(ncclGroupStart);
  decltype(&ncclGroupEnd) end_group = BLKSPRS_FIND(ncclGroupEnd);
  decltype(&ncclAllReduce) all_reduce = BLKSPRS_FIND(ncclAllReduce);
  decltype(&ncclAllGather) all_gather = BLKSPRS_FIND(ncclAllGather);
  decltype(&ncclReduceScatter) reduce_scatter = BLKSPRS_FIND(ncclReduceScatter);
  decltype(&ncclBroadcast) broadcast = BLKSPRS_FIND(ncclBroadcast);
  decltype(&ncclSend) send = BLKSPRS_FIND(ncclSend);
  decltype(&ncclRecv) receive = BLKSPRS_FIND(ncclRecv);
#undef BLKSPRS_FIND
};

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::f64: return ncclFloat64;
    case DType::f32: return ncclFloat32;
    case DType::f16: return ncclFloat16;
    case DType::bf16: return ncclBfloat16;
    case DType::i32: return ncclInt32;
    default: return ncclInt64;
  }
}

class NcclChannel : public Channel {
 public:
  NcclChannel(const Context& context, const Membership& membership)
      : device_(context.device()), watchdog_(membership.rank, membership.timeout_seconds) {
    ncclUniqueId id{};
    if (membership.rank == 0) require(nccl_.unique_id(&id));
    membership.share(std::as_writable_bytes(std::span(&id, 1)));
    require(watchdog_.during(
        [&] { return nccl_.join(&communicator_, membership.size, id, membership.rank); }));
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(nullptr, &highest), kNcclOp);
    check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest), kNcclOp);
  }
  NcclChannel(const NcclChannel&) = delete;
  NcclChannel& operator=(const NcclChannel&) = delete;
  /// Unlike destroying the communicator, aborting it does not wait for ranks that may be gone.
  ~NcclChannel() override {
    watchdog_.during([&] {
      cudaStreamSynchronize(stream_);
      return nccl_.leave(communicator_);
    });
    cudaStreamDestroy(stream_);
  }

 private:
  Transfer all_reduce(const Tensor& x, ReduceOp op) override {
    const ncclRedOp_t own = op == ReduceOp::sum ? ncclSum : op == ReduceOp::max ? ncclMax : ncclMin;
    return started({x}, [&] {
      return nccl_.all_reduce(x.data<void>(), x.data<void>(), x.numel(), nccl_type(x.dtype()), own,
                              communicator_, stream_);
    });
  }

  Transfer broadcast(const Tensor& x, int root) override {
    return started({x}, [&] {
      return nccl_.broadcast(x.data<void>(), x.data<void>(), bytes_of(x), ncclUint8, root,
                             communicator_, stream_);
    });
  }

  Transfer exchange(const Tensors& sent, const Tensors& received) override {
    Tensors all = sent;
    all.insert(all.end(), received.begin(), received.end());
    return started(all, [&] {
      ncclResult_t status = nccl_.start_group();
      const auto enqueue = [&](auto function, const Tensor& x, int rank) {
        if (status == ncclSuccess && x.defined() && x.numel() > 0)
          status = function(x.data<void>(), bytes_of(x), ncclUint8, rank, communicator_, stream_);
      };
      for (int rank = 0; rank < std::ssize(sent); ++rank) {
        enqueue(nccl_.send, sent[rank], rank);
        enqueue(nccl_.receive, received[rank], rank);
      }
      const ncclResult_t ended = nccl_.end_group();
      return status != ncclSuccess ? status : ended;
    });
  }

  bool has_rings() const override { return true; }

  Transfer all_gather(const Tensor& x, const Tensor& all) override {
    return started({x, all}, [&] {
      return nccl_.all_gather(x.data<void>(), all.data<void>(), bytes_of(x), ncclUint8,
                              communicator_, stream_);
    });
  }

  Transfer reduce_scatter(const Tensor& all, const Tensor& sum) override {
    return started({all, sum}, [&] {
      return nccl_.reduce_scatter(all.data<void>(), sum.data<void>(), sum.numel(),
                                  nccl_type(sum.dtype()), ncclSum, communicator_, stream_);
    });
  }

  void note_life() override { watchdog_.note_life(); }

  Transfer started(const Tensors& tensors, const std::function<ncclResult_t()>& enqueue) {
    const Context context(device_);
    // The allocator may count this as the caller's work, since the tensors live until the join.
    for (const Tensor& x : tensors) context.use_if_defined(x);
    const Event forked(cudaEventDisableTiming);
    forked.record(context);
    forked.hold_back(stream_);
    require(watchdog_.during(enqueue));
    watchdog_.watch(stream_, context.is_capturing());
    const auto done = std::make_shared<Event>(cudaEventDisableTiming);
    done->record(stream_);
    return Transfer([device = device_, done, tensors] { done->hold_back(Context(device)); });
  }

  void require(ncclResult_t status) const {
    if (status != ncclSuccess)
      fail(kNcclOp, "{}: {}", nccl_.error_string(status), nccl_.last_error(nullptr));
  }

  NcclFunctions nccl_;
  Device device_;
  Watchdog watchdog_;
  ncclComm_t communicator_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace
}  // namespace blksprs::cuda

namespace blksprs {

std::unique_ptr<Channel> cuda_channel(Device device, const Membership& membership) {
  return std::make_unique<cuda::NcclChannel>(cuda::Context(device), membership);
}

}  // namespace blksprs
