// Results recorded from the Python library blksprs. They are not part of the project: without the
// folder that BLKSPRS_CONFORMANCE names, or ../shared/conformance, these tests are skipped.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

constexpr double kTolerance = 2e-5;

std::filesystem::path folder() {
  const char* named = std::getenv("BLKSPRS_CONFORMANCE");
  return named != nullptr ? named : BLKSPRS_SOURCE_ROOT "/../shared/conformance";
}

class Recording {
 public:
  Recording(const std::filesystem::path& file, Device device)
      : archive_(load(file, device)),
        arguments_(nlohmann::json::parse(archive_.metadata.at("arguments"))) {}

  template <class T = int>
  T argument(const char* name) const {
    return arguments_.at(name).get<T>();
  }
  bool has_argument(const char* name) const { return arguments_.contains(name); }
  bool has(const std::string& name) const { return archive_.tensors.contains(name); }
  Tensor tensor(const std::string& name) const { return archive_.tensors.at(name); }
  Layout layout(const std::string& name) const {
    return Layout::from_grid(tensor(name), argument("block_size"));
  }

  /// An input, which learns if its gradient was recorded.
  Tensor dense(const std::string& name) const {
    return tensor(name).set_requires_grad(has(name + ".grad"));
  }
  BlksprsTensor sparse(const std::string& name) const {
    Tensor values = tensor(name + ".values");
    return {Layout::from_grid(tensor(name + ".layout"), static_cast<int>(values.size(1))),
            values.set_requires_grad(name != "out" && has(name + ".grad"))};
  }

  /// Checks the result, then every recorded gradient. `fill` stands in the recorded absent blocks.
  void check(const AnyTensor& result, double fill = 0) const {
    const Tensor got = dense_form(result);
    // The recordings pad to whole blocks.
    const auto cropped = [&](const Tensor& stored, double absent) {
      const Tensor whole =
          has("out") ? stored : to_dense(BlksprsTensor(sparse("out").layout(), stored), absent);
      return whole.slice(1, 0, got.size(1)).slice(2, 0, got.size(2));
    };
    check_close(got, cropped(tensor(has("out") ? "out" : "out.values"), fill), kTolerance);
    if (!has("out.grad")) return;
    got.backward(cropped(tensor("out.grad"), 0));
    for (const std::string name : {"x", "y", "q", "k", "v", "bias", "table"}) {
      if (!has(name + ".grad")) continue;
      check_close(tensor(has(name) ? name : name + ".values").grad(), tensor(name + ".grad"),
                  kTolerance);
    }
  }

  void check_sparse(const BlksprsTensor& result) const {
    check_close(result.layout().grid(), tensor("out.layout"));
    check(result);
  }

 private:
  Archive archive_;
  nlohmann::json arguments_;
};

Layout build_layout(const std::string& name, const Recording& r) {
  const int size = r.argument("block_size");
  if (name == "layout_matmul") return Layout::product(r.layout("x"), r.layout("y"));
  if (name == "layout_matmul_fast") return Layout::product_fast(r.layout("x"), r.layout("y"));
  if (name == "layout_matmul_outer") return Layout::product_outer(r.layout("x"), r.layout("y"));
  if (name == "layout_of") return Layout::nonzero(r.tensor("x"), size);
  if (name == "layout_causal") return Layout::causal(r.tensor("lengths"), size);
  if (name == "layout_window")
    return Layout::window(r.tensor("lengths"), r.argument("window"), size);
  return Layout::distribution(r.sparse("index"), r.argument("dim"),
                              r.argument<std::vector<int>>("size"));
}

RelativeEmbeddings relative_embeddings(const Recording& r) {
  RelativeEmbeddings relative{r.dense("table")};
  for (const auto& [lo, hi] : r.argument<std::vector<std::pair<int, int>>>("bounds")) {
    const int64_t n = std::ssize(relative.relations);
    relative.relations.push_back({r.tensor("query_relations")[n], r.tensor("key_relations")[n], lo,
                                  hi, r.tensor("query_valid")[n], r.tensor("key_valid")[n]});
  }
  return relative;
}

