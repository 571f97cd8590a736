#include "cuda/dense/fusion/tiling.hpp"

#include <bit>
#include <numeric>

#include "core/tensor/shape_arithmetic.hpp"
#include "core/tensor/tensor_impl.hpp"
#include "cuda/tile/values.hpp"

namespace blksprs::cuda {
namespace {

constexpr int kMostThreads = 1024;
/// Shorter rows would have loose ends in most of their warps.
constexpr int64_t kShortestRagged = 256;
/// Of the totals that blocks leave for a row, each lane of the next launch adds up at most this
/// many.
constexpr int64_t kMostPartsInLane = 64;
constexpr int kSectorBytes = 32;
/// Up to here a call's time is that of its launch.
constexpr int64_t kMostPlainElements = 1 << 14;
constexpr size_t kFewestPlainAxes = 3;

int power_of_two(int64_t count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, most))));
}

Array array_of(const Tensor& x, const Shape& shape) {
  return {x.dtype(), Access::strided, false, x.data<void>(),
          broadcast_strides(x.shape(), x.strides(), shape)};
}

}  // namespace

RowTiling::RowTiling(const FusedCall& call, int multiprocessors)
    : inputs_(call.inputs.size()), first_sum_(inputs_ + call.outputs.size()) {
  const Fusion& fusion = call.fusion;
  arrays.reserve(first_sum_ + call.sums.size());
  arrays.resize(inputs_);
  for (const Instruction& step : fusion.code) {
    if (step.form == Instruction::kInput && !call.inputs[step.which].is_number())
      arrays[step.which] = array_of(call.inputs[step.which].tensor(), call.shape);
  }
  bool keeps_rows = fusion.needs_rows;
  for (const Tensor& y : call.outputs) {
    arrays.push_back(array_of(y, call.shape));
    keeps_rows |= call.width() != 1 && !call.has_columns(y.shape());
  }
  for (const Shape& sum : call.sums) {
    arrays.push_back({call.real, Access::strided, false, nullptr,
                      broadcast_strides(sum, contiguous_strides(sum), call.shape)});
    keeps_rows |= !call.has_columns(sum);
  }
  merge_axes(call, keeps_rows);

  int input_bytes = 0;
  int widest = element_size(call.real);
  for (size_t n = 0; n < arrays.size(); ++n) {
    Array& array = arrays[n];
    if (array.access == Access::none) continue;
    if (stride(array, columns) == 0) array.access = Access::row;
    if (!array.has_columns()) continue;
    widest = std::max(widest, element_size(array.dtype));
    if (n < inputs_ || n >= first_sum_) input_bytes += element_size(array.dtype);
  }
  const bool reduces = !fusion.stages.empty();
  form.real_bytes = static_cast<int16_t>(element_size(call.real));
  if (call.shape.numel() <= kMostPlainElements &&
      (!reduces || columns.extent <= kMostHoldingLanes)) {
    tile_plainly(reduces);
    split_rows(fusion, multiprocessors);
    return;
  }
  const bool is_transposed = call.sums.empty() && put_adjacent_rows_first();
  choose_steps();
  const bool is_turned = is_transposed && !reduces;
  choose_packs(call.sums.empty() && !is_turned);
  form.axes = static_cast<int>(rows.size());

  // Enough elements for each thread to keep the memory busy, and few enough for its registers.
  const bool is_plain_map = !reduces && !is_turned && !form.steps;
  const int count = widest == 8 || input_bytes > (is_plain_map ? 4 : 16) ? 8 : 16;
  if (is_turned) {
    tile_turned(count);
  } else if (is_transposed && form.pack_width == 1) {
    tile_across(count);
    // The compiler would keep each load's address in registers, at the cost of half the threads.
    if (fusion.stages.size() == 1 && !writes_columns() && input_bytes <= 4)
      form.blocks = 2 * kMostThreads / kMostHoldingLanes;
  } else {
    tile_along(fusion, count, input_bytes <= 2 && widest < 8);
  }
  form.threads =
      std::max(kBlockThreads, power_of_two(int64_t{lanes} * rows_in_block, kMostThreads));
  split_rows(fusion, multiprocessors);
}

void RowTiling::split_rows(const Fusion& fusion, int multiprocessors) {
  const int64_t reach = columns.extent + (form.aligned_with < 0 ? 0 : form.pack_width - 1);
  pieces = std::max<int64_t>(ceil_div(reach, int64_t{lanes} * form.packs * form.pack_width), 1);
  if (fusion.stages.empty()) splits = writes_columns() ? pieces : 1;
  const int64_t resident = int64_t{2048} * multiprocessors;
  const int64_t busy = row_count() * lanes;
  if (form.is_held || pieces < 4 || 3 * busy > resident) return;
  // With several waves of blocks, the last one's idle places matter less.
  const int64_t each = std::max(ceil_div(pieces, 4 * resident / busy),
                                std::min<int64_t>(ceil_div(pieces, resident / busy), 4));
  splits = ceil_div(pieces, std::max(each, ceil_div(pieces, kMostPartsInLane * lanes)));
}

