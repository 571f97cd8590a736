// Each op as we spell it, under the name that operations.py gives it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "blksprs/blksprs.hpp"

namespace blksprs::testing::pytorch {

/// A case's arguments, on the device under test.
struct Call {
  bool has(size_t n) const { return n < operands.size(); }
  /// Undefined if it is absent.
  Tensor operator[](size_t n) const { return has(n) ? operands[n].tensor() : Tensor(); }
  const Operand& operand(size_t n) const { return operands.at(n); }
  double number(size_t n) const { return operand(n).number(); }
  int64_t integer(size_t n) const { return operand(n).integer().value(); }
  int dim(size_t n) const { return static_cast<int>(integer(n)); }
  bool flag(size_t n) const { return has(n) && integer(n) != 0; }
  DType dtype(size_t n) const { return static_cast<DType>(integer(n)); }
  std::vector<Tensor> tensors_from(size_t first) const;
  std::vector<int64_t> integers_from(size_t first) const;

  Device device;
  std::vector<Operand> operands{};
};

/// One tensor or several.
struct Results {
  Results(const Tensor& only) : tensors{only} {}
  Results(const std::vector<Tensor>& all) : tensors(all) {}
  std::vector<Tensor> tensors;
};

using Operations = std::map<std::string, Results (*)(const Call&)>;

/// An entry of Operations, whose expression sees the Call as `c`.
#define OPERATION(name, ...)                                   \
  {                                                            \
    name, [](const Call& c) -> Results { return __VA_ARGS__; } \
  }

Operations dense_operations();
Operations training_operations();

}  // namespace blksprs::testing::pytorch
