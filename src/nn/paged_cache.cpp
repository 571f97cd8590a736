// The host decides which page goes where, and sends the GPU only the entries that change.
#include "blksprs/nn/paged_cache.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/checks.hpp"

namespace blksprs::nn {
namespace {

constexpr auto kCache = "PagedCache";
constexpr auto kExtend = "PagedCache::extend";
constexpr int32_t kNoPage = -1;
constexpr int64_t kMostTokens = 1 << 30;

int64_t pages_for(int64_t tokens, const PagedCacheOptions& options) {
  return ceil_div(tokens, options.page_size);
}

/// Returns the number of pages.
int64_t checked_pages(const PagedCacheOptions& options) {
  for (const auto& [name, value] : {std::pair("layers", options.layers),
                                    {"kv_heads", options.kv_heads},
                                    {"head_size", options.head_size},
                                    {"value_size", options.value_size.value_or(1)},
                                    {"sequences", options.sequences},
                                    {"longest", options.longest},
                                    {"page_size", options.page_size},
                                    {"pages", options.pages.value_or(1)},
                                    {"window", options.window.value_or(1)}}) {
    if (value < 1 || value > kMostTokens)
      fail(kCache, "expected {} from 1 to {}, got {}", name, kMostTokens, value);
  }
  if (options.first < 0) fail(kCache, "expected first to be 0 or more, got {}", options.first);
  if (!is_floating(options.dtype)) fail(kCache, "expected a floating type, got {}", options.dtype);
  const int64_t entries = options.sequences * pages_for(options.longest, options);
  const int64_t pages = options.pages.value_or(entries);
  if (entries > kMostTokens || pages > kMostTokens / options.page_size) {
    fail(kCache,
         "expected at most {} tokens in the pages and entries in their table, got {} pages of {} "
         "and {} entries",
         kMostTokens, pages, options.page_size, entries);
  }
  return pages;
}

}  // namespace

PagedCache::PagedCache(const PagedCacheOptions& options) : options_(options) {
  const int64_t pages = checked_pages(options);
  const auto pools = [&](int64_t size) {
    return Tensor::empty({options.layers, options.kv_heads, pages, options.page_size, size},
                         {options.dtype, options.device});
  };
  keys_ = pools(options.head_size);
  values_ = pools(options.value_size.value_or(options.head_size));
  state_ = Tensor::full({options.sequences * (1 + pages_for(options.longest, options))}, kNoPage,
                        {DType::i32, options.device});
  lengths().fill_(0);
  sequences_.resize(options.sequences);
  free_.resize(pages);
  std::iota(free_.rbegin(), free_.rend(), 0);
}

int64_t PagedCache::join() {
  refuse_capture("PagedCache::join", "call it between the steps");
  const auto row = std::ranges::find(sequences_, false, &Sequence::has_joined);
  if (row == sequences_.end())
    fail("PagedCache::join", "all {} rows are taken; let a sequence leave", sequences_.size());
  *row = {.has_joined = true,
          .freed_until = pages_for(std::min(options_.first, options_.longest), options_)};
  return row - sequences_.begin();
}

void PagedCache::leave(int64_t sequence) {
  constexpr auto kOp = "PagedCache::leave";
  apply(kOp, {{sequence, 0, 0, std::ssize(joined(kOp, sequence).pages)}});
  sequences_[sequence] = {};
}

void PagedCache::extend(int64_t count) {
  check_non_negative(kExtend, "count", static_cast<double>(count));
  std::vector<Change> changes;
  for (int64_t sequence = 0; sequence < std::ssize(sequences_); ++sequence) {
    if (sequences_[sequence].has_joined) changes.push_back(grown(sequence, count));
  }
  apply(kExtend, changes);
}

void PagedCache::extend(int64_t sequence, int64_t count) {
  check_non_negative(kExtend, "count", static_cast<double>(count));
  apply(kExtend, {grown(sequence, count)});
}

KeyPages PagedCache::pages(int64_t layer) const {
  if (layer < 0 || layer >= options_.layers)
    fail("PagedCache::pages", "expected a layer from 0 to {}, got {}", options_.layers - 1, layer);
  const Tensor table = state_.slice(0, options_.sequences, state_.numel());
  return KeyPages(keys_[layer], values_[layer], table.reshape({options_.sequences, -1}), lengths());
}

KeyPages PagedCache::pages(int64_t layer, int64_t sequence) const {
  joined("PagedCache::pages", sequence);
  const KeyPages all = pages(layer);
  const auto own = [&](const Tensor& x) { return x.slice(0, sequence, sequence + 1); };
  return KeyPages(all.keys(), all.values(), own(all.table()), own(all.lengths()));
}

Tensor PagedCache::lengths() const { return state_.slice(0, 0, options_.sequences); }

int64_t PagedCache::length(int64_t sequence) const {
  return joined("PagedCache::length", sequence).length;
}

const PagedCache::Sequence& PagedCache::joined(const char* op, int64_t sequence) const {
  if (sequence < 0 || sequence >= std::ssize(sequences_) || !sequences_[sequence].has_joined)
    fail(op, "no sequence has joined in row {}", sequence);
  return sequences_[sequence];
}

PagedCache::Change PagedCache::grown(int64_t sequence, int64_t count) const {
  const Sequence& own = joined(kExtend, sequence);
  if (count > options_.longest - own.length) {
    fail(kExtend, "sequence {} has {} tokens, and {} more would pass the longest, {}", sequence,
         own.length, count, options_.longest);
  }
  // The first of the new tokens looks back the farthest.
  const int64_t first_seen = own.length + 1 - options_.window.value_or(kMostTokens);
  return {sequence, own.length + count, own.freed_until,
          std::max(own.freed_until, first_seen / options_.page_size)};
}

void PagedCache::apply(const char* op, const std::vector<Change>& changes) {
  refuse_capture(op, "call it between the steps");
  const auto entry = [&](const Change& change, int64_t n) {
    return options_.sequences + change.sequence * pages_for(options_.longest, options_) + n;
  };
  std::map<int64_t, int64_t> written;
  std::vector<int32_t> freed;
  int64_t wanted = 0;
  for (const Change& change : changes) {
    const std::vector<int32_t>& own = sequences_[change.sequence].pages;
    written[change.sequence] = change.length;
    for (int64_t n = change.freed_from; n < change.freed_until; ++n) {
      if (own[n] == kNoPage) continue;
      freed.push_back(own[n]);
      written[entry(change, n)] = kNoPage;
    }
    wanted += std::max<int64_t>(pages_for(change.length, options_) - std::ssize(own), 0);
  }
  if (wanted > free_pages() + std::ssize(freed)) {
    fail(op, "it needs {} more pages, but only {} of {} are free", wanted,
         free_pages() + std::ssize(freed), keys_.size(2));
  }
  const auto for_each_new_entry = [&](const auto& visit) {
    for (const Change& change : changes) {
      for (int64_t n = std::ssize(sequences_[change.sequence].pages);
           n < pages_for(change.length, options_); ++n)
        visit(change, n);
    }
  };
  // The free pages are a stack, on which the freed ones will lie.
  int64_t top = free_pages() + std::ssize(freed);
  for_each_new_entry([&](const Change& change, int64_t n) {
    --top;
    written[entry(change, n)] = top < free_pages() ? free_[top] : freed[top - free_pages()];
  });

  std::vector<int32_t> pairs;
  pairs.reserve(2 * written.size());
  for (const auto& [place, value] : written) pairs.push_back(static_cast<int32_t>(place));
  for (const auto& [place, value] : written) pairs.push_back(static_cast<int32_t>(value));
  const Tensor sent = Tensor::from_vector(pairs, {2, written.size()}, state_.options());
  state_.index_copy_(0, sent[0], sent[1]);

  free_.insert(free_.end(), freed.begin(), freed.end());
  for_each_new_entry([&](const Change& change, int64_t) {
    sequences_[change.sequence].pages.push_back(free_.back());
    free_.pop_back();
  });
  for (const Change& change : changes) {
    Sequence& own = sequences_[change.sequence];
    for (int64_t n = change.freed_from; n < change.freed_until; ++n) own.pages[n] = kNoPage;
    own.length = change.length;
    own.freed_until = change.freed_until;
  }
}

}  // namespace blksprs::nn
