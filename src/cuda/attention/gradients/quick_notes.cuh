// A QueryNote from the log-sum-exp alone. A query for which that cannot be trusted is left to the
// redo. It gets weights of 0, and a δ of NaN, which marks every row of dQ and dK that it reaches.
#pragma once

#include "cuda/attention/arguments.cuh"

namespace blksprs::cuda {

template <class Scalar>
__device__ bool is_left(const QueryNote<Scalar>& note) {
  return note.shift == INFINITY && note.delta != note.delta;
}

/// `dot` is dO·O. One thread `writes` the note, and the query's share of its sink's gradient.
template <class T, class Scalar>
__device__ QueryNote<Scalar> quick_note(const AttentionArguments<T>& args,
                                        const GradientArguments<T>& grads, uint32_t head, int query,
                                        Scalar dot, bool writes, uint32_t* needs_redo) {
  const int64_t index = args.index(head, query);
  const Scalar total = args.log_sum_exp[index];
  if (grads.dlog_sum_exp != nullptr) dot -= grads.dlog_sum_exp[index];
  const bool is_trusted = args.trusts(total);
  const QueryNote<Scalar> note{is_trusted && total != -INFINITY ? total : INFINITY, 0,
                               is_trusted ? dot : NAN};
  if (!writes) return note;
  grads.notes[index] = note;
  if (grads.dsinks != nullptr)
    grads.dsinks[index] = -::exp(args.sinks[head] - note.shift) * note.delta;
  // With a δ of NaN, the query may see nothing but its sink.
  if (!is_trusted || (grads.dsinks != nullptr && dot != dot)) *needs_redo = 1;
  return note;
}

}  // namespace blksprs::cuda
