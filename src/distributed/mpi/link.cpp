#include "distributed/mpi/link.hpp"

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace blksprs::distributed {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw std::runtime_error(text.substr(0, length));
}

class Requests {
 public:
  /// Calls `start(data, bytes, request)` for pieces that MPI's `int` can count.
  template <class Start>
  Requests& add(Link::Bytes bytes, Start start) {
    constexpr size_t kPiece = size_t{1} << 30;
    for (size_t first = 0; first < bytes.size(); first += kPiece) {
      check(start(&bytes[first], static_cast<int>(std::min(kPiece, bytes.size() - first)),
                  &requests_.emplace_back()));
    }
    return *this;
  }

  bool operator()() {
    int have_ended = 0;
    check(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &have_ended,
                      MPI_STATUSES_IGNORE));
    return have_ended != 0;
  }

 private:
  std::vector<MPI_Request> requests_;
};

class MpiLink final : public Link {
 public:
  MpiLink() {
    int was_started = 0;
    check(MPI_Initialized(&was_started));
    if (was_started == 0) {
      int level = 0;
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
      std::atexit([] {
        if (instance().open_groups == 0) MPI_Finalize();
      });
    }
    check(MPI_Comm_dup(MPI_COMM_WORLD, &all_));  // apart from the program's own messages
    check(MPI_Comm_set_errhandler(all_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(all_, &rank));
    check(MPI_Comm_size(all_, &size));
    MPI_Comm machine = MPI_COMM_NULL;
    check(MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine));
    check(MPI_Comm_rank(machine, &local_rank));
    check(MPI_Comm_free(&machine));
  }

  static MpiLink& instance() {
    static MpiLink link;
    return link;
  }

  Poll all_reduce(Bytes numbers, DType dtype, ReduceOp op) override {
    MPI_Datatype type = dtype == DType::f64   ? MPI_DOUBLE
                        : dtype == DType::f32 ? MPI_FLOAT
                        : dtype == DType::i32 ? MPI_INT32_T
                                              : MPI_INT64_T;
    MPI_Op own = op == ReduceOp::sum ? MPI_SUM : op == ReduceOp::max ? MPI_MAX : MPI_MIN;
    return Requests().add(numbers, [&](void* data, int bytes, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, data, bytes / element_size(dtype), type, own, all_,
                            request);
    });
  }

  Poll broadcast(Bytes bytes, int root) override {
    return Requests().add(bytes, [&](void* data, int count, MPI_Request* request) {
      return MPI_Ibcast(data, count, MPI_BYTE, root, all_, request);
    });
  }

  Poll all_gather(Bytes own, Bytes all) override {
    return Requests().add(own, [&](void* data, int count, MPI_Request* request) {
      return MPI_Iallgather(data, count, MPI_BYTE, all.data(), count, MPI_BYTE, all_, request);
    });
  }

  Poll exchange(std::span<const Bytes> sent, std::span<const Bytes> received) override {
    Requests requests;
    for (int other = 0; other < size; ++other) {
      requests.add(received[other], [&](void* data, int count, MPI_Request* request) {
        return MPI_Irecv(data, count, MPI_BYTE, other, 0, all_, request);
      });
      requests.add(sent[other], [&](void* data, int count, MPI_Request* request) {
        return MPI_Isend(data, count, MPI_BYTE, other, 0, all_, request);
      });
    }
    return requests;
  }

 private:
  MPI_Comm all_ = MPI_COMM_NULL;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Link* blksprs_open_link() { return &MpiLink::instance(); }

}  // namespace blksprs::distributed
