#pragma once

#include <cublas_v2.h>

#include "core/fail.hpp"

namespace blksprs::cuda {

/// Throws an Error unless a cuBLAS call succeeded.
inline void check(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(what, "cuBLAS error: {}", cublasGetStatusString(status));
}

}  // namespace blksprs::cuda
