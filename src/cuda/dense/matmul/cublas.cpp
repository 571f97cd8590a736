// c[n] = a[n] b[n] + bias + addend, by cuBLASLt. That library is column-major, so it is asked for
// cᵀ = bᵀ aᵀ.
//
// Tiling: cuBLAS proposes kernels, once for each kind of call. For a large product they are timed,
// since the first is often a tenth slower than the best. Transposed and broadcast operands are read
// in place.
#include <cublasLt.h>

#include <climits>
#include <optional>

#include "core/runtime/cache.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
#include "cuda/dense/matmul/paths.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/tuning.hpp"

namespace blksprs::cuda {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("matmul", "cuBLAS error: {}", cublasLtGetStatusString(status));
}

/// Threads share it. It is never destroyed: that waits for the device, which would break a capture.
struct Handle {
  Handle() { check(cublasLtCreate(&value)); }
  cublasLtHandle_t value = nullptr;
};

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::f64) return CUDA_R_64F;
  if (dtype == DType::f32) return CUDA_R_32F;
  return dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasComputeType_t arithmetic_for(DType dtype) {
  if (dtype == DType::f64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::f32 && tf32_enabled() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/// How a stack of matrices lies in memory: in lines of adjacent elements.
struct Lines {
  auto operator<=>(const Lines&) const = default;

  DType dtype;
  /// Whether the lines are its columns.
  bool is_transposed;
  int64_t length;
  int64_t count;
  int64_t stride;
  int64_t batch_stride;
  /// Of every matrix, in bytes.
  uint32_t alignment;
};

int batch_of(const Tensor& x) { return x.dim() == 2 ? 1 : static_cast<int>(x.size(0)); }

std::optional<Lines> lines_of(const Tensor& x, bool is_transposed) {
  const int along = x.dim() - (is_transposed ? 2 : 1);
  const int across = x.dim() - (is_transposed ? 1 : 2);
  const int64_t length = x.size(along);
  const int64_t count = x.size(across);
  const int64_t stride = count == 1 ? length : x.strides()[across];
  if ((length > 1 && x.strides()[along] != 1) || stride < length || stride > INT_MAX) return {};
  const int64_t batch_stride = batch_of(x) == 1 ? 0 : x.strides()[0];
  const uintptr_t starts =
      reinterpret_cast<uintptr_t>(x.data<void>()) | 256 | batch_stride * element_size(x.dtype());
  return Lines{x.dtype(),
               is_transposed,
               length,
               count,
               stride,
               batch_stride,
               1U << std::countr_zero(starts)};
}

/// x, or a copy if cuBLAS could not read that.
std::pair<Tensor, Lines> in_lines(const Tensor& x) {
  for (const bool is_transposed : {false, true}) {
    if (const auto lines = lines_of(x, is_transposed)) return {x, *lines};
  }
  return in_lines(copy_of(x, x.dtype()));
}

/// A contiguous tensor of `dtype` that starts where any kernel can read it.
Tensor aligned_as(const Tensor& x, DType dtype) {
  if (!x.defined()) return x;
  const bool is_aligned = reinterpret_cast<uintptr_t>(x.data<void>()) % 256 == 0;
  return is_aligned ? contiguous_as(x, dtype) : copy_of(x, dtype);
}

/// All that decides the kernel.
struct Kind {
  auto operator<=>(const Kind&) const = default;

  int device;
  int batch;
  Lines a;
  Lines b;
  Lines c;
  cublasComputeType_t arithmetic;
  bool has_bias;
};

/// An estimate, for a half type.
double microseconds_for(const Kind& kind) {
  constexpr double kProductsPerMicrosecond = 3.5e8;
  const int64_t depth = kind.a.is_transposed ? kind.a.count : kind.a.length;
  return static_cast<double>(kind.c.length * kind.c.count * kind.batch) * depth /
         kProductsPerMicrosecond;
}

/// Of the kinds of about one size, only the first is timed. Otherwise a length that changes with
/// each step would be timed in each step. Returns a number that stands for the kind, or 0 for a
/// kind that is not timed.
int64_t claim_to_timing(const Context& context, const Kind& kind) {
  // Below, loading the kernels would not pay. Above, the trials would take long.
  const double microseconds = microseconds_for(kind);
  if (!is_half(kind.a.dtype) || microseconds < 40 || microseconds > 2000) return 0;
  std::vector<int64_t> exact{kind.batch, kind.has_bias};
  std::vector<int64_t> rough{kind.has_bias, std::bit_width(static_cast<unsigned>(kind.batch))};
  for (const Lines& x : {kind.a, kind.b, kind.c}) {
    const int64_t form = 2 * static_cast<int64_t>(x.dtype) + (x.is_transposed ? 1 : 0);
    exact.insert(exact.end(), {form, x.length, x.count, x.stride, x.batch_stride, x.alignment});
    rough.insert(rough.end(), {form, roughly(static_cast<double>(x.length)),
                               roughly(static_cast<double>(x.count))});
  }
  struct Claims : Cache<int64_t> {};
  const int64_t own = id_of_list(exact);
  return per_device<Claims>(context).get({id_of_list(rough)}, [&] { return own; }) == own ? own : 0;
}

/// cuBLAS's description of a kind of call, and its kernels for it.
class Plan {
 public:
  Plan(const Context& context, const Kind& kind)
      : a_(layout_of(kind.a, kind.batch)),
        b_(layout_of(kind.b, kind.batch)),
        c_(layout_of(kind.c, kind.batch)),
        claim_(claim_to_timing(context, kind)),
        microseconds_(microseconds_for(kind)) {
    check(cublasLtMatmulDescInit(&call_, kind.arithmetic, data_type(compute_type(kind.a.dtype))));
    set(CUBLASLT_MATMUL_DESC_TRANSA, kind.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, kind.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (kind.has_bias) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    find_kernels(context, kind);
  }

  bool has_kernel() const { return !kernels_.empty(); }

  /// The tensors lie as the kind says. The last two may be undefined.
  void run(const Context& context, const Tensor& a, const Tensor& b, const Tensor& out,
           const Tensor& bias, const Tensor& addend) {
    const bool is_repeatable = !addend.defined() || addend.data<void>() != out.data<void>();
    if (kernels_.size() == 1 || !is_repeatable)
      return run(context, kernels_[0], a, b, out, bias, addend);
    std::vector<Contender> contenders;
    contenders.reserve(kernels_.size());
    for (const Proposal& kernel : kernels_) {
      contenders.push_back({microseconds_, [&] { run(context, kernel, a, b, out, bias, addend); },
                            [] { return Variants(); }});
    }
    run_fastest(context,
                {.kind = {static_cast<int64_t>(Tuned::dense_product), claim_}, .extents = {}},
                contenders);
  }

 private:
  using Proposal = cublasLtMatmulHeuristicResult_t;

  void run(const Context& context, const Proposal& kernel, const Tensor& a, const Tensor& b,
           const Tensor& out, const Tensor& bias, const Tensor& addend) {
    const size_t bytes = kernel.workspaceSize;
    const Tensor workspace = bytes > 0 ? context.allocate({bytes}, DType::boolean) : Tensor();
    if (bias.defined()) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, context.use(bias));
    with_float_type(a.dtype(), [&]<class T>(T) {
      const T alpha = 1;
      const T beta = addend.defined() ? 1 : 0;
      check(cublasLtMatmul(per_device<Handle>(context).value, &call_, &alpha, context.use(b), &b_,
                           context.use(a), &a_, &beta, context.use(addend.defined() ? addend : out),
                           &c_, context.use(out), &c_, &kernel.algo,
                           context.use_if_defined(workspace), bytes, context.stream()));
    });
    note_kernel("cublas");
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check(cublasLtMatmulDescSetAttribute(&call_, attribute, static_cast<void*>(&value), sizeof(T)));
  }

  static cublasLtMatrixLayoutOpaque_t layout_of(const Lines& lines, int batch) {
    cublasLtMatrixLayoutOpaque_t layout;
    check(cublasLtMatrixLayoutInit(&layout, data_type(lines.dtype), lines.length, lines.count,
                                   lines.stride));
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof(value)));
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, lines.batch_stride);
    return layout;
  }

  void find_kernels(const Context& context, const Kind& kind) {
    cublasLtMatmulPreferenceOpaque_t wishes;
    check(cublasLtMatmulPreferenceInit(&wishes));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&wishes, attribute, &value, sizeof(value)));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{32} << 20);  // as NVIDIA advises
    if (is_half(kind.c.dtype))                                           // partial sums stay in f32
      wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, kind.b.alignment);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, kind.a.alignment);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, kind.c.alignment);
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, kind.c.alignment);
    kernels_.resize(claim_ != 0 ? 8 : 1);
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        per_device<Handle>(context).value, &call_, &b_, &a_, &c_, &c_, &wishes,
        static_cast<int>(kernels_.size()), kernels_.data(), &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    kernels_.resize(found);
  }

  cublasLtMatmulDescOpaque_t call_{};
  cublasLtMatrixLayoutOpaque_t a_;
  cublasLtMatrixLayoutOpaque_t b_;
  cublasLtMatrixLayoutOpaque_t c_;
  int64_t claim_;
  double microseconds_;
  /// cuBLAS's favourite first.
  std::vector<Proposal> kernels_;
};

Plan& plan_for(const Context& context, const Kind& kind) {
  constexpr size_t kMostPlans = 1024;
  thread_local std::map<Kind, Plan> plans;
  if (plans.size() > kMostPlans) plans.clear();
  return plans.try_emplace(kind, context, kind).first->second;
}

}  // namespace

bool multiply_by_cublas(const Context& context, const Tensor& left, const Tensor& right,
                        const Epilogue& epilogue, const Tensor& out) {
  const auto a = in_lines(left);
  const auto b = in_lines(right);
  const Tensor bias = aligned_as(epilogue.bias, out.dtype());
  const Tensor addend = aligned_as(epilogue.addend, out.dtype());
  Plan& plan =
      plan_for(context, {context.device().index(), batch_of(out), a.second, b.second,
                         in_lines(out).second, arithmetic_for(left.dtype()), bias.defined()});
  if (plan.has_kernel()) plan.run(context, a.first, b.first, out, bias, addend);
  return plan.has_kernel();
}

}  // namespace blksprs::cuda
