// The run-time compiler and its cache. Only the last tests need a GPU.
#include <cstdlib>
#include <map>
#include <set>
#include <thread>

#include "core/runtime/philox.cuh"
#include "cuda/attention/paths.hpp"
#include "cuda/attention/plan/planner.hpp"
#include "cuda/attention/selected/passes.hpp"
#include "cuda/runtime/compiler/binary.hpp"
#include "cuda/runtime/compiler/sources.hpp"
#include "cuda/tile/values.cuh"
#include "ops/attention/problem.hpp"
#include "support/cuda_stream.hpp"
#include "support/files.hpp"

using namespace blksprs;
using namespace blksprs::cuda;
using namespace blksprs::testing;

namespace {

std::string_view setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// Moves the cache, for a scope.
class CacheAt {
 public:
  explicit CacheAt(const KernelCache& cache) { set_kernel_cache(cache); }
  ~CacheAt() { set_kernel_cache(before_); }
  CacheAt(const CacheAt&) = delete;
  CacheAt& operator=(const CacheAt&) = delete;

 private:
  KernelCache before_ = kernel_cache();
};

/// How many kernels a call compiles, and how many it finds in the cache.
std::pair<int, int> counts_of(const std::function<void()>& call) {
  const KernelCounts before = kernel_counts();
  call();
  return {kernel_counts().compiled - before.compiled, kernel_counts().cached - before.cached};
}

bool is_small_kernel(std::string_view name) { return name.starts_with("copy_rectangles<u1"); }

Variant named(std::string_view name, int capability) {
  const Variants all = catalogue(capability);
  const auto found = std::ranges::find(all, name, &Variant::name);
  REQUIRE(found != all.end());
  return *found;
}

/// Those of a score with a learned part in every place, and of a mask function.
Variants generated_variants(int capability) {
  const Tensor x = Tensor::ones({2, 8, 64}, {DType::bf16, Device::cpu(), true});
  const Tensor table = x.flatten();
  const auto score = [&](const AttentionPair& p) {
    Expr total = tanh(p.score);
    for (const Expr& index :
         {p.head, p.query, p.key, p.query - p.key, p.query + p.key, minimum(p.query + p.key, 9)})
      total += lookup(table, index);
    return total;
  };
  const AttentionProblem problem = prepare_attention("test", x, x, x, Pattern::causal(8),
                                                     {.bias = x.slice(2, 0, 8), .score = score})
                                       .problem;
  const Pattern mask = Pattern::from_function({8, 8}, [&](const AttentionPair& p) {
    return lookup(table, floor_divide(p.query, p.key + 1)) < 0.5 * p.key;
  });
  const MaskFunction* function = std::get<FunctionTerm>(node_of(mask).term).function.get();
  const AttentionKind kind = AttentionKind::of(problem, ScoreType::of(problem, true));
  return joined({kernels_for(problem, capability),
                 selected::kernels_for(kind, Direction::forward, capability),
                 selected::kernels_for(kind, Direction::backward, capability),
                 mask_kernels(FunctionsType::of(std::array{function}))});
}

/// One variant of each kernel, and another one for each architecture.
Variants sample_of(const Variants& all, size_t turn) {
  std::map<const KernelSource*, Variants> by_kernel;
  for (const Variant& variant : all) by_kernel[variant.kernel].push_back(variant);
  Variants sample;
  for (const auto& [kernel, variants] : by_kernel)
    sample.push_back(variants[turn * 7 % variants.size()]);
  return sample;
}

/// A kernel is loaded once for each process, so a test of its first use runs in a new one.
void in_fresh_process(const std::string& cache, const std::function<void()>& test) {
  if (setting("BLKSPRS_FRESH_PROCESS") == "1") return test();
  std::string name = doctest::getContextOptions()->currentTest->m_name;
  std::ranges::replace(name, '\'', '?');
  const TemporaryFolder folder;
  const std::string command = "BLKSPRS_FRESH_PROCESS=1 BLKSPRS_KERNEL_CACHE='" + cache + "' '" +
                              std::filesystem::read_symlink("/proc/self/exe").string() + "' -tc='" +
                              name + "' >'" + folder / "log" + "'";
  CHECK(std::system(command.c_str()) == 0);
  const std::string log = contents_of(folder / "log");
  CHECK_MESSAGE(log.find("\n1 passed, 0 failed") != std::string::npos, log);
}

}  // namespace

TEST_CASE("every kernel in the library's sources is in the catalogue, or serves an expression") {
  std::set<std::string_view> listed;
  for (const Variant& variant : joined({catalogue(kHopper), generated_variants(kHopper)}))
    listed.insert(variant.kernel->name);
  size_t defined = 0;
  for (const EmbeddedFile& file : embedded_files()) {
    const std::string_view text = file.text;
    for (size_t at = 0; (at = text.find("\n__global__", at)) != std::string_view::npos; ++at)
      ++defined;
  }
  CHECK(listed.size() + 1 == defined);  // fusion_test.cpp compiles fused_rows
}

