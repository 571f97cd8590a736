#pragma once

#include <functional>
#include <string>
#include <vector>

#include "blksprs/blksprs.hpp"

namespace bench {

/// Square matrices with the diagonal blocks and `percent` of the others, drawn for each batch
/// entry.
struct RandomBlocks {
  bool has(const blksprs::Block& block) const;
  blksprs::Layout layout(blksprs::Shape batch) const;

  int64_t side;
  int block_size;
  uint64_t seed = 1;
  uint64_t percent = 10;
  /// How many of the first block rows and columns are full.
  int64_t full_rows = 0;
};

/// JSON is for a workload that has peers. Text is for one that has none, so that a comparison
/// passes it over.
enum class Form { json, text };

struct Figure {
  const char* name;
  double value;
  int decimals = 4;
};
inline Figure whole(const char* name, int64_t value) {
  return {name, static_cast<double>(value), 0};
}

std::string line_of(Form form, const std::string& name, const std::vector<Figure>& figures,
                    const std::string& runner = "ours");

/// `benchmark` of a call that records no graph.
double time_forward(const std::function<void()>& call,
                    const blksprs::BenchmarkOptions& options = {});

/// In milliseconds.
struct Times {
  double forward;
  double with_backward;
  /// Of the forward pass, on visible pairs or present blocks alone.
  int64_t useful_flops;

  std::string as_json(const std::string& name) const;
  std::string as_text(const std::string& name) const;
};

/// A line of text for a dense baseline, and one for each of a range of densities.
std::string by_density(const std::string& name, const std::function<Times()>& dense,
                       const std::function<Times(uint64_t percent)>& sparse);

/// On the CPU in f64, outside any graph.
blksprs::Tensor exact_copy(const blksprs::Tensor& x);

/// Throws unless ‖got - expected‖ / ‖expected‖ is within `tolerance`.
void verify_close(const std::string& name, const blksprs::Tensor& got,
                  const blksprs::Tensor& expected, double tolerance);

}  // namespace bench
