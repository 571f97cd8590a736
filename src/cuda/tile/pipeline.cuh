// A block in which a producer fetches tiles, and warpgroups consume them from rings of stages.
#pragma once

#include "cuda/runtime/compiler/architecture.cuh"
#include "cuda/tile/early_launch.cuh"
#include "cuda/tile/wgmma.cuh"

namespace blksprs::cuda::tile {

/// Room for a shared tile, as a member of the struct that lays out a kernel's shared memory.
template <class Tile>
struct alignas(1024) Storage {
  __device__ Tile tile() const { return Tile(shared_address(bytes)); }

  unsigned char bytes[Tile::kBytes];
};

/// A member that only some variants of a kernel have. Declared [[no_unique_address]], CUDA 13.0
/// would give it another size than `sizeof` says.
struct Absent {};
template <bool kIsThere, class Member>
using Maybe = std::conditional_t<kIsThere, Member, Absent>;

/// The barriers of `kStages` stages. Both sides count the items that pass, and item n takes stage
/// n % kStages.
template <int kStages>
class Ring {
 public:
  __device__ void initialise(int consumer_warps, int producer_arrivals = 1) {
    for (Barrier& barrier : filled_) barrier.initialise(producer_arrivals);
    for (Barrier& barrier : released_) barrier.initialise(32 * consumer_warps);
  }

  /// Waits until item n's stage is free. The producer then fills it and arrives at the result.
  __device__ Barrier& acquire(uint32_t n) {
    released_[n % kStages].await(n / kStages - 1);
    return filled(n);
  }
  __device__ Barrier& filled(uint32_t n) { return filled_[n % kStages]; }

  __device__ void await(uint32_t n) { filled(n).await(n / kStages); }
  /// Each consumer calls this when it is done with item n. One lane could stand for its warp, but
  /// compute-sanitizer would take that for a race.
  __device__ void release(uint32_t n) { released_[n % kStages].arrive(); }

 private:
  Barrier filled_[kStages];
  Barrier released_[kStages];
};

/// `kGroups` consumer warpgroups, and a last one that leaves them its registers and
/// produces. A multiprocessor holds `kBlocks` such blocks.
template <int kGroupCount, int kBlockCount = 1, int kFewestProducerRegisters = 24>
struct Team {
  static constexpr int kGroups = kGroupCount;
  static constexpr int kBlocks = kBlockCount;
  static constexpr int kWarps = 4 * kGroups;
  static constexpr int kThreads = (kGroups + 1) * kGroupThreads;

  /// Lays a `Shared` over the block's memory, and calls `produce(shared, warp)` in the last
  /// warpgroup and `consume(shared, warp)` in the others.
  template <class Shared, class Produce, class Consume>
  __device__ __forceinline__ static void run(Produce produce, Consume consume) {
    // The shuffle keeps the compiler from reading the address from a special register in every
    // loop.
    Shared& shared = shared_at<Shared>(__shfl_sync(~0U, shared_memory(), 0));
    if (threadIdx.x == 0) {
      shared.initialise();
      publish_shared();
    }
    __syncthreads();
    const int warp = uniform_warp_index();
    if (warp >= kWarps) {
      if constexpr (kLacksRegisters) shrink_registers<kProducerRegisters>();
      produce(shared, warp - kWarps);
    } else {
      if constexpr (kLacksRegisters) grow_registers<kConsumerRegisters>();
      consume(shared, warp);
    }
  }

 private:
  static constexpr bool kLacksRegisters = kBlocks * kThreads > 256;
  static constexpr int kRegisters = 65536 / (kBlocks * kThreads) / 8 * 8 * (kGroups + 1);
  static constexpr int kConsumerRegisters =
      std::min((kRegisters - kFewestProducerRegisters) / kGroups / 8 * 8, 240);
  static constexpr int kProducerRegisters = kRegisters - kGroups * kConsumerRegisters;
};

/// Two warpgroups that start their products at the same time also finish them together, and the
/// tensor cores then idle. Taking turns keeps them apart. Both must take equally many.
template <int kGroups>
class Turns {
 public:
  __device__ explicit Turns(int warp) : group_(warp / 4) {
    if (group_ == 1) pass_on();
  }

  __device__ void take() const {
    if constexpr (kAreTaken) meet_at(kFirstBarrier + group_, 2 * kGroupThreads);
  }
  __device__ void pass_on() const {
    if constexpr (kAreTaken) pass_by(kFirstBarrier + 1 - group_, 2 * kGroupThreads);
  }

 private:
  static constexpr bool kAreTaken = kGroups == 2;
  static constexpr int kFirstBarrier = 2;
  int group_;
};

/// A kernel's body, for an early launch. One thread calls the `produce` that is declared beside the
/// arguments, the three warps beside it `assist` if there is one, and each consumer warp runs a
/// Consumer. The block sets itself up, and fetches the arguments' tensor maps and plan, while the
/// kernel before still runs.
template <class Warps, class Shared, class Consumer, class Arguments, class Score, class... Maps>
__device__ __forceinline__ void produce_and_consume(const Arguments& args, const Score& score,
                                                    const Maps&... maps) {
  Warps::template run<Shared>(
      [&](Shared& shared, int warp) {
        if constexpr (requires { assist(args, shared); }) {
          if (warp > 0) {
            await_last_kernel();
            return assist(args, shared);
          }
        }
        if (warp > 0 || !is_elected_lane()) return;
        (prefetch(maps), ...);
        // A short kernel would otherwise start with three misses in a row.
        args.tasks.schedule.for_each_table([](const void* start) { prefetch_to_l2(start); });
        await_last_kernel();
        produce(args, score, shared);
      },
      // A call would serialise the products, and the compiler leaves one to a very long function.
      [&](Shared & shared, int warp) __attribute__((always_inline)) {
        await_last_kernel();
        Consumer(args, score, shared, warp).run();
      });
}

/// Starts loading a tile, panel by panel, from a map whose boxes are its panels.
template <Reuse kReuse = Reuse::likely, class T, int kRows, int kCols>
__device__ void load_tile(SharedTile<T, kRows, kCols> tile, const TensorMap& map, Coordinates at,
                          Barrier& arrival) {
#pragma unroll
  for (int col = 0; col < kCols; col += 64) {
    load_box<kReuse>(tile.corner(0, col), map, {at.col + col, at.row, at.matrix, at.stack},
                     arrival);
  }
}

/// A warp rounds its sums and starts writing them to a map whose boxes are the panels of
/// `staging`, which is the warp's own.
template <Reuse kReuse = Reuse::likely, class T, int kCols, int kRoom>
__device__ void write_rows(const Accumulator<16, kCols>& sums, SharedTile<T, 16, kRoom> staging,
                           const TensorMap& map, Coordinates at) {
  in_parts<kRoom>(sums, [&]<int kPart>(const Accumulator<16, kPart>& part, int first) {
    await_stores();
    store(staging.view(), RegisterTile<T, 16, kPart>(part));
    publish_shared();
    __syncwarp();
    if (!is_elected_lane()) return;
#pragma unroll
    for (int col = 0; col < kPart; col += 64) {
      store_box<kReuse>(map, {at.col + first + col, at.row, at.matrix, at.stack},
                        staging.corner(0, col));
    }
  });
}

}  // namespace blksprs::cuda::tile
