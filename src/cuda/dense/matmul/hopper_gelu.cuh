// A narrow layer's products with GELU on their way out, in f16 or bf16 with wgmma:
//   forward   h = x Wᵀ + bias,  y = h Φ(h)
//   backward  dh = (dy W) ∘ (Φ(h) + h φ(h))
// cuBLASLt's epilogues have only the tanh form of GELU.
//
// Tiling: a block keeps W's whole depth for 128 columns of the result in shared memory, since L2
// could not feed it both operands. Three warpgroups take turns at 64 rows from one ring, so one
// multiplies while the others work out GELU. Rows go from the last to the first: the kernels on
// either side go the other way, and so meet this one where L2 still has the data.
#pragma once

#include "cuda/dense/matmul/arguments.cuh"
#include "cuda/tile/pipeline.cuh"

namespace blksprs::cuda {

using namespace tile;

constexpr int kCols = GeluArguments::kCols;
constexpr int kStep = GeluArguments::kStep;
constexpr int kMostSteps = GeluArguments::kMostSteps;
constexpr int kStages = 6;

/// At a = |h|: the normal distribution's tail Φ(-a), to 1e-7 (Abramowitz and Stegun, 26.2.17).
struct NormalTail {
  __device__ explicit NormalTail(float h) : a(at_most(fabsf(h), 16)) {
    const float t = fast_reciprocal(1 + 0.2316419F * a);
    // In logarithms to base 2: exp(-a² / 2) / sqrt(2π).
    density = fast_exp2(-0.72134752F * a * a - 1.32574806F);
    over_density =
        t * (0.31938153F +
             t * (-0.35656378F + t * (1.78147794F + t * (-1.82125598F + t * 1.33027443F))));
  }

  float a;
  float density;
  float over_density;
};

__device__ float gelu(float h) {
  const NormalTail tail(h);
  return fmaxf(h, 0) - tail.a * tail.density * tail.over_density;
}

__device__ float gelu_slope(float h) {
  const NormalTail tail(h);
  const float on_the_left = tail.density * (tail.over_density - tail.a);
  return h < 0 ? on_the_left : 1 - on_the_left;
}

template <class Element, bool kIsBackward>
struct Config : Team<3> {
  using T = Element;
  static constexpr bool kBackward = kIsBackward;
  using WeightTile = SharedTile<T, kBackward ? kStep : kCols, kBackward ? kCols : kStep>;
  using InputTile = SharedTile<T, kGroupRows, kStep>;
  using WarpTile = SharedTile<T, 16, kCols>;
};

template <class C>
struct SharedMemory {
  __device__ void initialise() {
    ring.initialise(4);
    for (Barrier& barrier : turns) barrier.initialise(kGroupThreads);
    for (Barrier& barrier : weights_arrived) barrier.initialise(1);
    for (Barrier& barrier : before_arrived) barrier.initialise(1);
  }

  Storage<typename C::WeightTile> weights[kMostSteps];
  Storage<typename C::InputTile> inputs[kStages];
  Storage<typename C::WarpTile> staging[C::kWarps];
  Ring<kStages> ring;
  /// The warpgroup before has started all of its product.
  Barrier turns[C::kGroups];
  Barrier weights_arrived[kMostSteps];
  Barrier before_arrived[C::kWarps];
};

template <class C>
__device__ void load_weights(const GeluArguments& args, SharedMemory<C>& shared) {
  for (int step = 0; step < args.steps; ++step) {
    const int depth = step * kStep;
    shared.weights_arrived[step].arrive_and_expect(C::WeightTile::kBytes);
    load_tile(shared.weights[step].tile(), args.weight,
              C::kBackward ? Coordinates{args.first_col(), depth, 0}
                           : Coordinates{depth, args.first_col(), 0},
              shared.weights_arrived[step]);
  }
}

template <class C>
__device__ void load_inputs(const GeluArguments& args, SharedMemory<C>& shared) {
  uint32_t item = 0;
  args.for_each_tile(0, 1, [&](int, int row) {
    for (int step = 0; step < args.steps; ++step, ++item) {
      Barrier& arrival = shared.ring.acquire(item);
      arrival.arrive_and_expect(C::InputTile::kBytes);
      load_tile(shared.inputs[item % kStages].tile(), args.input, {step * kStep, row, 0}, arrival);
    }
  });
}

/// One warp, and its 16 rows of each tile.
template <class C>
class Consumer {
 public:
  __device__ Consumer(const GeluArguments& args, SharedMemory<C>& shared, int warp)
      : args_(args), shared_(shared), warp_(warp) {}

