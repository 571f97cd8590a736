#include <map>
#include <sstream>
#include <thread>

#include "support/support.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

using Counts = std::map<std::string, int64_t>;

Counts calls_of(const Profiler& profiler) {
  Counts calls;
  for (const OpProfile& op : profiler.ops()) calls[op.name] = op.calls;
  return calls;
}

}  // namespace

DEVICE_TEST("the profiler counts each op's calls, bytes and time, forward and backward") {
  const Tensor x = Tensor::randn({30, 10}, {.device = device, .requires_grad = true});
  const Tensor weight = Tensor::randn({20, 10}, {.device = device, .requires_grad = true});
  const Tensor dy = Tensor::randn({30, 20}, device);
  const Profiler profiler(device);
  gelu(gelu(linear(x, weight))).backward(dy);
  CHECK(calls_of(profiler) ==
        Counts{{"linear", 1}, {"gelu", 2}, {"gelu backward", 2}, {"linear backward", 1}});

  double longer = INFINITY;
  for (const OpProfile& op : profiler.ops()) {
    if (op.name == "linear") CHECK(op.bytes == 4 * (300 + 200 + 600));
    if (op.name == "gelu") CHECK(op.bytes == 4 * 2 * (600 + 600));
    if (op.name == "gelu backward") CHECK(op.bytes == 4 * 2 * (600 + 600 + 600));
    CHECK(op.host_ms > 0);
    CHECK(op.device_ms > 0);
    CHECK(op.device_ms <= longer);
    longer = op.device_ms;
  }
}

DEVICE_TEST("the profiler keeps counting over a long run") {
  const Tensor x = Tensor::ones({4}, device);
  const Profiler profiler(device);
  for (int call = 0; call < 5000; ++call) exp(x);
  CHECK(calls_of(profiler) == Counts{{"exp", 5000}});
}

TEST_CASE("a profiler sees its own thread and scope, through errors and checkpoints") {
  const Tensor x = values({1}).set_requires_grad();
  const Profiler profiler(Device::cpu());
  std::thread([&] { sin(x); }).join();
  {
    const Profiler inner(Device::cpu());
    cos(x);
    CHECK(calls_of(inner) == Counts{{"cos", 1}});
  }
  CHECK_ERROR("undefined", log(Tensor()));
  const Tensor y = checkpoint([x] { return exp(x); });
  attach_gradient(y, {y}, [](const Tensor& dy) { return std::vector{-dy}; }).backward(x);
  CHECK(calls_of(profiler) ==
        Counts{{"log", 1}, {"exp", 2}, {"exp backward", 1}, {"other backward", 1}});
}

TEST_CASE("a profiler prints its table when its scope ends") {
  const Tensor x = Tensor::ones({1000, 1}).expand({1000, 1000});
  std::ostringstream out;
  {
    const Profiler profiler(out, Device::cpu());
    tanh(x);
    CHECK(out.str().empty());
  }
  INFO(out.str());
  for (const char* text : {"device ms", "\ntanh ", "100.0%", " 4.0 ", "\ntotal "})
    CHECK(out.str().find(text) != std::string::npos);
}
