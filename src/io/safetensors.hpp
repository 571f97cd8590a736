// A safetensors file is the length of a JSON header in 8 little-endian bytes, that header, and the
// tensors' bytes. The header maps each name to a type, a shape and a range of those bytes.
//
// This level knows dense tensors and metadata alone. `op` starts its errors.
#pragma once

#include <bit>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>

#include "blksprs/io.hpp"
#include "io/stored_types.hpp"

namespace blksprs::safetensors {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;
using Metadata = std::map<std::string, std::string>;
using Tensors = std::map<std::string, Tensor>;

/// The format's own limit.
constexpr uint64_t kLargestHeader = 100'000'000;
constexpr auto kMetadataKey = "__metadata__";

/// Returns the file's size. Throws for a pipe or a device.
uint64_t open_regular(std::string_view op, const std::filesystem::path& path, std::ifstream& file);
/// Limits the runs of them, which the JSON parser's error would quote in 8 bytes each and several
/// copies.
void check_line_breaks(std::string_view op, std::string_view text);

/// Parses a JSON object within a header's limits, and keeps only one member at a time.
void for_each_member(std::string_view op, const std::string& text,
                     const std::function<void(const std::string& key, const Json& value)>& visit);
/// Throws unless `number` is a count. `name` says what it is.
int64_t count_in(std::string_view op, std::string_view name, const Json& number);
Shape counts_in(std::string_view op, std::string_view name, const Json& list);

/// Reads tensors only when asked, so that a bad file can be refused before its bulk is read.
class Reader {
 public:
  /// Checks the header, and that its tensors cover the rest of the file with no gap or overlap.
  Reader(std::string op, const std::filesystem::path& path);

  const Metadata& metadata() const { return metadata_; }
  /// Null unless the file has such a tensor that is not yet taken.
  const Shape* shape_of(const std::string& name) const;
  std::vector<std::string> names_in_file_order() const;
  /// Into a target of the same shape, a few rows at a time.
  void read_into(const std::string& name, const Tensor& target);
  Tensor take(const std::string& name, Device device);
  Tensors take_rest(Device device);

 private:
  struct Entry {
    Shape shape;
    /// In bytes from the header's end.
    int64_t begin;
    int64_t end;
    const StoredType* type;
  };

  /// How an error about that tensor starts.
  std::string about(const std::string& name) const;
  void read_bytes(void* target, uint64_t count);
  /// The next bytes of the file, on the CPU.
  Tensor read_values(const std::string& name, const Shape& shape);
  std::string read_header(uint64_t file_size);
  void add_metadata(const Json& object);
  void add_entry(const std::string& name, const Json& description);
  void check_tiling(uint64_t data_size) const;

  std::string op_;
  std::ifstream file_;
  int64_t header_end_ = 0;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

/// From the index of a model that is split over several files: for each such shard, its path and
/// the tensors that it holds. No path leaves the index's folder.
std::map<std::filesystem::path, std::vector<std::string>> read_index(
    std::string_view op, const std::filesystem::path& path);

void write(std::string_view op, const std::filesystem::path& path, const Tensors& tensors,
           const Metadata& metadata);

}  // namespace blksprs::safetensors
