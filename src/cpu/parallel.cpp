#include "cpu/parallel.hpp"

#include <algorithm>
#include <exception>

#include "core/shapes.hpp"

namespace blksprs::cpu {

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kPieceCost = 16384;  // a few microseconds, more than handing a piece out
  const int64_t piece = ceil_div(kPieceCost, std::max<int64_t>(cost, 1));
  if (count <= piece) {
    if (count > 0) body(0, count);
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel for schedule(guided)
  for (int64_t begin = 0; begin < count; begin += piece) {
    try {
      body(begin, std::min(begin + piece, count));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace blksprs::cpu
