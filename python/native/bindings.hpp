// What the files of the module `_native` share. `blksprs_torch/_program.py` describes its *steps*.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>
#include <vector>

#include "blksprs/expr.hpp"
#include "blksprs/shape.hpp"

namespace blksprs::python {

namespace nb = nanobind;

/// Whatever may take one of the library's locks runs without Python's, since a thread that holds
/// one of ours may need Python's to get or free memory.
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

/// The functions that a program can call.
class Steps {
 public:
  explicit Steps(nb::module_ module) : module_(std::move(module)) {}

  template <class Function>
  void add(const char* name, Function function) {
    module_.def(name, function, Unlocked());
  }
  /// For one that takes no lock.
  template <class Function>
  void add_quick(const char* name, Function function) {
    module_.def(name, function);
  }

 private:
  nb::module_ module_;
};

/// A score or a mask, as a function of the fields of AttentionPair in their order.
using PairFunction = std::function<Expr(const std::vector<Expr>&)>;
/// The library's form of it. An empty one stays empty.
std::function<Expr(const AttentionPair&)> of_pair(const std::optional<PairFunction>& function);

void bind_calls(nb::module_& module);
void bind_expressions(nb::module_& module, Steps& steps);
void bind_patterns(nb::module_& module, Steps& steps);
void bind_sparse(nb::module_& module, Steps& steps);
void bind_attention(nb::module_& module, Steps& steps);

}  // namespace blksprs::python

/// A Shape is a sequence of integers.
template <>
struct nanobind::detail::type_caster<blksprs::Shape> {
  NB_TYPE_CASTER(blksprs::Shape, const_name("collections.abc.Sequence[int]"))

  template <class Flags>
  bool from_python(handle source, Flags flags, cleanup_list* cleanup) noexcept {
    make_caster<std::vector<int64_t>> list;
    if (!list.from_python(source, flags, cleanup) || list.value.size() > blksprs::Shape::kMaxRank)
      return false;
    value = blksprs::Shape(list.value.begin(), list.value.end());
    return true;
  }

  static handle from_cpp(const blksprs::Shape& shape, rv_policy policy,
                         cleanup_list* cleanup) noexcept {
    const object list = steal(make_caster<std::vector<int64_t>>::from_cpp(
        std::vector<int64_t>(shape.begin(), shape.end()), policy, cleanup));
    return list.is_valid() ? PyList_AsTuple(list.ptr()) : nullptr;
  }
};