  __device__ void run() {
    args_.for_each_tile(warp_ / 4, C::kGroups, [&](int n, int row) {
      tile_ = n;
      const Coordinates at{args_.first_col(), row + warp_ % 4 * 16, 0};
      C::kBackward ? backward(at) : forward(at);
    });
    await_stores();
  }

 private:
  using Sums = Accumulator<16, kCols>;

  __device__ auto staging() const { return shared_.staging[warp_].tile(); }

  __device__ uint32_t item(int step) const { return tile_ * args_.steps + step; }

  template <bool kAdd>
  __device__ void start_step(Sums& sums, int step) {
    const auto input = shared_.inputs[item(step) % kStages].tile();
    const auto weight = shared_.weights[step].tile();
    if (tile_ < C::kGroups) shared_.weights_arrived[step].await(0);
    shared_.ring.await(item(step));
    if constexpr (C::kBackward) {
      start_adding<kStep, kAdd>(sums, input.view(), weight.transposed());
    } else {
      start_adding<kStep, kAdd>(sums, input.view(), weight.view());
    }
  }

  __device__ Sums product() {
    if (tile_ > 0) shared_.turns[warp_ / 4].await((tile_ - 1) / C::kGroups);
    Sums sums(Unset{});
    start_step<false>(sums, 0);
    for (int step = 1; step < args_.steps; ++step) {
      start_step<true>(sums, step);
      await_products<1>();
      shared_.ring.release(item(step - 1));
    }
    shared_.turns[(tile_ + 1) % C::kGroups].arrive();
    await_products(sums);
    shared_.ring.release(item(args_.steps - 1));
    return sums;
  }

  __device__ void forward(Coordinates at) {
    Sums sums = product();
    if (args_.bias != nullptr) {
      sums.for_each([&](float& sum, int, int c) {
        sum += args_.bias[min(at.col + sums.first_col() + sums.col_step(c), args_.cols - 1)];
      });
    }
    if (args_.writes_before) write_rows<Reuse::none>(sums, staging(), args_.before, at);
    sums.for_each([](float& sum, int, int) { sum = gelu(sum); });
    pin(sums);  // GELU hides the wait for the staging tile
    write_rows(sums, staging(), args_.out, at);
  }

  __device__ void backward(Coordinates at) {
    Barrier& arrival = shared_.before_arrived[warp_];
    await_stores();
    if (is_elected_lane()) {
      arrival.arrive_and_expect(C::WarpTile::kBytes);
      load_tile<Reuse::none>(staging(), args_.before, at, arrival);
    }
    Sums sums = product();
    arrival.await(tile_ / C::kGroups);
    const RegisterTile<typename C::T, 16, kCols> before(staging().view());
    sums.for_each([&](float& sum, int r, int c) {
      const float2 pair = unpack_pair<typename C::T>(before.pair(r, c / 2));
      sum *= gelu_slope(c % 2 == 0 ? pair.x : pair.y);
    });
    write_rows(sums, staging(), args_.out, at);
  }

  const GeluArguments& args_;
  SharedMemory<C>& shared_;
  int warp_;
  /// Its number among the block's.
  uint32_t tile_ = 0;
};

template <class C>
constexpr Footprint kFootprint{C::kThreads, C::kBlocks, sizeof(SharedMemory<C>)};

template <class C>
__global__ void __launch_bounds__(C::kThreads, C::kBlocks)
    matmul_gelu_wgmma(const __grid_constant__ GeluArguments args) {
  await_last_kernel();
  C::template run<SharedMemory<C>>(
      [&](auto& shared, int warp) {
        if (!is_elected_lane()) return;
        if (warp == 0) load_inputs(args, shared);
        if (warp == 1) load_weights(args, shared);
      },
      [&](auto& shared, int warp) { Consumer<C>(args, shared, warp).run(); });
}

}  // namespace blksprs::cuda
