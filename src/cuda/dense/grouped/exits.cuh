// How the rounded sums of a tile leave a wgmma kernel. With f an activation, and s a row's factor:
//   plain            c = sums, or c += sums
//   gated, forward   [g u] = sums,  h = f(g) u s
//   gated, backward  dh = sums,  dg = dh s u f'(g),  du = dh s f(g),  ds = Σ dh f(g) u
//
// Tiling: a warp keeps its 16 × 256 sums in registers while it works on its next tile, and takes a
// turn between two steps of that. So the tensor cores wait neither for memory nor for f. In a turn,
// a lane handles eight neighbours in its upper row or, from half time on, in its lower one.
#pragma once

#include "cuda/dense/grouped/arguments.cuh"
#include "cuda/expr/functions.cuh"
#include "cuda/tile/hopper_ptx.cuh"
#include "cuda/tile/register_tile.cuh"

namespace blksprs::cuda {

using namespace tile;

/// Eight neighbours in f16 or bf16.
using Run = Pack<uint32_t, 4>;

__device__ void write_run(void* target, const Run& run, bool is_inside) {
  store_streaming(target, {run[0], run[1], run[2], run[3]}, is_inside);
}

/// Registers cannot be indexed at run time, so they move up, as in a queue.
template <class T, int kSides>
class HeldRuns {
 public:
  static constexpr int kRuns = kWgmmaTileCols / 16;

  /// With two sides, the runs of the left and the right half alternate.
  __device__ void fill(const Accumulator<16, kWgmmaTileCols>& sums) {
    constexpr int kInRow = kRuns / 2;
#pragma unroll
    for (int n = 0; n < kRuns; ++n) {
      const int place = n % kInRow / kSides + n % kSides * (kInRow / kSides);
      const float* own = &sums.values[n / kInRow][8 * place];
      for (int c = 0; c < 4; ++c) runs_[n][c] = pack_pair<T>(own[2 * c], own[2 * c + 1]);
    }
  }

  __device__ Run pop() {
    Run first = runs_[0];
#pragma unroll
    for (int n = 1; n < kRuns; ++n) runs_[n - 1] = runs_[n];
    transpose_in_quad(first);
    return first;
  }

 private:
  Run runs_[kRuns];
};

/// Where a lane's runs belong in the result.
template <class C, int kTurnCount>
class Exit {
 public:
  using T = typename C::T;
  static constexpr int kTurns = kTurnCount;

  /// What it needs in shared memory.
  struct Room {};

  __device__ explicit Exit(const WgmmaGroupedProduct<T>& args, auto& /*room*/) : args_(args) {}

  /// The loads that this starts end while the tile's last product runs.
  __device__ void aim(const GroupedTile& at, int warp) {
    const IndexedRows<T>& c = args_.product.c;
    const int end = C::kForm == GroupedForm::by_depth ? c.matrix.rows : at.end;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = at.top + 16 * warp + 8 * r + lane_index() / 4;
      const bool is_indexed = C::kGating == Gating::none && c.index != nullptr;
      rows_[r] = row >= end ? -1 : is_indexed ? c.index[row] : row;
    }
    left_ = at.left;
    group_ = at.group;
  }

  HeldRuns<T, HeldRuns<T, 1>::kRuns / kTurns> held;

 protected:
  static constexpr int kTurnsInRow = kTurns / 2;

  __device__ int row(int turn) const { return turn < kTurnsInRow ? rows_[0] : rows_[1]; }
  __device__ int col(int turn) const {
    return left_ + 32 * (turn & (kTurnsInRow - 1)) + lane_index() % 4 * 8;
  }
  __device__ int cols() const { return args_.product.c.matrix.cols; }
  __device__ bool is_inside(int turn) const { return row(turn) >= 0 && col(turn) < cols(); }
  __device__ T* target(int turn) const {
    const int64_t matrix = C::kForm == GroupedForm::by_depth ? group_ : 0;
    return args_.product.c.matrix.at(row(turn), col(turn)) + matrix * args_.product.matrix_stride;
  }

  const WgmmaGroupedProduct<T>& args_;
  int rows_[2];
  int left_;
  int group_;
};

template <class C>
struct PlainExit : Exit<C, 16> {
  using Exit<C, 16>::Exit;

  __device__ void take(int turn) {
    const Run run = this->held.pop();
    if (!this->args_.adds) return write_run(this->target(turn), run, this->is_inside(turn));
    if (this->is_inside(turn)) add_halves(this->target(turn), run.values);
  }
};

template <class C, int kTurnCount>
class GatedExit : public Exit<C, kTurnCount> {
 public:
  using Exit<C, kTurnCount>::Exit;

