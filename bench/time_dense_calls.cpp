// The dense ops of sweeps/dense.py, under the same names.
#include <map>
#include <sstream>

#include "time_calls.hpp"

namespace bench {
namespace {

using namespace blksprs;

/// From the fields of a Call, in their order.
struct Operands {
  explicit Operands(const std::string& line) {
    std::istringstream fields(line);
    std::string second, type, memory;
    fields >> op >> second >> type >> memory >> dim >> count;
    Shape shape;
    for (int64_t extent = 0; fields >> extent;) shape.push_back(extent);
    if (shape.size() < 2) throw Error("expected a line from sweep.py, got: " + line);
    const Options options{type_named(type), Device::cuda()};
    x = Tensor::randn(shape, options);
    if (memory == "transposed") x = x.transpose(-1, -2).contiguous().transpose(-1, -2);
    if (memory == "misaligned")
      x = Tensor::randn({x.numel() + 1}, options).slice(0, 1, x.numel() + 1).reshape(shape);
    x.set_requires_grad();
    y = second_operand(second);
    if (y.defined() && is_floating(y.dtype())) y.set_requires_grad();
  }

  Tensor source() const { return x.detach().slice(dim, 0, count); }

  Tensor second_operand(const std::string& kind) const {
    const auto normal = [&](const Shape& shape) {
      return Tensor::randn(shape, {x.dtype(), x.device()});
    };
    const auto below = [&](int64_t bound, const Shape& shape) {
      return (Tensor::rand(shape, {DType::f64, x.device()}) * bound).to(DType::i64);
    };
    const Shape rows = x.select(-1, 0).shape();
    if (kind == "same") return normal(x.shape());
    if (kind == "row") return normal({x.size(-1)});
    if (kind == "column") return normal(rows).unsqueeze(-1);
    if (kind == "weight") return normal({count, x.size(-1)});
    if (kind == "targets") return below(x.size(-1), rows);
    if (kind == "ids") return below(count, {x.numel()});
    if (kind == "entries") return below(x.size(dim), {count});
    return kind == "places" ? below(x.size(dim), source().shape()) : Tensor();
  }

  std::string op;
  int dim = 0;
  int64_t count = 0;
  Tensor x;
  Tensor y;
};

using Op = Tensor (*)(const Operands&);

const std::map<std::string, Op>& ops() {
  using C = const Operands&;
  static const std::map<std::string, Op> table{
      {"negate", [](C c) { return -c.x; }},
      {"abs", [](C c) { return abs(c.x); }},
      {"exp", [](C c) { return exp(c.x); }},
      {"log", [](C c) { return log(c.x); }},
      {"sqrt", [](C c) { return sqrt(c.x); }},
      {"rsqrt", [](C c) { return rsqrt(c.x); }},
      {"sin", [](C c) { return sin(c.x); }},
      {"cos", [](C c) { return cos(c.x); }},
      {"tanh", [](C c) { return tanh(c.x); }},
      {"sigmoid", [](C c) { return sigmoid(c.x); }},
      {"relu", [](C c) { return relu(c.x); }},
      {"gelu", [](C c) { return gelu(c.x); }},
      {"gelu_tanh", [](C c) { return gelu_tanh(c.x); }},
      {"silu", [](C c) { return silu(c.x); }},
      {"erf", [](C c) { return erf(c.x); }},
      {"log1p", [](C c) { return log1p(c.x); }},
      {"expm1", [](C c) { return expm1(c.x); }},
      {"softplus", [](C c) { return softplus(c.x); }},
      {"floor", [](C c) { return floor(c.x); }},
      {"ceil", [](C c) { return ceil(c.x); }},
      {"round", [](C c) { return round(c.x); }},
      {"add", [](C c) { return c.x + c.y; }},
      {"subtract", [](C c) { return c.x - c.y; }},
      {"multiply", [](C c) { return c.x * c.y; }},
      {"divide", [](C c) { return c.x / c.y; }},
      {"scale", [](C c) { return c.x * 0.5; }},
      {"square", [](C c) { return pow(c.x, 2); }},
      {"pow", [](C c) { return pow(c.x, c.y); }},
      {"maximum", [](C c) { return maximum(c.x, c.y); }},
      {"clamp", [](C c) { return clamp(c.x, -1, 1); }},
      {"less", [](C c) { return c.x < c.y; }},
      {"where", [](C c) { return where(c.x > 0, c.x, c.y); }},
      {"cast", [](C c) { return c.x.to(c.x.dtype() == DType::f32 ? DType::bf16 : DType::f32); }},
      {"clone", [](C c) { return c.x.clone(); }},
      {"dropout", [](C c) { return dropout(c.x, 0.1); }},
      {"sum_all", [](C c) { return sum(c.x); }},
      {"max_all", [](C c) { return max(c.x); }},
      {"sum", [](C c) { return sum(c.x, c.dim); }},
      {"mean", [](C c) { return mean(c.x, c.dim); }},
      {"amax", [](C c) { return amax(c.x, c.dim); }},
      {"argmax", [](C c) { return argmax(c.x, c.dim); }},
      {"var", [](C c) { return var(c.x, c.dim); }},
      {"logsumexp", [](C c) { return logsumexp(c.x, c.dim); }},
      {"softmax", [](C c) { return softmax(c.x, c.dim); }},
      {"log_softmax", [](C c) { return log_softmax(c.x, c.dim); }},
      {"cumsum", [](C c) { return cumsum(c.x, c.dim); }},
      {"flip", [](C c) { return flip(c.x, c.dim); }},
      {"argsort", [](C c) { return argsort(c.x, c.dim); }},
      {"topk", [](C c) { return topk(c.x, c.count, c.dim).values; }},
      {"layer_norm", [](C c) { return layer_norm(c.x, c.y); }},
      {"rms_norm", [](C c) { return rms_norm(c.x, c.y); }},
      {"cross_entropy", [](C c) { return cross_entropy(c.x, c.y); }},
      {"multinomial", [](C c) { return multinomial(abs(c.x)); }},
      {"bincount", [](C c) { return bincount(c.y); }},
      {"index_select", [](C c) { return index_select(c.x, c.dim, c.y); }},
      {"embedding", [](C c) { return embedding(c.x, c.y); }},
      {"index_add", [](C c) { return index_add(c.x, c.dim, c.y, c.source()); }},
      {"gather", [](C c) { return gather(c.x, c.dim, c.y); }},
      {"scatter", [](C c) { return scatter(c.x, c.dim, c.y, c.source()); }},
      {"scatter_add", [](C c) { return scatter_add(c.x, c.dim, c.y, c.source()); }},
      {"cat",
       [](C c) {
         return cat({c.x, c.y}, c.dim);
       }},
      {"rejoin", [](C c) { return cat(chunk(c.x, c.count, c.dim), c.dim); }},
      {"pad",
       [](C c) {
         return pad(c.x, {c.count, 1});
       }},
      {"roll", [](C c) { return roll(c.x, c.count, c.dim); }},
      {"tril", [](C c) { return tril(c.x); }},
      {"linear", [](C c) { return linear(c.x, c.y); }},
  };
  return table;
}

}  // namespace

void print_dense_times(const std::string& line) {
  const Operands operands(line);
  std::vector inputs{operands.x};
  if (operands.y.requires_grad()) inputs.push_back(operands.y);
  print_times([&, op = ops().at(operands.op)] { return op(operands); },
              [&](const Tensor& out, const Tensor& dout) {
                for (Tensor& x : inputs) x.zero_grad();
                out.backward(dout);
              });
}

}  // namespace bench
