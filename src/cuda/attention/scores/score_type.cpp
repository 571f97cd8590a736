#include "cuda/attention/scores/score_type.hpp"

#include <algorithm>

#include "blksprs/runtime.hpp"
#include "core/expr/derivatives.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/lasting.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/attention/scores/hoisting.hpp"

namespace blksprs::cuda {
namespace {

/// All that the source depends on.
struct Structure {
  auto operator<=>(const Structure&) const = default;

  DType real;
  bool drops;
  bool softmax = true;
  Code code{};
  std::vector<DType> table_types{};
  std::vector<bool> tables_learn{};
  std::optional<DType> bias_type{};
  bool bias_learns = false;
  bool may_sum_exactly = false;
};

std::string place_name(Place place) {
  constexpr std::array kNames{"head", "query", "key", "distance", "pair", "bias"};
  return formatted("Place::{}", kNames.at(static_cast<size_t>(place)));
}

std::string list_of(const std::vector<std::string>& items) {
  std::string list;
  for (const std::string& item : items) list += (list.empty() ? "" : ", ") + item;
  return list;
}

/// A value with its derivatives by the score, and by some inputs that learn.
struct Differentiated {
  int value = 0;
  int slope = 0;
  std::vector<int> inputs{};
  std::vector<int> partials{};
};

/// A score's code, with every derivative that some kernel needs.
struct Analysis {
  explicit Analysis(const Structure& structure) : code(structure.code) {
    const auto variable = [&](Variable which) {
      return code.add({Instruction::kVariable, ValueKind::floating, static_cast<int>(which)});
    };
    const int result = code.size() > 0 ? code.size() - 1 : variable(Variable::score);
    const auto differentiated = [&](int value, std::vector<int> inputs) {
      inputs.push_back(variable(Variable::score));
      std::vector<int> partials = add_derivatives(code, value, inputs);
      const int slope = partials.back();
      inputs.pop_back();
      partials.pop_back();
      return Differentiated{value, slope, inputs, partials};
    };
    const std::vector<int> loads = learning_loads(code, structure.tables_learn);
    const int guarded = add_nan_for_faults(code, result);
    terms = terms_in(code, guarded);
    steady = steady_indices_in(code, guarded);
    places = places_in(code);
    const std::vector<bool> learns = leads_to(code, loads);

    std::vector<int> exact_inputs = loads;
    std::vector<int> fast_inputs;
    std::ranges::copy_if(loads, std::back_inserter(fast_inputs),
                         [&](int load) { return places[load] == Place::pair; });
    for (const int term : terms) {
      if (!learns[term]) continue;
      fast_inputs.push_back(term);
      const std::vector<bool> below = code.needed_for(std::array{term});
      std::vector<int> own;
      std::ranges::copy_if(loads, std::back_inserter(own), [&](int load) { return below[load]; });
      learning_terms[term] = differentiated(term, own);
    }
    if (structure.bias_learns) {
      exact_inputs.push_back(variable(Variable::bias));
      fast_inputs.push_back(variable(Variable::bias));
    }
    exact = differentiated(result, exact_inputs);
    fast = differentiated(result, fast_inputs);
    fast.value = guarded;
    has_unit_slope = fast.slope == code.literal(ValueKind::floating, 1);
    places = places_in(code);  // now of the derivatives too
  }

  Code code;
  std::vector<int> terms;
  std::vector<int> steady;
  std::vector<Place> places;
  Differentiated exact;
  Differentiated fast;
  std::map<int, Differentiated> learning_terms;
  bool has_unit_slope;
};

class Author {
 public:
  explicit Author(const Structure& structure) : structure_(structure) {
    type_.table_count = static_cast<int>(structure.table_types.size());
    type_.may_fault = structure.code.may_fault();
    type_.traits = {structure.code.size() > 0,
                    structure.softmax,
                    structure.drops,
                    analysis_.has_unit_slope,
                    !analysis_.terms.empty(),
                    static_cast<int>(analysis_.steady.size()),
                    structure.bias_type ? element_size(*structure.bias_type) : 0,
                    !analysis_.exact.inputs.empty(),
                    analysis_.fast.inputs.size() > analysis_.learning_terms.size(),
                    structure.may_sum_exactly,
                    is_heavy(),
                    is_short()};
    for (const int term : analysis_.terms) {
      const std::string_view own = writer_.type_of(term);
      const DType dtype = own == "bool"  ? DType::boolean
                          : own == "i64" ? DType::i64
                          : own == "f64" ? DType::f64
                                         : DType::f32;
      const int word = address(type_.term_values(static_cast<int>(type_.terms.size())));
      term_names_[term] =
          formatted("Term<{}, {}, {}>", place_name(analysis_.places[term]), dtype, word);
      type_.terms.push_back(
          {analysis_.places[term], dtype, analysis_.learning_terms.contains(term)});
    }
  }