// Each source asserts that its shared memory and blocks fit, and ptxas warns of bad launch bounds.
TEST_CASE("kernels compile for each architecture without a warning" *
          doctest::skip(setting("BLKSPRS_COMPILE_KERNELS").empty())) {
  const std::vector<int> known = known_capabilities();
  size_t turn = 0;
  for (const int capability : {80, 86, 89, 90, 100, 120}) {
    if (std::ranges::count(known, capability) == 0) {
      MESSAGE("this NVRTC does not know sm_", capability);
      continue;
    }
    const Variants all = catalogue(capability);
    const bool takes_all = setting("BLKSPRS_COMPILE_KERNELS") == "all";
    const Variants generated = generated_variants(capability);
    const Variants variants = takes_all
                                  ? joined({all, generated})
                                  : joined({sample_of(all, turn), sample_of(generated, turn)});
    ++turn;
    std::vector<std::string> logs(variants.size());
    side_by_side(variants.size(), thread_count(), [&](size_t n) {
      logs[n] = compile(program_for(variants[n]), Target(capability)).log;
    });
    for (size_t n = 0; n < logs.size(); ++n)
      CHECK_MESSAGE(logs[n].empty(), variants[n].name(), " for sm_", capability, ": ", logs[n]);
  }
}

// They take other branches than any variant of the sample.
TEST_CASE("every kernel compiles for a score without a softmax" *
          doctest::skip(setting("BLKSPRS_COMPILE_KERNELS").empty())) {
  const TemporaryFolder folder;
  const CacheAt moved({folder.path()});
  const Tensor x = Tensor::ones({8, 64}, DType::bf16);
  const auto weight = [](const AttentionPair& p) { return sigmoid(p.score); };
  precompile_attention("sm_90a", x, x, x, {.score = weight, .softmax = false});
  CHECK(folder.file_count() > 0);
}

TEST_CASE(
    "a GPU with little shared memory gets smaller tiles, since the large ones do not compile") {
  const Variant large = named("attention_forward_mma<bf16, 256, 64, PlainScore>", 80);
  CHECK(std::ranges::count(catalogue(86), large) == 0);
  CHECK_ERROR("the kernel does not fit this GPU", compile(program_for(large), Target(86)));
}

TEST_CASE("a kernel that fails to compile is an Error with the log") {
  const Program broken{"broken", "__global__ void broken() { undeclared(); }", {}};
  CHECK_ERROR("cannot compile broken for sm_80", compile(broken, Target(80)));
  CHECK_ERROR("\"undeclared\" is undefined", compile(broken, Target(80)));
}

TEST_CASE("a launcher that passes other types than its kernel takes does not compile") {
  constexpr Kernel<Floats, int64_t, int, RandomStream> kWrong("cuda/dense/random.cuh",
                                                              "random_draw");
  CHECK_ERROR("the launcher passes other types",
              compile(program_for(kWrong(DType::f32)), Target(80)));
}

TEST_CASE("a kernel whose wgmma ptxas serialises is an Error") {
  const Program hasty{"hasty",
                      R"(
    #include "cuda/tile/wgmma.cuh"
    using namespace blksprs::cuda;
    __global__ void hasty(float* out, int steps) {
      const tile::SharedTile<f16, 64, 64> a(tile::shared_memory());
      tile::Accumulator<16, 64> sums;
      for (int step = 0; step < steps; ++step) {
        tile::start_adding<64>(sums, a.view(), a.view());
        printf("%d", step);  // a call, while the product runs
      }
      tile::await_products(sums);
      sums.for_each([&](float sum, int r, int c) { out[16 * r + c] = sum; });
    })",
                      {}};
  CHECK_ERROR("instructions are serialized", compile(hasty, Target(kHopper)));
}

TEST_CASE("a GPU that is newer than NVRTC gets PTX") {
  const Target future(990);
  CHECK(future.architecture == "compute_" + std::to_string(known_capabilities().back()));
  const CacheAt off({});
  const Binary binary =
      binary_for(named("transpose_squares<64>", 990), future, IfUnwritable::go_on);
  CHECK(binary.image.find(".entry " + binary.symbol) != std::string::npos);
  CHECK(binary.footprint.threads == 128);
  CHECK(binary.footprint.shared_bytes == 2 * 64 * 64 * 2);
}

