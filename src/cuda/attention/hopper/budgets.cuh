// How the wgmma kernels spend registers and shared memory, for any head sizes and tile. They lay
// themselves out by these, and their launchers find the largest tile that fits.
#pragma once

#include "core/pattern/tiles.cuh"
#include "cuda/attention/gradients/query_vectors.cuh"
#include "cuda/attention/head_sizes.cuh"
#include "cuda/attention/scores/arguments.cuh"
#include "cuda/runtime/compiler/architecture.cuh"

namespace blksprs::cuda {

struct Budget {
  /// Of a thread's registers, those for tiles. The rest hold addresses and passing values.
  static constexpr int kRegisters = 192;

  static constexpr int bytes_of(int rows, int cols) {
    return rows * static_cast<int>(round_up(cols, 64)) * 2;
  }
  /// How many columns of a warp's rows these registers hold: all, or whole panels.
  static constexpr int held_by(int registers, int cols) {
    return cols <= 4 * registers ? cols : std::max(registers, 0) / 16 * 64;
  }

  constexpr bool is_narrow() const { return head.larger() <= 128; }
  constexpr int groups() const { return tile.rows / kGroupRows; }
  /// That a multiprocessor holds.
  constexpr int blocks() const { return is_narrow() && groups() == 1 ? 2 : 1; }
  /// In the passes by queries.
  constexpr int bias_bytes() const { return tile.rows * tile.cols * score.bias_bytes; }
  /// Wide heads leave a score's arithmetic some more registers.
  constexpr int registers_beside(int taken) const {
    return kRegisters - taken - (is_narrow() || score.is_plain() ? 0 : 16);
  }

  /// Backward has no running softmax, which leaves plain wide heads room for another panel.
  constexpr int backward_registers_beside(int taken) const {
    const bool has_room = !is_narrow() && head.larger() <= 256 && groups() == 2 && score.is_plain();
    return registers_beside(taken) + (has_room ? 16 : 0);
  }

  HeadSizes head;
  TileShape tile;
  ScoreTraits score;
};

struct ForwardBudget : Budget {
  constexpr bool is_small() const { return head.larger() == 64; }
  constexpr int blocks() const {
    return is_small() && groups() == 1 && !score.drops ? 3 : Budget::blocks();
  }
  constexpr int query_stages() const { return is_small() ? 2 : 1; }
  constexpr int stages() const { return is_small() && score.bias_bytes == 0 ? 3 : 2; }
  /// Of the result, on its way out.
  constexpr int staged_cols() const { return is_narrow() ? head.value_size : 64; }
  constexpr int held() const { return held_by(registers_beside(sum_registers()), head.size); }

  constexpr int bytes() const {
    return query_stages() * bytes_of(tile.rows, head.size) + bytes_of(tile.rows, staged_cols()) +
           stages() * (bytes_of(tile.cols, head.size) + bytes_of(tile.cols, head.value_size)) +
           bias_bytes();
  }
  constexpr bool fits() const {
    return sum_registers() <= kRegisters && bytes() <= kMostTileBytes / blocks();
  }

  /// For the result, the scores and the weights.
  constexpr int sum_registers() const { return head.value_size / 2 + tile.cols * 3 / 4; }
};

/// The pass by queries, for one part of dQ.
struct QueryBudget : Budget {
  constexpr int parts() const { return ColumnParts{head.size}.count(); }
  constexpr Columns dq() const { return ColumnParts{head.size}[part]; }
  /// Otherwise O is read from global memory.
  constexpr bool stages_out() const { return is_narrow(); }

  constexpr int held_of_q() const {
    return held_by(backward_registers_beside(sum_registers()), head.size);
  }
  constexpr int held_of_dout() const {
    return held_by(backward_registers_beside(sum_registers() + held_of_q() / 4), head.value_size);
  }

  constexpr int fixed_bytes() const {
    return bytes_of(tile.rows, head.size) +
           (stages_out() ? 2 : 1) * bytes_of(tile.rows, head.value_size) + bias_bytes();
  }
  constexpr int stage_bytes() const {
    return bytes_of(tile.cols, head.size) + bytes_of(tile.cols, head.value_size);
  }
  /// Terms take the place of a fourth.
  constexpr int stages() const {
    return std::min((kMostTileBytes / blocks() - fixed_bytes()) / stage_bytes(),
                    score.has_terms ? 3 : 4);
  }
  constexpr bool fits() const { return sum_registers() <= kRegisters && stages() >= 2; }

  constexpr int sum_registers() const { return dq().count / 2 + tile.cols; }

  int part = 0;
};

/// The pass by keys. If registers cannot hold dK beside dV, it has parts: those of dK, and then
/// those of dV.
struct KeyBudget : Budget {
  constexpr bool holds_both() const { return head.size + head.value_size <= 320; }
  constexpr int key_parts() const { return ColumnParts{head.size}.count(); }
  constexpr int parts() const {
    return holds_both() ? 1 : key_parts() + ColumnParts{head.value_size}.count();
  }
  constexpr Columns dk() const {
    return part < key_parts() ? ColumnParts{head.size}[part] : Columns{};
  }
  constexpr Columns dv() const {
    if (holds_both()) return {0, head.value_size};
    return part < key_parts() ? Columns{} : ColumnParts{head.value_size}[part - key_parts()];
  }
  /// Those that it reads. Only dK needs them all, and V.
  constexpr Columns dout() const { return dk().count > 0 ? Columns{0, head.value_size} : dv(); }

  constexpr int held_of_k() const {
    return is_narrow() ? 0 : held_by(backward_registers_beside(sum_registers()), head.size);
  }

  constexpr int key_stages() const { return head.larger() == 64 ? 2 : 1; }
  constexpr int stages() const {
    if (passes == Passes::one) return head.larger() == 64 && tile.cols == 64 ? 3 : 2;
    const int of_keys = bytes_of(tile.rows, head.size) +
                        (dk().count > 0 ? bytes_of(tile.rows, head.value_size) : 0);
    const int stage =
        bytes_of(tile.cols, head.size) + bytes_of(tile.cols, dout().count) + 8 * tile.cols;
    return std::min((kMostTileBytes / blocks() - key_stages() * of_keys) / stage, 4);
  }
  constexpr bool fits() const { return sum_registers() <= kRegisters && stages() >= 2; }

  constexpr int sum_registers() const { return (dk().count + dv().count) / 2 + tile.cols; }

  Passes passes = Passes::two;
  int part = 0;
};

}  // namespace blksprs::cuda