  ScoreType write() {
    std::string members = declarations();
    members += targets("ExactTargets", analysis_.exact, false);
    members += scoring("exact", analysis_.exact, Arithmetic::accurate, {});
    if (structure_.real == DType::f32) {
      members += targets("FastTargets", analysis_.fast, true);
      members += scoring("fast", analysis_.fast, Arithmetic::approximate, read_terms());
      if (!analysis_.steady.empty()) members += steady_forms();
      members += by_place("tabulate", &Author::tabulating);
      members += by_place("untabulate", &Author::untabulating);
    }
    type_.words = writer_.words();
    const int near = std::min<int>(static_cast<int>(type_.words.size()), kMostNearWords);
    const bool is_product = !type_.traits.is_given && type_.traits.softmax;
    const std::string built_in = formatted("{}Score{}", structure_.drops ? "Dropped" : "Plain",
                                           structure_.real == DType::f64 ? "64" : "");
    type_.name =
        is_product ? built_in : formatted("Score_{:016x}", std::hash<std::string>()(members));
    type_.source = formatted("struct {} : ScoreWith<{}> {{\n{}}};\n", type_.name, near, members);
    return std::move(type_);
  }

 private:
  bool is_heavy() const {
    constexpr int kMostInstructions = 128;
    std::vector<int> results = analysis_.fast.partials;
    results.insert(results.end(), {analysis_.fast.value, analysis_.fast.slope});
    const std::vector<bool> needed = code_.needed_for(results, analysis_.terms);
    constexpr int kInstructionsToAddShare = 32;
    int cost = 0;
    for (const int input : analysis_.fast.inputs) {
      const bool is_table = code_[input].form == Instruction::kLoad;
      if (is_table && analysis_.places[input] == Place::pair) cost += kInstructionsToAddShare;
    }
    for (int value = 0; value < code_.size(); ++value) {
      if (needed[value] && analysis_.places[value] == Place::pair) cost += writer_.cost_of(value);
    }
    return cost > kMostInstructions;
  }

  bool is_short() const {
    constexpr int kMostInstructions = 64;
    const auto needed = code_.needed_for(std::array{analysis_.exact.value, analysis_.exact.slope});
    int cost = 0;
    for (int value = 0; value < code_.size(); ++value)
      cost += needed[value] ? writer_.cost_of(value) : 0;
    return cost <= kMostInstructions && analysis_.exact.inputs.empty() && !structure_.bias_type;
  }

  int address(int index) { return writer_.word({WordSource::kAddress, index}); }

  /// The first of the two words of some Sums.
  int sums_word(int first_address) {
    const int word = address(first_address);
    address(first_address + 1);
    return word;
  }
  int table_sums_word(int load) { return sums_word(ScoreType::table_sums(code_[load].which)); }
  int term_sums_word(int term) {
    const auto index = std::ranges::find(analysis_.terms, term) - analysis_.terms.begin();
    return sums_word(type_.term_sums(static_cast<int>(index)));
  }

  std::string declarations() const {
    const auto& [is_given, softmax, drops, has_unit_slope, has_terms, steady_indices, bias_bytes,
                 learns, learns_by_pairs, may_sum_exactly, is_heavy, is_short] = type_.traits;
    std::vector<std::string> terms;
    terms.reserve(term_names_.size());
    for (const auto& [term, name] : term_names_) terms.push_back(name);
    return formatted(
        "  static constexpr ScoreTraits kTraits{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, "
        "{}}};\n"
        "  using Bias = {};\n"
        "  using Terms = List<{}>;\n",
        is_given, softmax, drops, has_unit_slope, has_terms, steady_indices, bias_bytes, learns,
        learns_by_pairs, may_sum_exactly, is_heavy, is_short,
        structure_.bias_type ? to_string(*structure_.bias_type) : "void", list_of(terms));
  }

  std::string targets(std::string_view name, const Differentiated& score, bool reads_terms) {
    std::vector<std::string> all;
    for (const int input : score.inputs) {
      const bool is_term = reads_terms && term_names_.contains(input);
      const bool is_bias = code_[input].is(Variable::bias);
      const Place place = is_term ? analysis_.places[input] : is_bias ? Place::bias : Place::pair;
      const int word = is_term ? term_sums_word(input) : is_bias ? -1 : table_sums_word(input);
      all.push_back(formatted("Target<{}, {}, {}>", place_name(place), all.size(), word));
    }
    return formatted("  using {} = List<{}>;\n", name, list_of(all));
  }

  std::map<int, std::string> read_terms() const {
    std::map<int, std::string> given;
    for (const auto& [term, type] : term_names_) given[term] = formatted("at({}())", type);
    return given;
  }

