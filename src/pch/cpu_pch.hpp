// Precompiled: the headers that the CPU's kernels share.
#include <Eigen/Core>

#include "pch/library_pch.hpp"
