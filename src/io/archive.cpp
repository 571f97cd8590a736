// How an Archive lies in a safetensors file: its version, and its sparse tensors as dense ones.
// docs/files.md is the format's definition.
#include <algorithm>
#include <climits>
#include <optional>

#include "core/layout/layout_impl.hpp"
#include "core/runtime/fail.hpp"
#include "core/runtime/replay_setup.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "io/block_rows.hpp"
#include "io/safetensors.hpp"
#include "ops/dense/elementwise/in_place.hpp"
#include "ops/support.hpp"

namespace blksprs {
namespace {

using safetensors::Json;

const std::string kOwnPrefix = "blksprs.";
const std::string kVersionKey = kOwnPrefix + "format";
const std::string kVersion = "1";
/// Then the tensor's name.
const std::string kSparsePrefix = kOwnPrefix + "sparse.";
// After a sparse tensor's name.
constexpr auto kOffsetsPart = ".row_offsets";
constexpr auto kColumnsPart = ".columns";
constexpr auto kValuesPart = ".values";

void add_parts(Archive& file, const std::string& name, const BlksprsTensor& x) {
  const auto& [offsets, columns] = impl_of(x.layout()).host();
  for (const auto& [part, tensor] :
       {std::pair(kOffsetsPart, Tensor::from_vector(offsets, {offsets.size()}, DType::i64)),
        {kColumnsPart, Tensor::from_vector(columns, {columns.size()}, DType::i32)},
        {kValuesPart, x.values()}}) {
    if (!file.tensors.emplace(name + part, tensor).second)
      fail("save", R"(the sparse "{}" needs the name "{}{}", which is taken)", name, name, part);
  }
  const Json description{{"shape", std::vector<int64_t>(x.shape())},
                         {"block_size", x.layout().block_size()}};
  file.metadata[kSparsePrefix + name] = description.dump();
}

struct Description {
  Shape shape;
  int block_size;
};

Description parse_description(std::string_view op, const std::string& text) {
  std::optional<Shape> shape;
  std::optional<int64_t> block_size;
  safetensors::for_each_member(op, text, [&](const std::string& key, const Json& value) {
    if (key == "shape") shape = safetensors::counts_in(op, key, value);
    if (key == "block_size") block_size = safetensors::count_in(op, key, value);
  });
  if (!shape || !block_size) fail(op, "expected a description with a shape and a block_size");
  if (*block_size > INT_MAX) fail(op, "a block size of {} is too large", *block_size);
  return {*shape, static_cast<int>(*block_size)};
}

/// Takes a sparse tensor's offsets and columns from the file, once all its parts have the shapes
/// that they should. So memory is in proportion to the file, whatever the description says.
Layout take_layout(std::string_view op, safetensors::Reader& file, const std::string& name,
                   const Description& description) {
  const auto shape_of = [&](const char* part) {
    const Shape* found = file.shape_of(name + part);
    if (found == nullptr) fail(op, "expected a tensor \"{:.200}{}\"", name, part);
    return *found;
  };
  const auto require_shape = [&](const char* part, const Shape& wanted) {
    if (shape_of(part) != wanted)
      fail(op, "expected {:.200}{} of shape {}, got {}", name, part, wanted, shape_of(part));
  };
  const auto take_indices = [&](const char* part) {
    const Tensor indices = file.take(name + part, Device::cpu());
    check_integer(op, name + part, indices);
    return indices.to_vector<int64_t>();
  };
  const Shape grid = grid_shape(op, description.shape, description.block_size);
  const int64_t count = shape_of(kColumnsPart).numel();
  require_shape(kOffsetsPart, {leading(grid, 1).numel() + 1});
  require_shape(kColumnsPart, {count});
  require_shape(kValuesPart, {count, description.block_size, description.block_size});

  const std::vector<int64_t> offsets = take_indices(kOffsetsPart);
  if (offsets.front() != 0 || offsets.back() != count || !std::ranges::is_sorted(offsets)) {
    fail(op, "expected row offsets that rise from 0 to {}, got some from {} to {}", count,
         offsets.front(), offsets.back());
  }
  std::vector<Block> blocks = blocks_of_rows(op, offsets, take_indices(kColumnsPart), grid.back());
  if (std::adjacent_find(blocks.begin(), blocks.end(), std::greater_equal()) != blocks.end())
    fail(op, "expected each row's columns to rise");
  const int64_t rows = grid[grid.size() - 2];
  for (Block& block : blocks) block = {block.row / rows, block.row % rows, block.col};
  return Layout::from_blocks(description.shape, description.block_size, blocks);
}

std::string op_for(const std::filesystem::path& path) { return "load: " + path.string(); }

Archive load_file(const std::filesystem::path& path, Device device) {
  const std::string op = op_for(path);
  safetensors::Reader file(op, path);
  Archive archive{.metadata = file.metadata()};
  const auto version = archive.metadata.find(kVersionKey);
  if (version != archive.metadata.end() && version->second != kVersion)
    fail(op, "expected format {}, got {:.40}; a later blksprs wrote it", kVersion, version->second);

  // Every layout is checked before any values are read.
  std::map<std::string, Layout> layouts;
  for (const auto& [key, text] : archive.metadata) {
    if (!key.starts_with(kSparsePrefix)) continue;
    const std::string name = key.substr(kSparsePrefix.size());
    const std::string where = formatted("{}: the sparse \"{:.200}\"", op, name);
    layouts[name] = take_layout(where, file, name, parse_description(where, text));
  }
  for (const auto& [name, layout] : layouts)
    archive.sparse[name] = {layout, file.take(name + kValuesPart, device)};
  archive.tensors = file.take_rest(device);
  std::erase_if(archive.metadata,
                [](const auto& entry) { return entry.first.starts_with(kOwnPrefix); });
  return archive;
}

using Homes = std::map<std::string, std::filesystem::path>;

/// The shard that an index names for each tensor. Every header is checked before any values are
/// read.
Homes homes_in(const std::string& op, const auto& shards) {
  Homes homes;
  for (const auto& [path, names] : shards) {
    const safetensors::Reader file(op_for(path), path);
    for (const std::string& name : names) {
      if (file.shape_of(name) == nullptr)
        fail(op, "expected \"{:.200}\" in {}, which lacks it", name, path.string());
      homes[name] = path;
    }
  }
  return homes;
}

/// Calls `visit(file, name)` for each tensor of a file, or of an index, in the order of storage.
void for_each_stored(const std::filesystem::path& path,
                     const std::function<void(safetensors::Reader&, const std::string&)>& visit) {
  const auto visit_file = [&](const std::filesystem::path& own, const Homes& homes) {
    safetensors::Reader file(op_for(own), own);
    for (const std::string& name : file.names_in_file_order()) {
      if (!homes.contains(name) || homes.at(name) == own) visit(file, name);
    }
  };
  if (path.extension() != ".json") return visit_file(path, {});
  const auto shards = safetensors::read_index(op_for(path), path);
  const Homes homes = homes_in(op_for(path), shards);
  for (const auto& [shard, names] : shards) visit_file(shard, homes);
}

[[noreturn]] void fail_twice(const std::string& op, const std::string& name) {
  fail(op, "two shards hold \"{:.200}\", and the index does not say which counts", name);
}

Archive load_shards(const std::filesystem::path& index, Device device) {
  const std::string op = op_for(index);
  const auto shards = safetensors::read_index(op, index);
  const Homes homes = homes_in(op, shards);
  Archive whole;
  for (const auto& [path, names] : shards) {
    Archive part = load_file(path, device);
    std::erase_if(part.tensors, [&, here = &path](const auto& entry) {
      const auto home = homes.find(entry.first);
      return home != homes.end() && home->second != *here;
    });
    whole.tensors.merge(part.tensors);
    whole.sparse.merge(part.sparse);
    whole.metadata.merge(part.metadata);
    if (!part.tensors.empty() || !part.sparse.empty())
      fail_twice(op,
                 part.tensors.empty() ? part.sparse.begin()->first : part.tensors.begin()->first);
  }
  return whole;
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
  safetensors::write(kOp, path, file.tensors, file.metadata);
}

Archive load(const std::filesystem::path& path, Device device) {
  return path.extension() == ".json" ? load_shards(path, device) : load_file(path, device);
}

template <class>
std::map<std::string, Shape> stored_shapes(const std::filesystem::path& path) {
  std::map<std::string, Shape> shapes;
  for_each_stored(path, [&](const safetensors::Reader& file, const std::string& name) {
    if (!shapes.emplace(name, *file.shape_of(name)).second) fail_twice(op_for(path), name);
  });
  return shapes;
}
template BLKSPRS_EXPORTED std::map<std::string, Shape> stored_shapes(const std::filesystem::path&);

template <class>
void load_into(const std::filesystem::path& path, const std::map<std::string, Tensor>& targets) {
  const std::string op = op_for(path);
  refuse_capture(op, "replays would not read the file");
  const NoGrad no_grad;
  const std::map<std::string, Shape> shapes = stored_shapes(path);
  for (const auto& [name, target] : targets) {
    check_defined(op, '"' + name + '"', target);
    check_writable(op, target);
    if (!shapes.contains(name)) fail(op, "it lacks \"{:.200}\"", name);
    if (shapes.at(name) != target.shape())
      fail(op, "expected \"{:.200}\" to have the shape {}, got {}", name, target.shape(),
           shapes.at(name));
  }
  for_each_stored(path, [&](safetensors::Reader& file, const std::string& name) {
    if (targets.contains(name)) file.read_into(name, targets.at(name));
  });
}
template BLKSPRS_EXPORTED void load_into(const std::filesystem::path&,
                                         const std::map<std::string, Tensor>&);

}  // namespace blksprs
