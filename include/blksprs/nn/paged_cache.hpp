#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "blksprs/ops/pages.hpp"

#pragma GCC visibility push(default)

namespace blksprs::nn {

/// @addtogroup layers
/// @{

/// The settings of a PagedCache.
struct PagedCacheOptions {
  int64_t layers = 1;      ///< The number of attention layers, each of which gets its own pools.
  int64_t kv_heads = 1;    ///< The key-value heads of a layer.
  int64_t head_size = 64;  ///< The size of a key.
  /// The size of a value. By default it is that of a key.
  std::optional<int64_t> value_size{};
  int64_t sequences = 1;   ///< How many sequences it holds at once. This is the batch of a step.
  int64_t longest = 4096;  ///< The most tokens that a sequence may reach.
  int64_t page_size = 16;  ///< The tokens in a page.
  /// The pages that all sequences share. By default each can reach `longest`.
  std::optional<int64_t> pages{};
  /// If this is set, a page is freed once it lies behind a `Pattern::window` of this width.
  std::optional<int64_t> window{};
  int64_t first = 0;              ///< How many of the first tokens stay all the same.
  DType dtype = DType::f32;       ///< The type of the keys and values.
  Device device = Device::cpu();  ///< Where they lie.
};

/// Keeps the keys and values of sequences that join, grow and leave, for all layers of a model. Its
/// tensors never move and never change their shapes, so a step that reads them can be captured once
/// and replayed at every length. Call `join`, `leave` and `extend` between the steps; none of them
/// waits for the GPU. If one throws, the cache is unchanged. It can be moved, but not copied.
class PagedCache {
 public:
  /// Allocates all pages, and starts without sequences.
  explicit PagedCache(const PagedCacheOptions& options);
  /// Takes over the pages of another cache.
  PagedCache(PagedCache&&) = default;
  /// Replaces the pages with those of another cache.
  PagedCache& operator=(PagedCache&&) = default;

  /// Starts an empty sequence in the first free row of the batch, and returns that row.
  int64_t join();
  /// Ends a sequence, and frees its row and its pages. A free row has a length of 0, so a step
  /// writes nothing for it, and its attention gives zeros.
  void leave(int64_t sequence);
  /// Makes room for the next step, in which every sequence gets `count` more tokens.
  void extend(int64_t count);
  /// The same for one sequence, such as for its prompt.
  void extend(int64_t sequence, int64_t count);

  /// A layer's pages, for a step of the whole batch.
  KeyPages pages(int64_t layer) const;
  /// The same for a step of one sequence, as a batch of one.
  KeyPages pages(int64_t layer, int64_t sequence) const;
  /// The length of each row, [sequences], in i32 on the cache's device. Do not change it.
  Tensor lengths() const;
  /// The length of one sequence, as the host knows it.
  int64_t length(int64_t sequence) const;
  /// How many pages no sequence holds.
  int64_t free_pages() const { return std::ssize(free_); }
  /// The settings with which it was made.
  const PagedCacheOptions& options() const { return options_; }

 private:
  struct Sequence {
    bool has_joined = false;
    int64_t length = 0;
    /// Its entries in the table, so far.
    std::vector<int32_t> pages{};
    /// Those from the end of the first tokens up to this one have been freed.
    int64_t freed_until = 0;
  };
  /// What a sequence is to become.
  struct Change {
    int64_t sequence;
    int64_t length;
    int64_t freed_from;
    int64_t freed_until;
  };

  const Sequence& joined(const char* op, int64_t sequence) const;
  Change grown(int64_t sequence, int64_t count) const;
  void apply(const char* op, const std::vector<Change>& changes);

  PagedCacheOptions options_;
  Tensor keys_;
  Tensor values_;
  /// The lengths, and then the table, so that one copy changes both.
  Tensor state_;
  std::vector<Sequence> sequences_;
  std::vector<int32_t> free_;
};

/// @}

}  // namespace blksprs::nn

#pragma GCC visibility pop