int64_t RowTiling::row_count() const {
  return std::accumulate(rows.begin(), rows.end(), int64_t{1},
                         [](int64_t count, const Axis& axis) { return count * axis.extent; });
}

bool RowTiling::writes_columns() const {
  return std::ranges::any_of(std::span(arrays).subspan(inputs_), &Array::has_columns);
}

void RowTiling::merge_axes(const FusedCall& call, bool keeps_rows) {
  const int rank = static_cast<int>(call.shape.size());
  const int row_axes = keeps_rows ? rank - 1 : rank;
  Shape order;
  for (int axis = row_axes - 1; axis >= 0; --axis) {
    if (call.shape[axis] != 1) order.push_back(axis);
  }
  // An output in another order than the usual one is then still written in runs.
  if (call.sums.empty() && order.size() > 1 && !call.outputs[0].is_contiguous())
    std::ranges::stable_sort(order, {},
                             [&](int64_t axis) { return arrays[inputs_].strides[axis]; });
  for (const int64_t index : order) {
    const int axis = static_cast<int>(index);
    const auto continues = [&](const Array& x) {
      return x.access == Access::none ||
             x.strides[axis] == stride(x, rows.back()) * rows.back().extent;
    };
    if (rows.empty() || !std::ranges::all_of(arrays, continues)) rows.push_back({1, axis});
    rows.back().extent *= call.shape[axis];
    rows.back().outermost = axis;
  }
  if (keeps_rows && call.width() != 1) {
    columns = {call.width(), rank - 1, rank - 1};
  } else if (!keeps_rows && !rows.empty()) {
    columns = rows.front();
    rows.erase(rows.begin());
  }
  if (rows.empty()) rows.emplace_back();
}

/// Whether an array's neighbours in memory lie in neighbouring rows, as a transposed one's do.
bool RowTiling::put_adjacent_rows_first() {
  for (const Array& array : arrays) {
    if (!array.has_columns() || std::abs(stride(array, columns)) == 1) continue;
    const auto is_adjacent = [&](const Axis& axis) { return std::abs(stride(array, axis)) == 1; };
    const auto found = std::ranges::find_if(rows, is_adjacent);
    if (found == rows.end()) continue;
    std::rotate(rows.begin(), found, found + 1);
    return true;
  }
  return false;
}

/// Threads step along the longest axis over which any sum runs.
void RowTiling::choose_steps() {
  const auto sums = std::span(arrays).subspan(first_sum_);
  const auto runs_over = [&](const Array& sum, const Axis& axis) {
    return sum.has_columns() && axis.extent > 1 && stride(sum, axis) == 0;
  };
  const auto length = [&](const Axis& axis) {
    return std::ranges::any_of(sums, [&](const Array& sum) { return runs_over(sum, axis); })
               ? axis.extent
               : 0;
  };
  const auto longest = std::ranges::max_element(rows, {}, length);
  if (length(*longest) == 0) return;
  std::rotate(rows.begin(), longest, longest + 1);
  form.steps = true;
  for (Array& sum : sums) sum.accumulates = runs_over(sum, rows[0]);
}

void RowTiling::choose_packs(bool may_be_ragged) {
  // The first output that can be packed decides where the packs lie, or else the first input.
  int lead = -1;
  int widest = 1;
  for (size_t n = 0; n < arrays.size(); ++n) {
    if (!arrays[n].has_columns() || stride(arrays[n], columns) != 1) continue;
    const bool stays_in_cache = rows[0].extent > 1 && stride(arrays[n], rows[0]) == 0;
    if (!stays_in_cache) widest = std::max(widest, element_size(arrays[n].dtype));
    if (lead < 0 || (std::cmp_less(lead, inputs_) && n >= inputs_ && n < first_sum_))
      lead = static_cast<int>(n);
  }
  if (lead < 0) return;

  // The lowest set bit of this is the width up to which an array's rows start as another's do.
  const auto disagreement = [&](const Array& x, const Array* other) {
    const auto start = [](const Array& y) {
      return static_cast<int64_t>(address_of(y.data) / element_size(y.dtype));
    };
    int64_t bits = start(x) - (other != nullptr ? start(*other) : 0);
    for (const Axis& axis : rows)
      bits |= stride(x, axis) - (other != nullptr ? stride(*other, axis) : 0);
    return bits;
  };
  int width = std::min(Word::kMostBytes / widest, 8);
  const int64_t misfit = disagreement(arrays[lead], nullptr) | columns.extent;
  if (misfit % width != 0 && columns.extent >= kShortestRagged && may_be_ragged) {
    form.aligned_with = lead;
  } else {
    while (misfit % width != 0) width /= 2;
  }
  form.pack_width = width;
  for (Array& x : arrays) {
    const bool is_dense = x.has_columns() && stride(x, columns) == 1;
    if (is_dense && disagreement(x, &arrays[lead]) % width == 0) x.access = Access::packed;
  }
}

