#include "graphs/builder.hpp"

#include <algorithm>

namespace blksprs::testing::graphs {
namespace {

/// Two of the largest blocks. Larger values are not used again, which keeps a graph cheap.
constexpr int64_t kMostElements = 2 * 256 * 256;

int halved_to_fit(int block_size, const Shape& shape) {
  while (block_size > 1 && padded_size(shape, block_size) > kMostElements) block_size /= 2;
  return block_size;
}

Function checkpointed(const Function& op) {
  return [op](Args x) { return checkpoint(op, x); };
}

}  // namespace

int64_t padded_size(const Shape& shape, int block_size) {
  const auto padded = [&](int64_t extent) { return (extent + block_size - 1) / block_size; };
  return batch_of(shape).numel() * padded(shape.end()[-2]) * padded(shape.back()) * block_size *
         block_size;
}

Builder::Builder(Graph& graph, Device device) : Dice(graph.seed), graph_(graph), device_(device) {
  // The largest blocks take most of the time, so they are the rarest.
  block_size_ = percent(7) ? one_of({128, 128, 256}) : one_of({1, 2, 4, 8, 16, 16, 16, 32, 32, 64});
}

Value Builder::add(const Step& step) {
  Node node{step.name, {}, step.op, step.twin ? step.twin : step.op, step.layout};
  Operands samples;
  for (const Value& operand : step.operands) {
    node.operands.push_back(operand.id);
    node.learns = node.learns || (operand.defined() && graph_.nodes[operand.id].learns);
    samples.list.push_back(operand);
  }
  if (percent(4)) {
    node.name = "checkpoint of " + node.name;
    node.op = checkpointed(node.op);
  }
  node.memory = percent(8) ? Memory::expanded : memory();
  // It joins the graph before it runs, so that a report shows the op that threw.
  Node& added = graph_.nodes.emplace_back(node);
  manual_seed(graph_.seed);
  added.sample = step.op(samples);
  added.probe = uniform(added.sample.values().shape(), -2, 2);
  return newest();
}

Value Builder::input(const AnyTensor& sample) {
  graph_.nodes.push_back({.name = "input",
                          .layout = sample.sparse().layout(),
                          .sample = sample,
                          .learns = is_floating(sample.dtype()) && percent(80),
                          .memory = memory()});
  return newest();
}

void Builder::offer(const Value& x) {
  if (offered_.empty() || std::max(x.values().numel(), x.shape().numel()) <= kMostElements)
    offered_.push_back(x);
}

Value Builder::recent() { return percent(75) ? offered_.back() : one_of(offered_); }

Value Builder::earlier(const std::function<bool(const Value&)>& fits) {
  std::vector<Value> candidates;
  std::ranges::copy_if(offered_, std::back_inserter(candidates), fits);
  return candidates.empty() ? Value() : one_of(candidates);
}

Value Builder::dense(const Shape& shape) {
  Value old = earlier([&](const Value& x) { return !x.is_sparse() && x.shape() == shape; });
  if (old.defined() && percent(40)) return old;
  if (percent(90)) return input(normal(shape));
  return add({"expand", {input(normal(broadcasting_to(shape)))}, [=](Args x) {
                return x[0].expand(shape);
              }});
}

Value Builder::sparse(const Shape& shape, int block_size) {
  Value old = earlier([&](const Value& x) {
    return x.is_sparse() && x.shape() == shape && x.block_size() == block_size;
  });
  if (old.defined() && percent(30)) return old;
  const Layout blocks = layout(shape, block_size);
  if (blocks.block_count() == 0 || percent(85)) return input(to_sparse(normal(shape), blocks));
  // These values are not zero in the padding, but their gradient must be.
  return add({"BlksprsTensor",
              {input(normal({blocks.block_count(), block_size, block_size}))},
              [=](Args x) { return BlksprsTensor(blocks, x[0]); },
              [=, places = storage_order(blocks).flatten()](Args x) {
                return index_select(x[0].flatten(), 0, places).reshape(shape);
              },
              blocks});
}

int64_t Builder::extent() {
  if (percent(7)) return one_of({0, 1, 1, 1});
  const int64_t blocks = block_size_ <= 4 ? 5 : block_size_ <= 32 ? 3 : 2;
  if (block_size_ == 256) return one_of({between(2, 64), between(2, 300), int64_t{256}});
  return percent(45) ? block_size_ * between(1, blocks) : between(2, block_size_ * blocks);
}

Shape Builder::batch() {
  if (percent(2)) return one_of<Shape>({{0}, {2, 0}});
  if (block_size_ >= 128) return one_of<Shape>({{}, {}, {1}, {2}});
  if (block_size_ == 64) return one_of<Shape>({{}, {}, {1}, {2}, {1, 2}});
  return one_of<Shape>({{}, {}, {1}, {2}, {3}, {4}, {2, 2}, {2, 2}, {3, 1}, {1, 2}, {2, 1, 2}});
}

int Builder::block_size_for(const Shape& shape) const { return halved_to_fit(block_size_, shape); }

int Builder::any_block_size_for(const Shape& shape) {
  constexpr int64_t kMostBlocks = 2000;
  int size = halved_to_fit(percent(95) ? 1 << below(7) : one_of({128, 256}), shape);
  while (shape.numel() > kMostBlocks * size * size) size *= 2;
  return size;
}

Shape Builder::broadcasting_to(const Shape& shape) {
  Shape smaller(shape.begin() + (percent(70) ? 0 : between(0, std::ssize(shape))), shape.end());
  for (int64_t& extent : smaller) extent = percent(25) ? 1 : extent;
  return smaller;
}

Shape Builder::serving(const Shape& shape) {
  Shape batch = percent(25) ? Shape() : batch_of(shape);
  for (int64_t& extent : batch) extent = percent(20) ? 1 : extent;
  return matrices(batch, shape.end()[-2], shape.back());
}

Layout Builder::layout(const Shape& shape, int block_size) {
  const Shape grid = Layout::full(shape, block_size).grid().shape();
  const int density = percent(4) ? 0 : one_of({30, 60, 60, 80, 100});
  const Tensor present = flags(percent(10) ? with_extent(grid, -1, 1) : grid, density).expand(grid);
  return Layout::from_grid(percent(20) ? present.to(device_) : present, block_size, shape);
}

Memory Builder::memory() {
  if (percent(45)) return Memory::contiguous;
  return one_of({Memory::transposed, Memory::transposed, Memory::heads_inside, Memory::sliced,
                 Memory::stepped, Memory::misaligned});
}

}  // namespace blksprs::testing::graphs
