#include "nn/saved_state.hpp"

#include "autograd/node.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/copy.hpp"

namespace blksprs::nn {
namespace {

Tensor copy_as(const Tensor& x, Options options) {
  Tensor copy = allocate(x.shape(), options.dtype, options.device);
  copy_into(copy, x);
  return copy;
}

NamedTensors under(const std::string& prefix, const Archive& archive) {
  NamedTensors found;
  const auto add = [&](const auto& tensors) {
    for (const auto& [name, x] : tensors) {
      if (x.defined() && name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), x);
    }
  };
  add(archive.tensors);
  add(archive.sparse);
  return found;
}

/// Empty if `got` can stand for `wanted`.
std::string misfit(const AnyTensor& wanted, const AnyTensor& got) {
  if (got.shape() != wanted.shape())
    return formatted("expected shape {}, got {}", wanted.shape(), got.shape());
  if (is_floating(got.dtype()) != is_floating(wanted.dtype()))
    return formatted("expected {}, got {}", wanted.dtype(), got.dtype());
  if (got.is_sparse() != wanted.is_sparse())
    return got.is_sparse() ? "expected a dense tensor" : "expected a sparse tensor";
  return got.is_sparse() && got.sparse().layout() != wanted.sparse().layout() ? "another layout"
                                                                              : "";
}

}  // namespace

void store(const NamedTensors& tensors, Archive& archive, const std::string& prefix) {
  Archive updated = archive;
  for (const auto& [name, x] : tensors) {
    const AnyTensor copy = same_kind(x, copy_as(x.values(), {x.dtype(), Device::cpu()}));
    if (copy.is_sparse()) {
      updated.sparse[prefix + name] = copy.sparse();
    } else {
      updated.tensors[prefix + name] = copy.dense();
    }
  }
  archive = std::move(updated);
}

std::map<std::string, Tensor> fetch(std::string_view op, const NamedTensors& wanted,
                                    const Archive& archive, const std::string& prefix) {
  refuse_capture(op, "replays would not read the archive");
  const NamedTensors found = under(prefix, archive);
  std::string problems;
  const auto report = [&](const std::string& name, const std::string& problem) {
    if (!problem.empty()) problems += formatted("\n  {}{}: {}", prefix, name, problem);
  };
  for (const auto& [name, x] : wanted)
    report(name, found.contains(name) ? misfit(x, found.at(name)) : "missing");
  for (const auto& [name, x] : found) report(name, wanted.contains(name) ? "" : "extra");
  if (!problems.empty()) fail(op, "the archive does not match, so nothing was loaded:{}", problems);

  std::map<std::string, Tensor> copies;
  for (const auto& [name, x] : wanted)
    copies[name] = copy_as(found.at(name).values(), x.values().options());
  return copies;
}

}  // namespace blksprs::nn
