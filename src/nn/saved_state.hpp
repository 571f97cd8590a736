// What modules and optimisers share in saving and loading by name.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "blksprs/archive.hpp"
#include "blksprs/nn/module.hpp"

namespace blksprs::nn {

/// By their names without a prefix.
using NamedTensors = std::map<std::string, AnyTensor>;

/// Puts copies on the CPU into the archive, all of them or none.
void store(const NamedTensors& tensors, Archive& archive, const std::string& prefix);

struct Wanted {
  /// It may be in the archive under any of these.
  std::vector<std::string> names;
  /// Gives the shape, layout, type and device.
  AnyTensor like;
  bool is_optional = false;
  /// With the same shape and block size.
  bool takes_any_layout = false;
};

struct Fetched {
  /// By the first of their names.
  std::map<std::string, Tensor> copies;
  LoadReport left_out;
};

/// For each of `wanted`, a copy of its namesake's values, in its type and on its device. Unless the
/// load is partial, it throws, with every mismatch, if the archive's names under `prefix` are not
/// just these, or do not fit.
Fetched fetch(std::string_view op, const std::vector<Wanted>& wanted, const Archive& archive,
              const std::string& prefix, const LoadOptions& options = {});

}  // namespace blksprs::nn
