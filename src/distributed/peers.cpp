#include "distributed/peers.hpp"

#include <chrono>
#include <cstring>
#include <thread>

#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"

namespace blksprs::detail {
namespace {

constexpr auto kPeersOp = "ProcessGroup";
constexpr size_t kMostTextBytes = 1024;
constexpr auto kEnding = "the end of its group";

Device home_of(int local_rank) {
  // A launcher may show each process only its own GPU.
  return cuda_available() ? Device::cuda(local_rank % gpu_count()) : Device::cpu();
}

template <class Container>
Peers::Link::Bytes bytes_in(Container& values) {
  return std::as_writable_bytes(std::span(values));
}

}  // namespace

Peers::Peers(Link* link, int own_rank, int ranks, double timeout_seconds)
    : rank(own_rank),
      size(ranks),
      home(home_of(link != nullptr ? link->local_rank : 0)),
      link_(link),
      timeout_seconds_(timeout_seconds),
      on_host_(link != nullptr ? distributed::mpi_channel(*this, *link)
                               : distributed::lone_channel(rank)) {
  if (link_ != nullptr) ++link_->open_groups;
}

Peers::~Peers() {
  // After an exception the others may be anywhere, and waiting for them would only delay its
  // report.
  if (link_ == nullptr || std::uncaught_exceptions() > exceptions_before_) return;
  try {
    agree(kEnding);
    --link_->open_groups;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others report it
  }
}

void Peers::require_health() const {
  if (!failure_.empty()) fail(kPeersOp, "{}", failure_);
}

void Peers::await(const Link::Poll& poll, const std::shared_ptr<const void>& memory) {
  const auto start = std::chrono::steady_clock::now();
  try {
    while (failure_.empty() && !poll()) {
      const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      if (waited.count() > timeout_seconds_) {
        failure_ = formatted("rank {} has waited {} s at {}; another rank has died or stalled",
                             rank, timeout_seconds_, call_);
      }
      // MPI moves data only while it is polled, so short waits do not sleep.
      waited.count() < 0.05 ? std::this_thread::yield()
                            : std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  } catch (const std::runtime_error& error) {
    failure_ = formatted("rank {} has lost the others at {}: {}", rank, call_, error.what());
  }
  // MPI cannot cancel a collective, so it may still write to the memory.
  static auto* const abandoned = new std::vector<std::shared_ptr<const void>>;
  if (!failure_.empty()) abandoned->push_back(memory);
  require_health();
}

std::string Peers::gathered(std::string own) {
  require_health();
  const size_t bytes = own.size();
  own.resize(bytes * (size + 1));
  const auto both = std::make_shared<std::string>(std::move(own));
  await(link_->all_gather(bytes_in(*both).first(bytes), bytes_in(*both).subspan(bytes)), both);
  return both->substr(bytes);
}

std::string Peers::text_of(int sender, const std::string& text) {
  if (link_ == nullptr) return text;
  std::string padded = text;
  padded.resize(kMostTextBytes);
  padded = gathered(padded).substr(sender * kMostTextBytes, kMostTextBytes);
  return padded.substr(0, padded.find('\0'));
}

void Peers::unite(std::vector<int32_t>& flags) {
  if (link_ == nullptr) return;
  const auto all = std::make_shared<std::vector<int32_t>>(flags);
  await(link_->all_reduce(bytes_in(*all), DType::i32, ReduceOp::max), all);
  flags = *all;
}

std::vector<int64_t> Peers::agree(const std::string& call, int64_t number) {
  std::vector<int64_t> numbers(size, number);
  if (link_ == nullptr) return numbers;
  struct Word {
    size_t hash;
    int64_t number;
  };
  call_ = call;
  ++calls_;
  const Word own{std::hash<std::string>()(call), number};
  std::vector<Word> words(size);
  const std::string all = gathered({reinterpret_cast<const char*>(&own), sizeof(own)});
  std::memcpy(words.data(), all.data(), all.size());
  if (on_gpu_) on_gpu_->note_life();
  for (int other = 0; other < size; ++other) {
    numbers[other] = words[other].number;
    if (words[other].hash == words[0].hash) continue;
    const std::string first = text_of(0, call);
    const std::string reason =
        formatted("the ranks disagree: rank 0 is at {}, but rank {} is at {}", first, other,
                  text_of(other, call));
    if (std::ranges::count(words, std::hash<std::string>()(kEnding), &Word::hash) > 0)
      failure_ = reason;
    fail(kPeersOp, "{}", reason);
  }
  return numbers;
}

std::vector<int64_t> Peers::agree(Device device, const std::string& call, int64_t number) {
  if (device.is_cpu()) refuse_capture(call, "replays would not send tensors on the CPU");
  if (device.is_cuda() && device != home && link_ != nullptr)
    fail(kPeersOp, "expected a tensor on the CPU or on this rank's {}, got {}", home, device);
  ReplaySetup* const setup = ReplaySetup::current();
  if (setup != nullptr && std::exchange(captured_pool_, setup->pool) != setup->pool) {
    // This also keeps NCCL's communicator for as long as the graph lives.
    setup->require([peers = shared_from_this(),
                    replay = formatted("a replay from call {} on, which is {}", calls_, call)] {
      peers->agree(replay);
    });
  }
  return agree(formatted("{} on {}", call, device.is_cpu() ? "the CPU" : "a GPU"), number);
}

Channel& Peers::channel(Device device) {
  if (device.is_cpu() || link_ == nullptr) return *on_host_;
  const auto share = [&](std::span<std::byte> bytes) {
    const std::string all = gathered({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    std::memcpy(bytes.data(), all.data(), bytes.size());
  };
  if (!on_gpu_) on_gpu_ = cuda_channel(home, {rank, size, timeout_seconds_, share});
  return *on_gpu_;
}

}  // namespace blksprs::detail
