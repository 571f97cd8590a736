#include "cuda/attention/scores/hoisting.hpp"

#include <algorithm>
#include <map>
#include <optional>

namespace blksprs::cuda {
namespace {

/// What a value gains if both the query and the key move on by one: `count` times the value `unit`,
/// or times 1.
struct Drift {
  static constexpr int kOne = -1;

  int count = 0;
  int unit = kOne;
};

struct Dependence {
  Place place() const {
    if (on_score) return Place::pair;
    if (on_query && on_key) return drift && drift->count == 0 ? Place::distance : Place::pair;
    return on_query ? Place::query : on_key ? Place::key : Place::head;
  }

  bool on_score = false;
  bool on_query = false;
  bool on_key = false;
  /// Where it is known.
  std::optional<Drift> drift = Drift();
};

std::optional<Drift> drift_of(const Instruction& step, const std::vector<Dependence>& known) {
  constexpr int kSteepest = 1 << 20;
  const bool is_integer = step.kind == ValueKind::integer;
  const bool is_linear =
      is_integer && (step.is(ElementOp::add) || step.is(ElementOp::sub) || step.is(ElementOp::neg));
  Drift total;
  for (size_t n = 0; n < step.operands.size(); ++n) {
    const std::optional<Drift> drift = known[step.operands[n]].drift;
    if (!drift || std::abs(drift->count) > kSteepest) return {};
    if (drift->count == 0) continue;
    if (is_integer && step.is(ElementOp::mul) && drift->unit == Drift::kOne &&
        known[step.operands[1 - n]].place() == Place::head)
      return Drift{drift->count, step.operands[1 - n]};
    if (!is_linear || (total.count != 0 && total.unit != drift->unit)) return {};
    const bool is_taken = step.is(ElementOp::neg) || (step.is(ElementOp::sub) && n == 1);
    total = {total.count + (is_taken ? -drift->count : drift->count), drift->unit};
  }
  return total;
}

/// For each value, whether the result is NaN wherever it is.
std::vector<bool> spreading_nan(const Code& code, int result) {
  std::vector<bool> spreads(code.size());
  spreads[result] = true;
  for (int value = result; value >= 0; --value) {
    const Instruction& step = code[value];
    if (!spreads[value] || step.kind != ValueKind::floating) continue;
    if (step.is(ElementOp::select) || step.is(ElementOp::pow)) continue;
    // A floating load is NaN where its offset is bad.
    for (const int x : step.operands)
      spreads[x] =
          spreads[x] || code[x].kind == ValueKind::floating || step.form == Instruction::kLoad;
  }
  return spreads;
}

}  // namespace

std::vector<Place> places_in(const Code& code) {
  std::vector<Dependence> known;
  std::vector<Place> places;
  for (const Instruction& step : code) {
    Dependence own{step.is(Variable::score) || step.is(Variable::bias), step.is(Variable::query),
                   step.is(Variable::key)};
    own.drift = own.on_query || own.on_key ? Drift{1} : drift_of(step, known);
    for (const int x : step.operands) {
      own.on_score |= known[x].on_score;
      own.on_query |= known[x].on_query;
      own.on_key |= known[x].on_key;
    }
    places.push_back(known.emplace_back(own).place());
  }
  return places;
}

std::vector<int> terms_in(const Code& code, int result) {
  const std::vector<Place> places = places_in(code);
  std::vector<bool> reached(code.size());
  reached[result] = true;
  std::vector<int> terms;
  for (int value = result; value >= 0; --value) {
    const Instruction& step = code[value];
    if (!reached[value] || step.is_constant() || step.form == Instruction::kVariable) continue;
    if (places[value] != Place::pair) {
      terms.push_back(value);
    } else {
      for (const int x : step.operands) reached[x] = true;
    }
  }
  return terms;
}

std::vector<int> steady_indices_in(const Code& code, int result) {
  const std::vector<Place> places = places_in(code);
  const std::vector<int> terms = terms_in(code, result);
  const auto is_steady = [&](int index) {
    const std::vector<bool> needed = code.needed_for(std::array{index}, terms);
    bool is_clamped = false;
    for (int value = 0; value <= index; ++value) {
      const Instruction& step = code[value];
      if (!needed[value]) continue;
      const bool is_simple = step.form == Instruction::kFunction && step.op() <= ElementOp::select;
      if (step.kind == ValueKind::floating || (places[value] == Place::pair && !is_simple))
        return false;
      is_clamped |= step.is(ElementOp::minimum) || step.is(ElementOp::maximum) ||
                    places[value] == Place::distance;
    }
    return is_clamped;
  };
  std::vector<int> indices;
  for (int value = 0; value <= result; ++value) {
    if (code[value].form != Instruction::kLoad || places[value] != Place::pair) continue;
    for (const int index : code[code[value].operands[0]].operands) {
      const bool varies = places[index] == Place::pair || places[index] == Place::distance;
      if (varies && std::ranges::count(indices, index) == 0 && is_steady(index))
        indices.push_back(index);
    }
  }
  return indices;
}

int add_nan_for_faults(Code& code, int result) {
  const std::vector<bool> spreads = spreading_nan(code, result);
  std::vector<int> faults;
  for (int value = 0; value <= result; ++value) {
    if (!code.may_fault(value) || spreads[value]) continue;
    const int zero = code.literal(ValueKind::integer, 0);
    faults.push_back(code.checks_divisor(value)
                         ? code.function(ElementOp::equal, {code[value].operands[1], zero})
                         : code.function(ElementOp::less, {value, zero}));
  }
  // Gathered by place first, they make one term in each.
  const std::vector<Place> places = places_in(code);
  std::map<Place, int> by_place;
  for (const int fault : faults) {
    const auto [any, is_first] = by_place.try_emplace(places[fault], fault);
    if (!is_first) any->second = code.function(ElementOp::maximum, {any->second, fault});
  }
  for (const auto& [place, fault] : by_place) {
    result = code.function(ElementOp::select,
                           {fault, code.literal(ValueKind::floating, Instruction::kNan), result});
  }
  return result;
}

}  // namespace blksprs::cuda
