#include "large/repeated.hpp"

using namespace blksprs;
using namespace blksprs::testing;

using In = const Size::Inputs&;

namespace {

/// The CPU has one kernel.
void on_each(const Size& size, const std::vector<KernelChoice>& kernels,
             const std::function<void()>& check) {
  on_kernels(size.device.is_cpu() ? std::vector<KernelChoice>(1) : kernels, check);
}

}  // namespace

LARGE_TEST("every plain attention kernel") {
  const auto attend = [](In in) { return attention(in[0], in[1], in[2], Pattern::causal(256)); };
  on_each(size, kAttentionKernels, [&] {
    size.check("causal", attend, {entries({256, 128}), entries({256, 128}), entries({256, 128})});
  });
  const auto attend_to_itself = [](In in) {
    return attention(in[0], in[1], in[0], Pattern::window(256, 4), {.scale = 0.01});
  };
  const auto in_f32 = [&](In in) { return attend_to_itself({in[0], in[0]}); };
  size.check("f32", in_f32, {entries({256, 128}).to(DType::f32)});
  const auto with_heads_inside = [&](In in) {
    const Tensor x = in[0].transpose(0, 1).contiguous().transpose(0, 1);
    return attend_to_itself({x, x});
  };
  on_each(size, {{128}, {64, true}}, [&] {
    size.check("rows far apart", with_heads_inside, {entries({256, 128})});
  });
}

LARGE_TEST("attention with a bias, grouped heads and a pattern from the device") {
  const auto attend = [](In in) {
    const Pattern pattern = Pattern::segments(in[3]);
    return attention(in[0], in[1], in[1], pattern, {.bias = in[2]});
  };
  on_each(size, {{128}, {64, true}}, [&] {
    size.check("options", attend,
               {entries({2, 128, 16}), entries({1, 128, 16}), entries({2, 128, 128}),
                index_entries({128}, 3)});
  });
}

LARGE_TEST("decoding") {
  const auto attend = [](In in) { return attention(in[0], in[1], in[2], Pattern::full(2, 256)); };
  size.check("decoding", attend, {entries({2, 128}), entries({256, 128}), entries({256, 128})});
}
