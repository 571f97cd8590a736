// What modules and optimisers share in saving and loading by name.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "blksprs/archive.hpp"

namespace blksprs::nn {

/// By their names without a prefix.
using NamedTensors = std::map<std::string, AnyTensor>;

/// Puts copies on the CPU into the archive, all of them or none.
void store(const NamedTensors& tensors, Archive& archive, const std::string& prefix);

/// For each of `wanted`, a copy of its namesake's values, in its type and on its device. Throws,
/// with every mismatch, unless the archive's names under `prefix` are just these, and fit.
std::map<std::string, Tensor> fetch(std::string_view op, const NamedTensors& wanted,
                                    const Archive& archive, const std::string& prefix);

}  // namespace blksprs::nn