/// A thread takes one element. That is quick to compile, and one kernel serves nearly every shape.
void RowTiling::tile_plainly(bool reduces) {
  rows.resize(std::max(rows.size(), kFewestPlainAxes));
  form.axes = static_cast<int>(rows.size());
  form.threads = kMostHoldingLanes;
  if (reduces) form.lanes = Lanes::warps;
  lanes = static_cast<int>(
      round_up(std::clamp<int64_t>(columns.extent, 1, kMostHoldingLanes), kWarpSize));
  rows_in_block = std::max(kBlockThreads / lanes, 1);
}

/// A function `is_light` if its inputs take few registers.
void RowTiling::tile_along(const Fusion& fusion, int count, bool is_light) {
  const bool reduces = !fusion.stages.empty();
  const int width = form.pack_width;
  if (is_light && reduces && width > 1 && columns.extent > int64_t{count} * kMostHoldingLanes)
    count *= 2;
  const int most_packs = count / width;
  const int64_t packs = std::max<int64_t>(
      ceil_div(columns.extent + (form.aligned_with < 0 ? 0 : width - 1), width), 1);
  if (packs <= kWarpSize * std::min(most_packs * 3 / 2, 32 / width)) {
    // Eight lanes side by side use whole sectors. Beyond that, more work for each is quicker.
    lanes = std::max(power_of_two(ceil_div(packs, std::max(4 / width, 1)), 8),
                     power_of_two(ceil_div(packs, most_packs), kWarpSize));
  } else if (packs <= int64_t{most_packs} * (reduces ? kMostHoldingLanes : kBlockThreads)) {
    lanes = static_cast<int>(round_up(ceil_div(packs, most_packs), kWarpSize));
  } else {
    form.is_held = !reduces;
    const bool rereads = fusion.stages.size() > 1 || (reduces && writes_columns());
    // The fewer rows are under way, the more of them L2 holds. But one block cannot hide its waits.
    lanes = rereads ? kMostHoldingLanes : kBlockThreads;
    if (rereads && !form.steps) form.blocks = 1024 / lanes;
  }
  form.packs = static_cast<int>(
      std::min<int64_t>(ceil_div(packs, lanes), lanes > kWarpSize ? most_packs : 32));
  if (width < 4) form.packs = power_of_two(form.packs, 32 / width);  // for fewer variants
  rows_in_block = std::max(kBlockThreads / lanes, 1);
  if (lanes > kWarpSize && reduces) form.lanes = Lanes::warps;
}

/// A block's tile is about a line of 128 bytes long, both along the rows and down the columns.
void RowTiling::tile_turned(int count) {
  const int width = form.pack_width;
  const int64_t packs = ceil_div(columns.extent, width);
  rows_in_block = power_of_two(rows[0].extent, width < 4 ? 16 : 32);
  lanes = power_of_two(packs, std::max(kBlockThreads / rows_in_block, width < 4 ? kWarpSize : 1));
  rows_in_block = std::max(rows_in_block, kBlockThreads / lanes);
  form.packs = power_of_two(ceil_div(packs, lanes), count / width);
  form.turned_rows = rows_in_block;
  for (Array& x : std::span(arrays).first(inputs_)) {
    if (x.access == Access::strided && std::abs(stride(x, rows[0])) == 1 &&
        std::abs(stride(x, columns)) > 1)
      x.access = Access::turned;
  }
}

void RowTiling::tile_across(int count) {
  form.lanes = Lanes::across;
  form.packs = power_of_two(columns.extent, count);
  // A few rows are shared out evenly, so that no block is mostly idle.
  constexpr int kMostSide = 2 * kSectorBytes;
  const int64_t count_of_rows = std::max<int64_t>(row_count(), 1);
  const auto side = static_cast<unsigned>(
      count_of_rows > 4 * kMostSide ? kMostSide
                                    : ceil_div(count_of_rows, ceil_div(count_of_rows, kMostSide)));
  lanes = power_of_two(ceil_div(columns.extent, form.packs),
                       static_cast<int>(std::bit_floor(kMostHoldingLanes / side)));
  rows_in_block = std::max(static_cast<int>(side), kBlockThreads / lanes);
  form.is_held = columns.extent <= int64_t{lanes} * form.packs;
}

std::vector<Tensor> RowTiling::allocate_sums(const FusedCall& call, int64_t groups) {
  std::vector<Tensor> sums;
  for (Array& sum : std::span(arrays).subspan(first_sum_)) {
    Shape shape = call.shape;
    if (!shape.empty() && !call.has_columns(call.sums[sums.size()])) shape.back() = 1;
    if (sum.accumulates) {
      std::fill(shape.begin() + rows[0].outermost, shape.begin() + rows[0].innermost, 1);
      shape[rows[0].innermost] = groups;
    }
    const Tensor& memory = sums.emplace_back(allocate(shape, call.real, call.device));
    sum.data = memory.data<void>();
    sum.strides = memory.strides();
  }
  rows[0].extent = groups;
  return sums;
}

}  // namespace blksprs::cuda
