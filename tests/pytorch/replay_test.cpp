// Replays what record.py ran in PyTorch: each case on contiguous arguments, and on strided ones.
#include <optional>
#include <set>
#include <sstream>

#include "agreement.hpp"
#include "operations.hpp"
#include "recording.hpp"
#include "support/support.hpp"

namespace blksprs::testing::pytorch {
namespace {

const Operations& operations() {
  static const Operations all = [] {
    Operations dense = dense_operations();
    dense.merge(training_operations());
    return dense;
  }();
  return all;
}

/// One way to run a case.
struct Variant {
  DType type_of(const Tensor& x) const {
    return is_floating(x.dtype()) ? float_type.value_or(x.dtype()) : x.dtype();
  }

  /// A copy, which the op may change.
  Tensor placed(const Tensor& recorded) const {
    const Tensor x = recorded.to(type_of(recorded)).to(device);
    return strided ? stack({x, x}, -1).select(-1, 1) : x.clone();
  }

  Device device;
  std::optional<DType> float_type;
  bool strided;
};

std::string description(const Case& recorded, const Variant& variant) {
  std::ostringstream text;
  text << recorded.op << "(";
  const char* separator = "";
  for (const auto& [value, learns] : recorded.arguments) {
    text << std::exchange(separator, ", ");
    if (value.integer()) {
      text << *value.integer();
    } else if (value.is_number()) {
      text << value.number();
    } else if (value.tensor().defined()) {
      text << variant.type_of(value.tensor()) << value.tensor().shape();
    } else {
      text << "none";
    }
  }
  text << (variant.strided ? "), strided:" : "):");
  return text.str();
}

/// A number whose gradient at each result is `dy`, repeated.
Tensor weighted_sum(const std::vector<Tensor>& results, const Numbers& dy, Device device) {
  Tensor total = Tensor::zeros({}, {DType::f64, device});
  for (const Tensor& y : results) {
    if (!y.requires_grad()) continue;
    Numbers weights(y.numel());
    for (size_t n = 0; n < weights.size(); ++n) weights[n] = dy[n % dy.size()];
    total = total + sum(y * values(weights, y.shape()).to(device));
  }
  return total;
}

std::string faults_among(const std::string& kind, const std::vector<Tensor>& got,
                         const std::vector<Tensor>& expected, const Variant& variant, Match match) {
  if (got.size() != expected.size())
    return " " + std::to_string(got.size()) + " of " + kind + ", not " +
           std::to_string(expected.size());
  std::ostringstream faults;
  for (size_t n = 0; n < got.size(); ++n) {
    const std::string fault =
        disagreement(got[n], expected[n], variant.type_of(expected[n]), match);
    if (!fault.empty()) faults << " " << kind << " " << n << fault;
  }
  return faults.str();
}

/// Empty if all is well.
std::string faults_of(const Case& recorded, const Variant& variant) {
  Call call{variant.device};
  std::vector<Tensor> leaves;
  for (const auto& [value, learns] : recorded.arguments) {
    call.operands.push_back(value.tensor().defined() ? variant.placed(value.tensor()) : value);
    if (learns) leaves.push_back(call[call.operands.size() - 1].set_requires_grad());
  }
  try {
    const std::vector<Tensor> results = operations().at(recorded.op)(call).tensors;
    synchronize(variant.device);  // CUDA reports a bad index only now
    if (recorded.match == Match::error) return " no Error was thrown";
    std::string faults = faults_among("result", results, recorded.results, variant, recorded.match);
    if (leaves.empty()) return faults;
    const Tensor total = weighted_sum(results, numbers_of(recorded.dy), variant.device);
    return faults + faults_among("gradient", gradients(total, leaves), recorded.gradients, variant,
                                 recorded.gradient_match);
  } catch (const Error& error) {
    return recorded.match == Match::error ? "" : std::string(" threw ") + error.what();
  }
}

void replay(const std::string& family, Device device) {
  const std::vector<Case>& cases = recording().families.at(family);
  for (size_t n = 0; n < cases.size(); ++n) {
    for (int type = 0; type < std::max(cases[n].types, 1); ++type) {
      Variant variant{device, std::nullopt, false};
      if (cases[n].types > 0) variant.float_type = kFloatTypes.at(type);
      std::string faults = faults_of(cases[n], variant);
      variant.strided = faults.empty();  // a fault is reported once
      if (variant.strided) faults = faults_of(cases[n], variant);
      CHECK_MESSAGE(faults.empty(), "case ", n, ", ", description(cases[n], variant), faults);
    }
  }
}

DEVICE_TEST("elementwise ops and conversions agree with PyTorch") { replay("elementwise", device); }
DEVICE_TEST("reductions, sorting, softmax and norms agree with PyTorch") { replay("rows", device); }
DEVICE_TEST("indexing, joining and views agree with PyTorch") { replay("movement", device); }
DEVICE_TEST("products and attention agree with PyTorch") { replay("products", device); }
DEVICE_TEST("layers and optimisers agree with PyTorch") { replay("training", device); }

TEST_CASE("no case from PyTorch is left over, and no op lacks one") {
  size_t replayed = 0;
  std::set<std::string> ops;
  for (const char* family : {"elementwise", "rows", "movement", "products", "training"}) {
    replayed += recording().families.at(family).size();
    for (const Case& recorded : recording().families.at(family)) ops.insert(recorded.op);
  }
  CHECK(replayed == recording().count);
  CHECK_FALSE(recording().version.empty());
  for (const auto& entry : operations()) CHECK_MESSAGE(ops.contains(entry.first), entry.first);
}

TEST_CASE("the comparison with PyTorch notices small faults") {
  const auto differ = [](const Numbers& got, const Numbers& expected, Match match) {
    return !disagreement(values(got), values(expected), DType::f64, match).empty();
  };
  CHECK(differ({0.0}, {-0.0}, Match::bits));
  CHECK(differ({1 + 1e-15}, {1}, Match::equal));
  CHECK(differ({1e300, 1 + 1e-9}, {1e300, 1}, Match::each));
  CHECK(differ({0}, {1e-310}, Match::each));
  CHECK(differ({INFINITY, 1e300}, {INFINITY, 1.000000001e300}, Match::norm));
  CHECK(differ({1, NAN}, {1, 0}, Match::norm));
  CHECK(differ({1, 0}, {1, NAN}, Match::norm));
  CHECK_FALSE(differ({1 + 1e-11, NAN}, {1, NAN}, Match::norm));
}

}  // namespace
}  // namespace blksprs::testing::pytorch