 protected:
  __device__ auto* gates(int turn) const {
    return this->args_.gate.before + int64_t{this->row(turn)} * 2 * this->cols() + this->col(turn);
  }
  __device__ float factor(int turn) const {
    const float* factors = this->args_.gate.factors;
    return factors != nullptr && this->row(turn) >= 0 ? factors[this->row(turn)] : 1;
  }
  /// The value and the slope.
  __device__ float2 activation(float gate) const {
    return typename C::Activation{this->args_.gate.words}(gate);
  }
  __device__ static float entry(const Run& run, int n) {
    const float2 pair = unpack_pair<typename C::T>(run[n / 2]);
    return n % 2 == 0 ? pair.x : pair.y;
  }
  __device__ static Run rounded(const float (&entries)[8]) {
    Run run;
    for (int n = 0; n < 4; ++n)
      run[n] = pack_pair<typename C::T>(entries[2 * n], entries[2 * n + 1]);
    return run;
  }
};

/// The left half of the tile holds gates, and the right half what they multiply.
template <class C>
class ForwardExit : public GatedExit<C, 8> {
 public:
  using GatedExit<C, 8>::GatedExit;

  __device__ void aim(const GroupedTile& at, int warp) {
    Exit<C, 8>::aim(at, warp);
    factor_ = this->factor(0);
  }

  __device__ void take(int turn) {
    const Run gates = this->held.pop();
    const Run ups = this->held.pop();
    const bool keeps = this->is_inside(turn) && this->args_.gate.before != nullptr;
    write_run(this->gates(turn), gates, keeps);
    write_run(this->gates(turn) + this->cols(), ups, keeps);
    float hidden[8];
#pragma unroll
    for (int n = 0; n < 8; ++n)
      hidden[n] = this->activation(this->entry(gates, n)).x * this->entry(ups, n) * factor_;
    write_run(this->target(turn), this->rounded(hidden), this->is_inside(turn));
    factor_ = this->factor(turn + 1);
  }

 private:
  float factor_;
};

/// The result is the left half of the gradient of `before`. Each lane fetches its own parts of that
/// some turns ahead.
template <class C>
class BackwardExit : public GatedExit<C, 16> {
  static constexpr int kAhead = 4;

 public:
  using Room = Run[kAhead][2][C::kWarps * kWarpSize];

  __device__ BackwardExit(const WgmmaGroupedProduct<typename C::T>& args, Room& room)
      : GatedExit<C, 16>(args, room), room_(room) {}

  __device__ void aim(const GroupedTile& at, int warp) {
    Exit<C, 16>::aim(at, warp);
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) fetch(turn);
    factor_ = this->factor(0);
  }

  __device__ void take(int turn) {
    const Run dhidden = this->held.pop();
    await_own_commits<kAhead - 1>();
    const Run gates = slot(turn, 0);
    const Run ups = slot(turn, 1);
    float dgates[8];
    float dups[8];
    float dfactor = 0;
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const float2 own = this->activation(this->entry(gates, n));
      const float dh = this->entry(dhidden, n);
      const float dactivation = dh * this->entry(ups, n);
      dgates[n] = dactivation * factor_ * own.y;
      dups[n] = dh * factor_ * own.x;
      dfactor += dactivation * own.x;
    }
    write_run(this->target(turn), this->rounded(dgates), this->is_inside(turn));
    write_run(this->target(turn) + this->cols(), this->rounded(dups), this->is_inside(turn));
    if (this->is_inside(turn)) dfactor_ += dfactor;
    if (turn % 8 == 7) {
      end_row(this->row(turn));
      factor_ = this->factor(turn + 1);
    }
    fetch(turn + kAhead);
  }

 private:
  __device__ Run& slot(uint32_t turn, int side) { return room_[turn % kAhead][side][threadIdx.x]; }

  __device__ void fetch(int turn) {
    if (turn < this->kTurns && this->is_inside(turn)) {
      for (int side = 0; side < 2; ++side)
        copy_async(shared_address(&slot(turn, side)), this->gates(turn) + side * this->cols(),
                   true);
    }
    commit_copies();
  }

  __device__ void end_row(int row) {
    const float total = reduce_lanes<4>(dfactor_, Plus());
    dfactor_ = 0;
    float* const all = this->args_.gate.dfactors;
    if (all != nullptr && row >= 0 && lane_index() % 4 == 0)
      all[int64_t{this->left_ / kWgmmaTileCols} * this->args_.product.c.matrix.rows + row] = total;
  }

  Room& room_;
  float factor_;
  float dfactor_ = 0;
};

template <class C>
using ExitFor = std::conditional_t<
    C::kGating == Gating::none, PlainExit<C>,
    std::conditional_t<C::kGating == Gating::forward, ForwardExit<C>, BackwardExit<C>>>;

}  // namespace blksprs::cuda
