// How an Archive lies in a safetensors file: its version, and its sparse tensors as dense ones.
// docs/files.md is the format's definition.
#include <algorithm>

#include "core/checks.hpp"
#include "core/fail.hpp"
#include "core/layout_impl.hpp"
#include "core/recording.hpp"
#include "core/shapes.hpp"
#include "io/block_rows.hpp"
#include "io/safetensors.hpp"

namespace blksprs {
namespace {

using safetensors::Json;

const std::string kOwnPrefix = "blksprs.";
const std::string kVersionKey = kOwnPrefix + "format";
const std::string kVersion = "1";
/// Then the tensor's name.
const std::string kSparsePrefix = kOwnPrefix + "sparse.";

void add_parts(Archive& file, const std::string& name, const BlksprsTensor& x) {
  const auto& [offsets, columns] = impl_of(x.layout()).host();
  for (const auto& [part, tensor] :
       {std::pair(".row_offsets", Tensor::from_vector(offsets, {offsets.size()}, DType::i64)),
        {".columns", Tensor::from_vector(columns, {columns.size()}, DType::i32)},
        {".values", x.values()}}) {
    if (!file.tensors.emplace(name + part, tensor).second)
      fail("save", R"(the sparse "{}" needs the name "{}{}", which is taken)", name, name, part);
  }
  file.metadata[kSparsePrefix + name] = Json{
      {"shape", std::vector<int64_t>(x.shape())},
      {"block_size",
       x.layout().block_size()}}.dump();
}

/// Takes its parts out of the file's tensors.
BlksprsTensor from_parts(const std::string& op, Archive& file, const std::string& name,
                         const Json& description) {
  const auto take = [&](const char* part) {
    auto entry = file.tensors.extract(name + part);
    if (entry.empty()) fail(op, "expected a tensor \"{}{}\"", name, part);
    return entry.mapped();
  };
  const Tensor offsets = take(".row_offsets");
  const Tensor columns = take(".columns");
  const Tensor values = take(".values");
  const Shape shape = safetensors::counts_in(op, name, description.at("shape"));
  const int64_t side =
      safetensors::counts_in(op, name, Json::array({description.at("block_size")}))[0];
  const auto size = static_cast<int>(std::min<int64_t>(side, INT32_MAX));
  const Shape grid = grid_shape(op, shape, size);
  check_integer(op, "row_offsets", offsets);
  check_integer(op, "columns", columns);
  check_shape(op, "row_offsets", offsets, {leading(grid, 1).numel() + 1});
  check_shape(op, "values", values, {columns.numel(), size, size});

  std::vector<Block> blocks =
      blocks_of_rows(op, offsets.to_vector<int64_t>(), columns.to_vector<int64_t>(), grid.back());
  if (std::adjacent_find(blocks.begin(), blocks.end(), std::greater_equal()) != blocks.end())
    fail(op, "expected each row's columns to rise");
  const int64_t rows = grid[grid.size() - 2];
  for (Block& block : blocks) block = {block.row / rows, block.row % rows, block.col};
  return {Layout::from_blocks(shape, size, blocks), values};
}

}  // namespace

void save(const std::filesystem::path& path, const Archive& archive) {
  constexpr auto kOp = "save";
  refuse_capture(kOp, "replays would not write the file");
  for (const auto& [name, x] : archive.tensors) check_defined(kOp, '"' + name + '"', x);
  for (const auto& [key, value] : archive.metadata) {
    if (key.starts_with(kOwnPrefix))
      fail(kOp, R"(metadata keys that start with "{}" are the format's own, got "{}")", kOwnPrefix,
           key);
  }
  Archive file{.tensors = archive.tensors, .metadata = archive.metadata};
  file.metadata[kVersionKey] = kVersion;
  for (const auto& [name, x] : archive.sparse) {
    check_defined(kOp, '"' + name + '"', x);
    add_parts(file, name, x);
  }
  safetensors::write(kOp, path, file);
}

Archive load(const std::filesystem::path& path, Device device) {
  const std::string op = "load: " + path.string();
  Archive archive = safetensors::read(op, path, device);
  const auto version = archive.metadata.find(kVersionKey);
  if (version != archive.metadata.end() && version->second != kVersion)
    fail(op, "expected format {}, got {}; a later blksprs wrote it", kVersion, version->second);
  for (const auto& [key, value] : archive.metadata) {
    if (!key.starts_with(kSparsePrefix)) continue;
    const std::string name = key.substr(kSparsePrefix.size());
    const std::string where = formatted("{}: the sparse \"{}\"", op, name);
    try {
      archive.sparse[name] =
          from_parts(where, archive, name, safetensors::parse_shallow(where, value));
    } catch (const Json::exception& error) {
      fail(where, "its description is malformed: {}", error.what());
    }
  }
  std::erase_if(archive.metadata,
                [](const auto& entry) { return entry.first.starts_with(kOwnPrefix); });
  return archive;
}

}  // namespace blksprs
