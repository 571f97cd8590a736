// From an expression's code to CUDA source. Only the code's own structure reaches the text: the
// user's numbers and tensors are read from Words.
#pragma once

#include <map>
#include <string>

#include "core/expr/formula.hpp"
#include "cuda/runtime/context.hpp"

namespace blksprs::cuda {

/// What a word holds.
struct WordSource {
  enum Kind {
    // Of the number in slot `index`.
    kInteger,
    kFloat,
    kDouble,
    // Of the table in slot `index`.
    kTable,
    kExtent,
    kElements,
    /// The launcher's `index`-th address.
    kAddress
  };
  bool operator==(const WordSource&) const = default;

  Kind kind;
  int index;
  int axis = 0;
};

std::vector<uint64_t> words_for(const Context& context, std::span<const WordSource> sources,
                                std::span<const Number> numbers, std::span<const Tensor> tables,
                                std::span<const void* const> addresses);

enum class Arithmetic {
  accurate,
  /// In f32, but for what feeds a comparison or an integer.
  approximate,
  /// Bounds over a region. The n-th address is the summary of the n-th table.
  bounds
};

/// Writes statements for a member function of a class that has Words. Its argument `at` gives the
/// variables.
class SourceWriter {
 public:
  /// What approximate values convert to.
  static constexpr std::string_view kScaled = "Scaled";

  /// Floating values are of type `real`. But a decision that depends on neither the score nor an
  /// input is made in f64, so that it falls alike in every type and on the CPU.
  SourceWriter(const Code& code, std::span<const DType> table_types, DType real);

  /// Statements that compute the results. `given` has the text of values that are not computed.
  std::string statements(Arithmetic arithmetic, std::span<const int> results,
                         const std::map<int, std::string>& given = {});
  /// A value after those statements, as a `type`.
  std::string value_as(int value, std::string_view type);
  /// The same, or for `Arithmetic::bounds` its Bounds.
  std::string operand(int value, std::string_view type, Arithmetic arithmetic);
  std::string_view type_of(int value) const;
  /// About how many instructions it takes in approximate arithmetic.
  int cost_of(int value) const;

  /// The index of a word, which is added if it is new.
  int word(WordSource source);
  const std::vector<WordSource>& words() const { return words_; }

 private:
  struct Demands {
    bool depends_on_score = false;
    bool is_accurate = false;
    bool is_wide = false;
  };

  bool is_rough(int value, Arithmetic arithmetic) const;
  std::string read(std::string_view type, WordSource source);
  std::string constant(const Instruction& step, std::string_view type);
  std::string call(int value, Arithmetic arithmetic);
  std::string cast(int value, Arithmetic arithmetic);
  std::string offset(int value, Arithmetic arithmetic);
  std::string load(int value, Arithmetic arithmetic);
  std::string computed(int value, Arithmetic arithmetic);

  const Code& code_;
  std::span<const DType> table_types_;
  DType real_;
  std::vector<Demands> demands_;
  std::vector<WordSource> words_;
};

}  // namespace blksprs::cuda