TEST_CASE("the kernel cache is filled ahead for each architecture, and damage is repaired") {
  const TemporaryFolder folder;
  const CacheAt moved({folder.path()});
  const auto fill = [](const char* architecture) {
    return counts_of([&] { precompile_kernels(architecture, is_small_kernel); });
  };
  CHECK(fill("sm_90a") == std::pair(2, 0));
  CHECK(fill("sm_90") == std::pair(0, 2));
  std::filesystem::resize_file(*std::filesystem::directory_iterator(folder.path()), 999);
  CHECK(fill("sm_90a") == std::pair(1, 1));
  CHECK(fill("sm_80") == std::pair(2, 0));
  CHECK(fill("sm_90a") == std::pair(0, 2));
  CHECK(folder.file_count() == 4);
}

TEST_CASE("a score's kernels are compiled ahead, once for any numbers and lengths") {
  const TemporaryFolder folder;
  const CacheAt moved({folder.path()});
  const auto fill = [](int64_t length, double factor) {
    const Tensor x = Tensor::ones({length, 64}, DType::bf16);
    return counts_of([&] {
      precompile_attention("sm_80", x, x, x,
                           {.score = [&](const auto& p) { return p.score + p.key * factor; }},
                           [](std::string_view name) { return name.starts_with("attention_tab"); });
    });
  };
  CHECK(fill(4, 0.5) == std::pair(1, 0));
  CHECK(fill(9, 1) == std::pair(0, 1));
}

TEST_CASE("filling the kernel cache fails where it would achieve nothing, but a run goes on") {
  const TemporaryFolder folder;
  const auto check = [](const KernelCache& cache, const char* reason) {
    const CacheAt moved(cache);
    CHECK_ERROR(reason, precompile_kernels("sm_80", is_small_kernel));
    CHECK(binary_for(named("copy_rectangles<u8>", 80), Target(80), IfUnwritable::go_on)
              .image.starts_with("\177ELF"));
  };
  check({}, "turned off");
  check({folder.write("file", "") + "/kernels"}, "cannot write");
  check({folder / "tiny", 1000}, "more than the cache's 1000 bytes");
  for (const char* name : {"sm_75", "sm_91", "90", ""})
    CHECK_ERROR("expected an architecture", precompile_kernels(name));
}

GPU_TEST("a kernel's first use may be inside the caller's capture") {
  in_fresh_process("off", [] {
    const Stream stream;
    const StreamGuard guard(stream);
    const Tensor qkv = Tensor::randn({3, 2, 300, 64}, {DType::bf16, Device::cuda()});
    const Tensor out = Tensor::zeros({2, 300, 64}, qkv.options());
    const Pattern pattern = Pattern::causal(300);
    const TileGuard tile(64);
    const auto call = [&](const Tensor& x, const Tensor& y) {
      attention_into(y, x[0], x[1], x[2], pattern);
    };
    call(qkv.to(DType::f16), out.to(DType::f16));  // plans, with another kernel
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    CHECK(counts_of([&] { call(qkv, out); }) == std::pair(1, 0));
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&replay, graph) == cudaSuccess);
    REQUIRE(cudaGraphLaunch(replay, stream) == cudaSuccess);
    CHECK(same(out, attention(qkv[0], qkv[1], qkv[2], pattern)));
    cudaGraphExecDestroy(replay);
    cudaGraphDestroy(graph);
  });
}

GPU_TEST("a kernel's first use may be inside a captured step") {
  in_fresh_process("off", [] {
    int calls = 0;
    CapturedStep step(
        [&](const std::vector<Tensor>& x) { return ++calls == 1 ? x[0] + 0 : softmax(x[0]); });
    const Tensor x = Tensor::ones({4}, Device::cuda());
    step({x});
    CHECK(counts_of([&] { step({x}); }) == std::pair(1, 0));
    CHECK(numbers_of(step({x})) == Numbers(4, 0.25));
  });
}

GPU_TEST("threads share one compilation and neither new small shapes nor copies need another") {
  const TemporaryFolder folder;
  in_fresh_process(folder.path(), [] {
    const Tensor x = Tensor::ones({8, 40}, Device::cuda());
    CHECK(numbers_of(x.to(DType::bf16).transpose(0, 1).contiguous()) == Numbers(320, 1));
    std::array<Numbers, 4> sums;
    std::vector<std::thread> threads;
    threads.reserve(sums.size());
    for (Numbers& own : sums) threads.emplace_back([&] { own = numbers_of(sum(x, 1)); });
    for (std::thread& thread : threads) thread.join();
    for (const Numbers& own : sums) CHECK(own == Numbers(8, 40));
    CHECK(numbers_of(sum(Tensor::ones({31, 501}, Device::cuda()), 1)) == Numbers(31, 501));
    CHECK(kernel_counts().compiled == 1);
  });
  if (setting("BLKSPRS_FRESH_PROCESS").empty()) CHECK(folder.file_count() == 1);
}
