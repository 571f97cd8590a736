#include "ops/dense/fusion/gradient.hpp"

#include <map>

#include "autograd/node.hpp"
#include "blksprs/ops/reduction.hpp"
#include "core/expr/derivatives.hpp"
#include "core/kernels/dense/indexing.hpp"
#include "core/runtime/lasting.hpp"

namespace blksprs {
namespace {

/// How the gradient of an input leaves the kernel.
enum class Exit : char { none, whole, summed };

/// All that decides the backward function.
struct Demand {
  auto operator<=>(const Demand&) const = default;

  const Fusion* forward;
  // For each input.
  std::vector<bool> has_columns{};
  std::vector<Exit> exits{};
  /// Inputs with the same gradient and the same one of these can share a tensor.
  std::vector<int> forms{};
  std::vector<bool> tables_learn{};
  std::vector<bool> results_have_gradients{};
};

/// Its inputs are those of the forward function, and then the gradient of each result.
struct Backward {
  struct Lookup {
    int table;
    bool has_columns;
  };

  /// Its results are the gradients that leave whole, then the share and the offset of each lookup,
  /// and then the gradients that are summed.
  const Fusion* fusion = nullptr;
  /// For each of those gradients, the first input that has it.
  std::vector<int> whole;
  std::vector<int> summed;
  std::vector<Lookup> lookups;
  /// For each input, the first input that has the same gradient; or kNoGradient.
  std::vector<int> sources;
};

std::vector<bool> columns_in(const Code& code, const std::vector<bool>& of_inputs) {
  std::vector<bool> has_columns;
  for (const Instruction& step : code) {
    const bool inherits = step.form != Instruction::kReduction &&
                          std::ranges::any_of(step.operands, [&](int x) { return has_columns[x]; });
    has_columns.push_back(step.form == Instruction::kInput ? of_inputs[step.which] : inherits);
  }
  return has_columns;
}

Backward derived(const Demand& demand) {
  Code code = demand.forward->code;
  const std::vector<bool> has_columns = columns_in(code, demand.has_columns);
  const auto inputs = static_cast<int>(demand.exits.size());
  std::vector<int> leaves = learning_loads(code, demand.tables_learn);
  for (int value = 0; value < code.size(); ++value) {
    if (code[value].form == Instruction::kInput && demand.exits[code[value].which] != Exit::none)
      leaves.push_back(value);
  }
  std::vector<Seed> seeds;
  for (int n = 0; n < std::ssize(demand.forward->results); ++n) {
    if (demand.results_have_gradients[n])
      seeds.push_back({demand.forward->results[n],
                       code.add({Instruction::kInput, ValueKind::floating, inputs + n})});
  }
  const std::vector<int> gradients = add_gradients(code, seeds, leaves, has_columns);

  Backward backward;
  backward.sources.assign(inputs, kNoGradient);
  std::vector<int> whole;
  std::vector<int> shares;
  std::vector<int> summed;
  std::map<std::pair<int, int>, int> first_with;
  for (size_t n = 0; n < leaves.size(); ++n) {
    const Instruction& leaf = code[leaves[n]];
    if (gradients[n] == kNoGradient) continue;
    if (leaf.form == Instruction::kLoad) {
      backward.lookups.push_back({leaf.which, has_columns[leaves[n]]});
      shares.insert(shares.end(), {gradients[n], leaf.operands[0]});
      continue;
    }
    const auto [first, is_new] =
        first_with.try_emplace({gradients[n], demand.forms[leaf.which]}, leaf.which);
    backward.sources[leaf.which] = first->second;
    if (!is_new) continue;
    const bool is_whole = demand.exits[leaf.which] == Exit::whole;
    (is_whole ? backward.whole : backward.summed).push_back(leaf.which);
    (is_whole ? whole : summed).push_back(gradients[n]);
  }
  whole.insert(whole.end(), shares.begin(), shares.end());
  whole.insert(whole.end(), summed.begin(), summed.end());
  backward.fusion = &Fusion::of(code, whole);
  return backward;
}

const Backward& backward_for(const Demand& demand) {
  static const Lasting<Demand, Backward> known;
  return known.get(demand, [&] { return derived(demand); });
}

/// The shape of a value in the call.
Shape shape_of(const Shape& call, bool has_columns) {
  return has_columns || call.empty() ? call : concatenated(leading(call, 1), {1});
}

bool has_columns(const Tensor& x) { return x.dim() > 0 && x.size(-1) != 1; }

/// The tensor whose columns they are, or an undefined one.
Tensor joined_columns(const Tensor& left, const Tensor& right) {
  if (left.dim() == 0 || left.dim() != right.dim() || left.dtype() != right.dtype()) return {};
  return joined_view(std::array{left, right}, left.dim() - 1);
}

/// Where some inputs are the columns of one tensor, so are their gradients, which spares joining
/// them.
std::vector<Tensor> room_for_gradients(std::vector<Tensor> inputs) {
  std::vector<Tensor*> by_address(inputs.size());
  std::ranges::transform(inputs, by_address.begin(), [](Tensor& x) { return &x; });
  std::ranges::sort(by_address, {}, [](const Tensor* x) { return impl_of(*x).data; });
  for (auto first = by_address.begin(); first != by_address.end();) {
    Tensor all = **first;
    auto end = first + 1;
    for (; end != by_address.end(); ++end) {
      const Tensor more = joined_columns(all, **end);
      if (!more.defined()) break;
      all = more;
    }
    const Tensor room = allocate_like(all);
    if (end - first == 1) **first++ = room;
    for (int64_t column = 0; first != end; ++first) {
      **first = slice_view(room, room.dim() - 1, column, (*first)->size(-1));
      column += (*first)->size(-1);
    }
  }
  return inputs;
}

}  // namespace

FusedGradient::FusedGradient(const FusedCall& call, std::vector<Number> numbers)
    : fusion_(&call.fusion),
      real_(call.real),
      shape_(call.shape),
      input_count_(call.inputs.size()),
      numbers_(std::move(numbers)) {
  saved_.reserve(call.inputs.size() + call.tables.size());
  const auto save = [&](const Tensor& x) {
    saved_.emplace_back(x);
    learns_.push_back(x.requires_grad());
    is_leaf_.push_back(is_leaf(x));
  };
  for (const Operand& x : call.inputs) save(x.tensor());
  for (const Tensor& table : call.tables) save(table);
}

Gradients FusedGradient::operator()(const Gradients& dresults) const {
  std::vector<Tensor> tensors(saved_.size());
  std::ranges::transform(saved_, tensors.begin(), &Saved<Tensor>::get);
  const auto tables = std::span<const Tensor>(tensors).subspan(input_count_);
  Gradients found(tensors.size());
  if (shape_of(shape_, false).numel() == 0) {
    for (size_t n = 0; n < tensors.size(); ++n)
      found[n] = learns_[n] ? zeros_like(tensors[n]) : Tensor();
    return found;
  }

  Demand demand{.forward = fusion_,
                .tables_learn = {learns_.end() - std::ssize(tables), learns_.end()}};
  std::vector<Operand> inputs;
  for (size_t n = 0; n < input_count_; ++n) {
    const Tensor& x = tensors[n];
    inputs.push_back(x.defined() ? Operand(x) : 0);
    demand.has_columns.push_back(x.defined() && has_columns(x));
    const bool is_whole =
        learns_[n] && with_rank(x.shape(), shape_.size()) == shape_of(shape_, has_columns(x));
    demand.exits.push_back(is_whole ? Exit::whole : learns_[n] ? Exit::summed : Exit::none);
    const auto is_alike = [&](const Tensor& other) {
      return other.defined() && other.shape() == x.shape() && other.dtype() == x.dtype();
    };
    // A leaf needs memory of its own, and writing that at once beats copying it later.
    const bool may_share = learns_[n] && !is_leaf_[n];
    demand.forms.push_back(
        may_share ? static_cast<int>(std::ranges::find_if(tensors, is_alike) - tensors.begin())
                  : -1 - static_cast<int>(n));
  }
  for (const Tensor& dy : dresults) {
    inputs.push_back(dy.defined() ? Operand(dy) : 0);
    demand.results_have_gradients.push_back(dy.defined());
  }
  const Backward& backward = backward_for(demand);
  if (backward.fusion->results.empty()) return found;

  const Device device = std::ranges::find_if(dresults, &Tensor::defined)->device();
  std::vector<Tensor> outputs;
  outputs.reserve(backward.whole.size());
  for (const int n : backward.whole) outputs.push_back(tensors[n]);
  outputs = room_for_gradients(outputs);
  for (size_t n = 0; n < outputs.size(); ++n) found[backward.whole[n]] = outputs[n];
  for (const auto [table, is_wide] : backward.lookups) {
    for (const DType dtype : {real_, DType::i64})
      outputs.push_back(allocate(shape_of(shape_, is_wide), dtype, device));
  }
  std::vector<Shape> sums;
  sums.reserve(backward.summed.size());
  for (const int n : backward.summed) sums.push_back(tensors[n].shape());
  const std::vector<Tensor> partial = backend(device).fusion.run(
      {*backward.fusion, real_, device, shape_, inputs, outputs, sums, numbers_, tables});

  for (size_t n = 0; n < sums.size(); ++n)
    found[backward.summed[n]] = sum_to_size(partial[n], sums[n]);
  for (size_t n = 0; n < input_count_; ++n) {
    if (backward.sources[n] != kNoGradient) found[n] = found[backward.sources[n]];
  }
  for (const Tensor* share = outputs.data() + backward.whole.size();
       const auto [table, is_wide] : backward.lookups) {
    const Shape flat{1, share->numel(), 1};
    Tensor& total = found[input_count_ + table];
    const Tensor base = total.defined() ? reshaped(total, {1, total.numel(), 1}) : total;
    total = reshaped(
        backend(device).indexing.scatter_add(nullptr, reshaped(share[0], flat),
                                             reshaped(share[1], flat), tables[table].numel(), base),
        tables[table].shape());
    share += 2;
  }
  return found;
}

}  // namespace blksprs
