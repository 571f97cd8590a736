// Turns each row of the op table into tests: known values, gradcheck, every type against the f64
// reference, and determinism, on the CPU and on CUDA.
#include <map>
#include <span>

#include "op_table/calls.hpp"

namespace blksprs::testing {
namespace {

/// How a tensor's elements lie in memory.
enum class Memory { contiguous, transposed, misaligned };

Tensor relaid(const Tensor& x, Memory memory) {
  if (memory == Memory::contiguous || x.dim() == 0) return x;
  if (memory == Memory::transposed) return x.transpose(0, -1).contiguous().transpose(0, -1);
  const Tensor shifted = cat({Tensor::zeros({1}, x.options()), x.flatten()});
  return shifted.slice(0, 1, shifted.numel()).reshape(x.shape());
}

AnyTensor relaid(const AnyTensor& x, Memory memory) {
  if (!x.is_sparse()) return relaid(x.dense(), memory);
  return BlksprsTensor(x.sparse().layout(), relaid(x.values(), memory));
}

void check_zero_padding(const BlksprsTensor& x) {
  const Tensor is_real = BlksprsTensor::ones(x.layout(), {DType::boolean, x.device()}).values();
  CHECK(sum((x.values() != 0) & ~is_real).item<int64_t>() == 0);
}

/// Calls the op with its inputs and its incoming gradient laid out as `memory` says.
AnyTensor call(const OpCase& row, Inputs inputs, Memory memory) {
  for (AnyTensor& x : inputs) {
    x = relaid(x, memory);
    if (!x.is_sparse()) continue;
    x = attach_gradient(x.sparse(), {x.sparse()}, [](const BlksprsTensor& grad) {
      check_zero_padding(grad);
      return std::vector{grad};
    });
  }
  const AnyTensor result = row.f({inputs});
  if (result.is_sparse()) check_zero_padding(result.sparse());
  return attach_gradient(Inputs{result}, Inputs{result}, [memory](const Inputs& grads) {
    return Inputs{relaid(grads[0], memory)};
  })[0];
}

void check_known_values(const OpCase& row, Device device) {
  REQUIRE((!row.known.empty() || row.definition));
  for (const auto& [inputs, expected] : row.known) {
    check_close(dense_form(row.f({placed(inputs, DType::f64, device)})), expected, 1e-6);
    check_close(dense_form(row.f({placed(inputs, DType::f32, device)})), expected, 2e-6);
  }
  if (!row.definition) return;
  for (const auto& input_set : row.input_sets) {
    const Inputs inputs = drawn(input_set);
    check_close(dense_form(row.f({placed(inputs, DType::f64, device)})),
                dense_form(row.definition({inputs})), 1e-10);
  }
}

void check_gradient(const OpCase& row, Device device) {
  const auto f = [&](const Inputs& inputs) { return row.f({inputs}); };
  check_ok(detail::gradcheck(f, placed(drawn(row.input_sets.at(0)), DType::f64, device)));
}

/// The first of the row's sets of inputs that is worth running.
size_t first_set(const OpCase& row, Device device) {
  return device.is_cuda() && row.has_own_kernels ? row.input_sets.size() - 1 : 0;
}

/// On CUDA, a row with its own kernels would spend minutes on compiling them for every type. So its
/// gradients are checked in f64 or else in f32, and on half of its choices in one half type.
bool takes_f64(const OpCase& row) { return !row.has_own_kernels || row.name.size() % 3 == 1; }
bool takes_f32(const OpCase& row) { return !row.has_own_kernels || !takes_f64(row); }

std::vector<KernelChoice> kernels_for(const OpCase& row, DType dtype, Device device) {
  if (device.is_cpu() || (dtype == DType::f32 && takes_f32(row))) return {{}};
  if (!row.has_own_kernels)
    return element_size(dtype) == 2 ? row.kernels : std::vector<KernelChoice>(1);
  const size_t turn = row.name.size();
  std::vector<KernelChoice> share;
  if (dtype != (turn % 3 == 0 ? DType::f16 : DType::bf16)) return share;
  for (size_t n = turn % 2 % row.kernels.size(); n < row.kernels.size(); n += 2)
    share.push_back(row.kernels[n]);
  return share;
}

void check_types(const OpCase& row, Device device) {
  std::vector<DType> types(kFloatTypes.begin(), kFloatTypes.end());
#ifdef BLKSPRS_FEWER_TYPES
  // For the sanitizers: the reference runs in f64, and bf16 is converted and computed in f32.
  types = {DType::bf16};
#endif
  types.insert(types.end(), row.other_types.begin(), row.other_types.end());
  for (size_t set = first_set(row, device); set < row.input_sets.size(); ++set) {
    const Inputs inputs = drawn(row.input_sets[set]);
    for (const DType dtype : types) {
      const auto check_with = [&](Memory memory) {
        INFO("input set ", set, ", ", dtype, ", memory ", static_cast<int>(memory));
        // The reference always gets contiguous memory.
        const auto f = [&, calls = 0](const Inputs& x) mutable {
          return call(row, x, calls++ == 0 ? memory : Memory::contiguous);
        };
        check_ok(detail::check_against_reference(f, placed(inputs, dtype, device)));
      };
      const std::vector<KernelChoice> kernels = kernels_for(row, dtype, device);
      if (kernels.empty()) continue;
      on_kernels(kernels, [&] { check_with(Memory::contiguous); });
      on_kernels({kernels.front()}, [&] { check_with(Memory::transposed); });
      on_kernels({kernels.back()}, [&] { check_with(Memory::misaligned); });
      if (kernels.size() > 1) on_kernels({kernels.back()}, [&] { check_with(Memory::transposed); });
    }
  }
}

void check_repeatable(const OpCase& row, Device device) {
  const Enabled deterministic(set_deterministic);
  for (const auto& input_set : std::span(row.input_sets).subspan(first_set(row, device))) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      if (device.is_cpu() && dtype == DType::bf16) continue;  // computed as f32 is
      const DType only = row.name.size() % 3 == 0 ? DType::f32 : DType::bf16;
      if (device.is_cuda() && row.has_own_kernels && dtype != only) continue;
      const Inputs inputs = placed(drawn(input_set), dtype, device);
      const Tensor first = all_outputs(row, inputs);
      for (int run = 0; run < (device.is_cpu() ? 1 : 4); ++run)
        check_close(all_outputs(row, inputs), first);
    }
  }
}