  std::string scoring(std::string_view name, const Differentiated& score, Arithmetic arithmetic,
                      const std::map<int, std::string>& given) {
    const std::string real = arithmetic == Arithmetic::approximate
                                 ? std::string(SourceWriter::kScaled)
                                 : to_string(structure_.real);
    const auto result = [&](int value) { return writer_.operand(value, real, arithmetic); };
    std::vector<int> results{score.value, score.slope};
    std::vector<std::string> partials;
    for (size_t n = 0; n < score.inputs.size(); ++n) {
      const Instruction& input = code_[score.inputs[n]];
      const bool has_offset = input.form == Instruction::kLoad && !given.contains(score.inputs[n]);
      results.push_back(score.partials[n]);
      partials.push_back(formatted("{{{}, {}}}", result(score.partials[n]),
                                   has_offset ? writer_.value_as(input.operands[0], "i64") : "0"));
    }
    const std::string body = writer_.statements(arithmetic, results, given);
    const std::string value = result(score.value);
    const bool is_called = arithmetic == Arithmetic::approximate && type_.traits.is_heavy;
    return formatted(
        "  template <class At> __device__ {}Scored<{}, {}> {}(At& at) const {{\n"
        "{}    return {{{}, {}, {{{}}}}};\n  }}\n",
        is_called ? "__noinline__ " : "", real, partials.size(), name, body, value,
        result(score.slope), list_of(partials));
  }

  std::string steady_forms() {
    std::map<int, std::string> given = read_terms();
    std::vector<std::string> bounds;
    for (const int index : analysis_.steady) {
      given[index] = formatted("at.steady[{}].least", bounds.size());
      bounds.push_back(formatted("v{}", index));
    }
    const std::string body = writer_.statements(Arithmetic::bounds, analysis_.steady, read_terms());
    return formatted(
               "  template <class At> __device__ auto bound_indices(At& at) const {{\n"
               "{}    return std::array<IntegerBounds, {}>{{{{{}}}}};\n  }}\n",
               body, bounds.size(), list_of(bounds)) +
           scoring("fast_where_steady", analysis_.fast, Arithmetic::approximate, given);
  }

  std::string by_place(std::string_view name,
                       std::string (Author::*part)(const std::vector<int>&)) {
    std::map<Place, std::vector<int>> terms;
    for (const int term : analysis_.terms) terms[analysis_.places[term]].push_back(term);
    std::string text =
        formatted("  template <class At> __device__ void {}(At& at) const {{\n", name);
    for (const auto& [place, own] : terms)
      text +=
          formatted("   if (at.place == {}) {{\n{}   }}\n", place_name(place), (this->*part)(own));
    return text + "  }\n";
  }

  std::string tabulating(const std::vector<int>& terms) {
    std::string text = writer_.statements(Arithmetic::accurate, terms);
    for (const int term : terms) {
      const bool is_boolean = code_[term].kind == ValueKind::boolean;
      text += formatted("    at.store({}(), {});\n", term_names_.at(term),
                        writer_.value_as(term, is_boolean ? "boolean" : writer_.type_of(term)));
    }
    return text;
  }

  std::string untabulating(const std::vector<int>& terms) {
    std::vector<int> results;
    std::string passing;
    for (const int term : terms) {
      if (!analysis_.learning_terms.contains(term)) continue;
      const Differentiated& own = analysis_.learning_terms.at(term);
      passing += formatted("    const f32 g{} = at.template gradient<{}>();\n", term,
                           term_sums_word(term));
      for (size_t n = 0; n < own.inputs.size(); ++n) {
        const int offset = code_[own.inputs[n]].operands[0];
        const int word = table_sums_word(own.inputs[n]);
        results.insert(results.end(), {own.partials[n], offset});
        passing += formatted("    at.template pass_on<{}>(g{}, {}, v{});\n", word, term,
                             writer_.value_as(own.partials[n], "f32"), offset);
      }
    }
    return writer_.statements(Arithmetic::accurate, results) + passing;
  }

  const Structure& structure_;
  Analysis analysis_{structure_};
  const Code& code_ = analysis_.code;
  SourceWriter writer_{code_, structure_.table_types, structure_.real};
  std::map<int, std::string> term_names_;
  ScoreType type_;
};

const ScoreType& type_for(const Structure& structure) {
  static const Lasting<Structure, ScoreType> types;
  return types.get(structure, [&] { return Author(structure).write(); });
}

}  // namespace

const ScoreType& ScoreType::plain(DType dtype, bool drops) {
  return type_for({compute_type(dtype), drops});
}

const ScoreType& ScoreType::of(const AttentionProblem& problem, bool with_gradients) {
  const ScoreFunction& score = problem.score;
  Structure structure{compute_type(problem.q.dtype()), problem.dropout.active(), score.softmax,
                      score.formula.code};
  for (const Tensor& table : score.formula.tables) structure.table_types.push_back(table.dtype());
  structure.tables_learn =
      with_gradients ? score.tables_learn : std::vector<bool>(score.tables_learn.size());
  if (score.bias.defined()) structure.bias_type = score.bias.dtype();
  structure.bias_learns = with_gradients && score.bias_learns;
  structure.may_sum_exactly = std::ranges::count(structure.tables_learn, true) > 0 &&
                              (is_deterministic() || problem.q.dtype() == DType::f32);
  return type_for(structure);
}

}  // namespace blksprs::cuda
