#include "nn/saved_state.hpp"

#include "autograd/node.hpp"
#include "blksprs/ops/comparison.hpp"
#include "blksprs/ops/reduction.hpp"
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
std::string misfit(const AnyTensor& wanted, const AnyTensor& got, bool takes_any_layout) {
  if (got.shape() != wanted.shape())
    return formatted("expected shape {}, got {}", wanted.shape(), got.shape());
  if (is_floating(got.dtype()) != is_floating(wanted.dtype()))
    return formatted("expected {}, got {}", wanted.dtype(), got.dtype());
  if (got.is_sparse() != wanted.is_sparse())
    return got.is_sparse() ? "expected a dense tensor" : "expected a sparse tensor";
  if (!got.is_sparse()) return "";
  const Layout own = wanted.sparse().layout();
  const Layout other = got.sparse().layout();
  if (takes_any_layout) return own.block_size() == other.block_size() ? "" : "another block size";
  return own == other ? "" : "another layout";
}

bool have_equal_values(const AnyTensor& first, const AnyTensor& second) {
  const Tensor a = first.values();
  const Tensor b = second.values().to(a.device());
  return sum((a != b) & ~(isnan(a) & isnan(b))).item<int64_t>() == 0;
}

/// Pairs what is wanted with an archive's tensors, and notes what has no partner.
class Matcher {
 public:
  Matcher(std::string_view op, const Archive& archive, std::string prefix)
      : op_(op), prefix_(std::move(prefix)), unclaimed_(under(prefix_, archive)) {}

  /// Undefined if nothing fits.
  AnyTensor claim(const Wanted& wanted) {
    NamedTensors::node_type source;
    bool is_named = false;
    for (const std::string& name : wanted.names) {
      auto found = unclaimed_.extract(name);
      if (!found) continue;
      is_named = true;
      if (const std::string problem = misfit(wanted.like, found.mapped(), wanted.takes_any_layout);
          !problem.empty()) {
        note(left_out_.mismatched, name, problem);
      } else if (!source) {
        source = std::move(found);
      } else if (!have_equal_values(source.mapped(), found.mapped())) {
        fail(
            op_,
            R"("{0}{1}" and "{0}{2}" are one parameter, but differ in the archive, so nothing was loaded)",
            prefix_, source.key(), name);
      }
    }
    if (!is_named && !wanted.is_optional) note(left_out_.missing, wanted.names.front(), "missing");
    return source ? source.mapped() : AnyTensor();
  }

  LoadReport finish(const LoadOptions& options) {
    for (const auto& [name, x] : unclaimed_) note(left_out_.extra, name, "extra");
    if (!problems_.empty() && !options.partial)
      fail(op_, "the archive does not match, so nothing was loaded:{}", problems_);
    return std::move(left_out_);
  }

 private:
  void note(std::vector<std::string>& list, const std::string& name, const std::string& problem) {
    problems_ += formatted("\n  {}: {}", list.emplace_back(prefix_ + name), problem);
  }

  std::string_view op_;
  std::string prefix_;
  NamedTensors unclaimed_;
  LoadReport left_out_;
  std::string problems_;
};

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

Fetched fetch(std::string_view op, const std::vector<Wanted>& wanted, const Archive& archive,
              const std::string& prefix, const LoadOptions& options) {
  refuse_capture(op, "replays would not read the archive");
  Matcher matcher(op, archive, prefix);
  std::vector<AnyTensor> sources(wanted.size());
  for (size_t n = 0; n < wanted.size(); ++n) sources[n] = matcher.claim(wanted[n]);
  Fetched fetched{{}, matcher.finish(options)};
  for (size_t n = 0; n < wanted.size(); ++n) {
    if (sources[n].defined())
      fetched.copies[wanted[n].names.front()] =
          copy_as(sources[n].values(), wanted[n].like.values().options());
  }
  return fetched;
}

}  // namespace blksprs::nn
