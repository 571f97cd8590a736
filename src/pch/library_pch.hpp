// Precompiled: the headers that most of the library's files reach.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include "blksprs/expr.hpp"
#include "blksprs/layout.hpp"
#include "blksprs/pattern.hpp"
#include "blksprs/runtime.hpp"
#include "blksprs/tensor.hpp"
#include "core/expr/formula.hpp"
#include "core/kernels/backend.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/op_scope.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/type_rules.hpp"