/// Each kernel of the row about once, which is as much as racecheck has time for.
void check_briefly(const OpCase& row, Device device) {
  const auto f = [&](const Inputs& inputs) { return row.f({inputs}); };
  for (const auto& input_set : row.input_sets) {
    const Inputs inputs = drawn(input_set);
    const auto check_in = [&](DType dtype) {
      check_ok(detail::check_against_reference(f, placed(inputs, dtype, device)));
    };
    on_kernels(row.kernels, [&] { check_in(DType::bf16); });
    const Enabled deterministic(set_deterministic);
    check_in(DType::f32);
  }
}

std::map<std::string, std::function<void()>>& bodies() {
  static std::map<std::string, std::function<void()>> by_name;
  return by_name;
}

/// doctest takes only plain functions, so every test finds its body by its name.
void run_current_test() { bodies().at(doctest::getContextOptions()->currentTest->m_name)(); }

void register_test(const OpCase& row, const char* kind, void (*check)(const OpCase&, Device),
                   const std::vector<Device>& devices = {Device::cpu(), Device::cuda()}) {
  for (const Device device : devices) {
    const std::string name = (device.is_cpu() ? "cpu: " : "cuda: ") + row.name + ": " + kind;
    const auto entry = bodies().emplace(name, [=] { check(row, device); }).first;
    // Tests are told apart by their line, so each gets a number of its own.
    doctest::detail::regTest(doctest::detail::TestCase(run_current_test, __FILE__, bodies().size(),
                                                       doctest::detail::TestSuite() * "op table") *
                             entry->first.c_str() *
                             doctest::skip(device.is_cuda() && !cuda_available()));
  }
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const OpCase& row : all_rows()) {
    register_test(row, "known values", check_known_values);
    if (row.differentiable) register_test(row, "gradcheck", check_gradient, {Device::cpu()});
    if (row.differentiable && takes_f64(row))
      register_test(row, "gradcheck", check_gradient, {Device::cuda()});
    register_test(row, "every type against the reference", check_types);
    register_test(row, "repeats bit for bit in deterministic mode", check_repeatable);
    // Attention has shorter ones, in cuda/brief_test.cpp.
    if (row.name.find("attention") == std::string::npos)
      register_test(row, "in brief", check_briefly, {Device::cuda()});
  }
  return true;
}();

}  // namespace
}  // namespace blksprs::testing
