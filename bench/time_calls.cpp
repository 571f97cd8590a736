// blksprs-time-calls FAMILY: times the calls that sweep.py describes, one on each line of
// the input. It answers each with the forward time, and the time with backward if there is one.
#include <iostream>
#include <map>
#include <sstream>

#include "attention_setup.hpp"
#include "time_calls.hpp"

namespace {

using namespace blksprs;

/// The fields of sweep.py's Call, in their order.
struct Call {
  explicit Call(const std::string& line) {
    std::istringstream fields(line);
    std::string type;
    auto& [batch, heads, kv_heads, queries, keys, head_size, value_size, dtype] = extents;
    fields >> type >> batch >> heads >> kv_heads >> queries >> keys >> head_size >> value_size >>
        order >> pattern >> option;
    if (!fields) throw Error("expected a line from sweep.py, got: " + line);
    dtype = bench::type_named(type);
  }

  AttentionOptions options() const {
    const Options like{extents.dtype, Device::cuda()};
    if (option == "dropout") return {.dropout = 0.1};
    if (option == "key-bias")
      return {.bias = Tensor::randn({extents.batch, 1, 1, extents.keys}, like)};
    if (option == "bias")
      return {.bias = Tensor::randn({1, extents.heads, extents.queries, extents.keys}, like)};
    return {};
  }

  bench::Extents extents{};
  std::string order;
  std::string pattern;
  std::string option;
};

void print_times(const Call& call) {
  const int64_t queries = call.extents.queries;
  const int64_t keys = call.extents.keys;
  bench::Inputs qkv = bench::qkv(call.extents);
  if (call.order == "tokens") {
    for (Tensor& x : qkv)
      x = x.detach().transpose(1, 2).contiguous().transpose(1, 2).set_requires_grad();
  }
  const Pattern pattern =
      call.pattern == "causal" ? Pattern::causal(queries, keys) : Pattern::full(queries, keys);
  const AttentionOptions options = call.options();
  for (Tensor& x : qkv) x.set_requires_grad(queries > 16);  // decoding has no backward
  bench::print_times([&] { return attention(qkv[0], qkv[1], qkv[2], pattern, options); },
                     [&](const Tensor& out, const Tensor& dout) { gradients(out, qkv, dout); });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(const std::string&)> families{
      {"attention", [](const std::string& line) { print_times(Call(line)); }},
      {"dense", bench::print_dense_times},
      {"sparse", bench::print_sparse_times}};
  if (argc != 2 || !families.contains(argv[1]))
    throw Error("usage: blksprs-time-calls attention|dense|sparse");
  for (std::string line; std::getline(std::cin, line);) families.at(argv[1])(line);
} catch (const std::exception& error) {
  std::cerr << "blksprs-time-calls: " << error.what() << '\n';
  return 1;
}
