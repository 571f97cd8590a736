#include "cpu/parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "blksprs/runtime.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/host_memory.hpp"
#include "core/tensor/shape_arithmetic.hpp"

namespace blksprs {
namespace {

std::atomic<int> chosen_thread_count = 0;

}  // namespace

void set_thread_count(int count) {
  constexpr int kMost = 1024;  // OpenMP ends the program if it cannot start a thread
  if (count < 0 || count > kMost)
    fail("set_thread_count", "expected 1 to {} threads, or 0, got {}", kMost, count);
  chosen_thread_count = count;
}

int thread_count() {
  const int chosen = chosen_thread_count;
  return chosen > 0 ? chosen : omp_get_max_threads();
}

}  // namespace blksprs

namespace blksprs::cpu {

int available_threads() { return omp_in_parallel() != 0 ? 1 : thread_count(); }

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kPieceCost = 16384;  // a few microseconds, more than handing a piece out
  const int64_t piece = ceil_div(kPieceCost, std::max<int64_t>(cost, 1));
  const auto run = [&](int64_t begin, int64_t end) {
    in_host_memory("allocate", "a kernel's scratch arrays", [&] { body(begin, end); });
  };
  if (count <= piece) {
    if (count > 0) run(0, count);
    return;
  }
  // A forked child has none of the threads that GCC's OpenMP keeps, and would wait for them.
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  std::exception_ptr failure;
#pragma omp parallel for schedule(guided) num_threads(available_threads())
  for (int64_t begin = 0; begin < count; begin += piece) {
    try {
      run(begin, std::min(begin + piece, count));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace blksprs::cpu