BlksprsTensor attention_result(const Recording& r) {
  const BlksprsTensor q = r.sparse("q");
  Pattern pattern = r.layout("layout");
  if (r.has("causal_lengths")) {
    pattern = pattern & Pattern::causal(q.size(1)) &
              Pattern::padded(r.tensor("causal_lengths"), q.size(1));
  }
  AttentionOptions options;
  if (r.has_argument("scale")) options.scale = r.argument<double>("scale");
  if (r.has("bias.values")) options.bias = r.sparse("bias");
  if (r.has("mask.values")) options.masked_out = r.sparse("mask");
  if (r.has("table")) options.relative = relative_embeddings(r);
  return attention(q, r.sparse("k"), r.sparse("v"), pattern, options);
}

BlksprsTensor sparse_result(const std::string& name, const Recording& r) {
  if (name.starts_with("attention")) return attention_result(r);
  if (name == "to_sparse") return to_sparse(r.dense("x"), r.layout("layout"));
  if (name == "broadcast_add") return broadcast_add(r.dense("x"), r.dense("y"), r.layout("layout"));
  if (name == "broadcast_sub") return broadcast_sub(r.dense("x"), r.dense("y"), r.layout("layout"));
  const BlksprsTensor x = r.sparse("x");
  if (name == "transpose") return transpose(x);
  if (name == "softmax") return softmax(x);
  if (name == "repeat") return repeat(x, r.argument<std::vector<int>>("repeats"));
  if (name == "repeat_interleave") return repeat_interleave(x, r.argument("repeats"));
  if (name == "split") return split(x, r.argument("partitions"), r.argument("dim"));
  if (name == "merge") return merge(x, r.argument("partitions"), r.argument("dim"));
  if (name == "adapt_layout_onto") return adapt_layout(x, r.layout("layout"));
  if (name.starts_with("adapt_layout")) return adapt_layout(x, r.argument("to_block_size"));
  if (name == "matmul") return matmul(x, r.sparse("y"), r.layout("layout"));
  if (name == "row_wise_add") return row_wise_add(x, to_dense(r.sparse("y")).slice(2, 0, 1));
  if (name == "row_wise_sub") return row_wise_sub(x, to_dense(r.sparse("y")).slice(2, 0, 1));
  if (name.starts_with("gather")) return gather(x, r.argument("dim"), r.sparse("index"));
  if (name == "scatter")
    return scatter(x, r.argument("dim"), r.sparse("index"), r.layout("layout"));
  REQUIRE(name.starts_with("scatter_reduce"));
  return scatter_reduce(x, r.argument("dim"), r.sparse("index"), r.layout("layout"));
}

void check_case(const std::string& name, const Recording& r) {
  if (name.starts_with("layout_"))
    return check_close(build_layout(name, r).grid(), r.tensor("out"));
  if (name == "to_dense") return r.check(to_dense(r.sparse("x"), r.argument<double>("fill_value")));
  if (name == "row_wise_sum") return r.check(row_wise_sum(r.sparse("x")));
  if (name == "row_wise_max") return r.check(row_wise_max(r.sparse("x")), -INFINITY);
  if (name == "repeat_onto") {  // ours is on the whole requested layout
    return r.check(
        repeat(r.sparse("x"), r.argument<std::vector<int>>("repeats"), r.layout("layout")));
  }
  r.check_sparse(sparse_result(name, r));
}

void check_recordings(Device device) {
  int checked = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder())) {
    const std::string name = entry.path().stem();
    if (entry.path().extension() != ".safetensors") continue;
    INFO(name);
    check_case(name, Recording(entry.path(), device));
    ++checked;
  }
  CHECK(checked == 41);
}

}  // namespace

TEST_CASE("cpu: the Python library's recorded results" * doctest::skip(!exists(folder()))) {
  check_recordings(Device::cpu());
}

TEST_CASE("cuda: the Python library's recorded results" *
          doctest::skip(!exists(folder()) || !cuda_available())) {
  check_recordings(Device::cuda());
}
