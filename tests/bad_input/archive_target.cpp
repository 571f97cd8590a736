#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <iterator>

#include "blksprs/blksprs.hpp"
#include "fuzz_targets.hpp"
#include "safetensors_bytes.hpp"

namespace fuzzing {
namespace {

using namespace blksprs;
using namespace blksprs::testing;

/// The path of a file in memory that holds these bytes until the next call.
std::string in_memory(const std::string& bytes) {
  static const int descriptor = memfd_create("archive", MFD_CLOEXEC);
  require(ftruncate(descriptor, 0) == 0 &&
              pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "the input can be written");
  return "/proc/self/fd/" + std::to_string(descriptor);
}

/// A sound file may declare a vast matrix that has few blocks, or a vast batch of empty ones.
bool is_small(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= std::max<int64_t>(extent, 1);
  return count <= 4096;
}

int64_t nonzeros_in(const Tensor& x) {
  return std::ranges::count_if(x.to_vector<double>(), [](double value) { return value != 0; });
}

void use(const BlksprsTensor& x) {
  const Layout& layout = x.layout();
  require(Layout::from_blocks(x.shape(), layout.block_size(), layout.blocks()) == layout,
          "blocks are distinct and lie in the grid");
  const int64_t nonzeros = nonzeros_in(x.values());
  if (!is_small(x.shape())) return;
  require(nonzeros_in(to_dense(x)) == nonzeros, "padding is zero");
  require(nonzeros_in(to_dense(transpose(x))) == nonzeros, "a transpose has the same entries");
}

/// Through `save`, in the form whose header has no length.
std::string seed_of(const Archive& archive) {
  const auto path =
      std::filesystem::temp_directory_path() / ("blksprs-seed-" + std::to_string(getpid()));
  save(path, archive);
  std::ifstream file(path, std::ios::binary);
  uint64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), sizeof(length));
  std::string seed(std::istreambuf_iterator<char>(file), {});
  remove(path);
  return seed.insert(length, "\n");
}

}  // namespace

bool load_and_use(std::string_view input) {
  std::string bytes(input);
  if (input.starts_with('{')) {
    const std::string header = take_until('\n', input);
    bytes = file_of(header, std::string(input));
  }
  Archive archive;
  try {
    archive = load(in_memory(bytes));
  } catch (const Error&) {
    return false;
  }
  for (const auto& [name, x] : archive.tensors)
    require(nonzeros_in(x) <= std::ssize(bytes), "each element comes from the file");
  for (const auto& [name, x] : archive.sparse) use(x);
  return true;
}

std::vector<std::string> archive_seeds() {
  const auto sparse = [](const Layout& layout, DType dtype) {
    return seed_of({.sparse = {{"s", BlksprsTensor::ones(layout, dtype)}}});
  };
  return {seed_of({.tensors = {{"a", Tensor::ones({2, 3})},
                               {"b", Tensor::ones({}, DType::boolean)},
                               {"c", Tensor::ones({0, 2}, DType::i64)}},
                   .metadata = {{"größe", "7"}}}),
          sparse(Layout::full({2, 2}, 1), DType::boolean),
          sparse(Layout::from_blocks({2, 3, 5}, 2, {{0, 0, 2}, {1, 1, 0}, {1, 1, 2}}), DType::f16),
          sparse(Layout::from_blocks({0, 8}, 4, {}), DType::f32),
          sparse(Layout::from_blocks({1, 4'000'000'001}, 2, {{0, 2'000'000'000}}), DType::boolean),
          sparse(Layout::from_blocks({0, int64_t{1} << 50, 3}, 2, {}), DType::f64),
          sparse(Layout::from_blocks({int64_t{1} << 50, 0, 0}, 2, {}), DType::i32),
          file_of('{' + entry("x", "U16", "2", "0,4") + '}', "1234")};
}

}  // namespace fuzzing
