#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/checks.hpp"
#include "core/copy.hpp"
#include "core/fail.hpp"
#include "core/shapes.hpp"
#include "io/safetensors.hpp"

namespace blksprs::safetensors {
namespace {

/// The header, a tensor, its shape.
constexpr int kDeepestNesting = 3;

template <class Stored, class Wide = int32_t>
Tensor widened(const Tensor& bytes, const Shape& shape) {
  Tensor result = allocate(shape, *detail::dtype_of<Wide>(), Device::cpu());
  std::copy_n(static_cast<const Stored*>(bytes.data<void>()), shape.numel(), result.data<Wide>());
  return result;
}

template <DType kType>
Tensor as_it_is(const Tensor& bytes, const Shape& shape) {
  return tensor_over(impl_of(bytes).storage, shape, contiguous_strides(shape), kType,
                     Device::cpu());
}

/// A file may hold any byte for true.
Tensor as_booleans(const Tensor& bytes, const Shape& shape) {
  return copy_of(as_it_is<DType::boolean>(bytes, shape), DType::boolean);
}

struct StoredType {
  std::string_view name;
  int size;
  Tensor (*decode)(const Tensor& bytes, const Shape& shape);
};

constexpr std::array kStoredTypes{
    StoredType{"F64", 8, as_it_is<DType::f64>}, StoredType{"F32", 4, as_it_is<DType::f32>},
    StoredType{"F16", 2, as_it_is<DType::f16>}, StoredType{"BF16", 2, as_it_is<DType::bf16>},
    StoredType{"I64", 8, as_it_is<DType::i64>}, StoredType{"I32", 4, as_it_is<DType::i32>},
    StoredType{"I16", 2, widened<int16_t>},     StoredType{"U16", 2, widened<uint16_t>},
    StoredType{"I8", 1, widened<int8_t>},       StoredType{"U8", 1, widened<uint8_t>},
    StoredType{"BOOL", 1, as_booleans},         StoredType{"U32", 4, widened<uint32_t, int64_t>}};

/// What a file that is not safetensors is, by its first 8 bytes, and what to do; empty if unknown.
std::string_view foreign_kind(std::string_view start) {
  if (start == "version ") return "a Git LFS pointer; fetch the file itself, with git lfs pull";
  if (start.starts_with("PK\x03\x04") || (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5))
    return "a pickle checkpoint or a zip, as torch.save writes; convert it to safetensors";
  return start.starts_with("GGUF") ? "a GGUF file; convert it to safetensors" : "";
}

struct Entry {
  std::string name;
  const StoredType* type;
  Shape shape;
  int64_t begin;
  int64_t end;
};

class Reader {
 public:
  Reader(std::string_view op, const std::filesystem::path& path)
      : op_(op), file_(path, std::ios::binary) {
    if (!file_) fail(op_, "{}", std::strerror(errno));
    std::error_code problem;
    bytes_left_ = std::filesystem::file_size(path, problem);
    if (problem) fail(op_, "{}", problem.message());
  }

  Archive read(Device device) try {
    Archive archive;
    std::vector<Entry> entries;
    const Json header = read_header();
    for (const auto& item : header.items()) {
      if (item.key() != kMetadataKey) {
        entries.push_back(parse_entry(item.key(), item.value()));
      } else if (!item.value().is_null()) {
        item.value().get_to(archive.metadata);
      }
    }
    check_tiling(entries);
    for (const Entry& entry : entries) {
      const Tensor bytes = allocate({entry.end - entry.begin}, DType::boolean, Device::cpu());
      read_bytes(bytes.data<void>(), bytes.numel());
      const Tensor tensor = entry.type->decode(bytes, entry.shape);
      archive.tensors[entry.name] = device.is_cpu() ? tensor : copy_to(tensor, device);
    }
    return archive;
  } catch (const Json::exception& error) {
    fail(op_, "expected a safetensors header, got one that is malformed: {}", error.what());
  }

 private:
  void read_bytes(void* target, uint64_t count) {
    if (!file_.read(static_cast<char*>(target), static_cast<std::streamsize>(count))) {
      fail(op_, "the file ends too early");
    }
    bytes_left_ -= count;
  }

  Json read_header() {
    uint64_t length = 0;
    read_bytes(&length, sizeof(length));
    if (length > std::min(kLargestHeader, bytes_left_)) {
      const auto start = std::bit_cast<std::array<char, 8>>(length);
      const std::string_view kind = foreign_kind({start.data(), start.size()});
      if (!kind.empty()) fail(op_, "expected a safetensors file, got {}", kind);
      fail(op_, "expected a safetensors file, but its header would take {} bytes of {}", length,
           bytes_left_);
    }
    std::string text(length, '\0');
    read_bytes(text.data(), length);
    Json header = parse_shallow(op_, text);
    if (!header.is_object()) fail(op_, "expected the header to be a JSON object");
    return header;
  }

  Entry parse_entry(const std::string& name, const Json& description) const {
    const auto type_name = description.at("dtype").get<std::string>();
    const auto* type =
        std::find_if(kStoredTypes.begin(), kStoredTypes.end(),
                     [&](const StoredType& known) { return known.name == type_name; });
    if (type == kStoredTypes.end())
      fail(op_, "\"{}\" has the type {}, which blksprs lacks", name, type_name);
    const Shape shape = counts_in(op_, name, description.at("shape"));
    const Shape range = counts_in(op_, name, description.at("data_offsets"));
    check_extents(op_, shape);
    if (range.size() != 2 || range[1] - range[0] != shape.numel() * type->size) {
      fail(op_, "expected \"{}\" of shape {} to take {} bytes, got the range {}", name, shape,
           shape.numel() * type->size, range);
    }
    return {name, type, shape, range[0], range[1]};
  }

  /// Sorts the entries, which must cover the rest of the file with no gap or overlap.
  void check_tiling(std::vector<Entry>& entries) const {
    std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
      return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
    });
    int64_t next = 0;
    for (const Entry& entry : entries) {
      if (entry.begin != next)
        fail(op_, "expected \"{}\" to start at byte {}, got {}", entry.name, next, entry.begin);
      next = entry.end;
    }
    if (static_cast<uint64_t>(next) != bytes_left_) {
      fail(op_, "the header describes {} bytes of tensors, but the file has {}", next, bytes_left_);
    }
  }

  std::string_view op_;
  std::ifstream file_;
  uint64_t bytes_left_ = 0;
};

}  // namespace

Json parse_shallow(std::string_view op, const std::string& text) {
  return Json::parse(text, [&](int depth, auto&&...) {
    if (depth > kDeepestNesting)
      fail(op, "expected a header nested at most {} deep", kDeepestNesting);
    return true;
  });
}

Shape counts_in(std::string_view op, const std::string& name, const Json& list) {
  const auto is_count = [](const Json& x) {
    return x.is_number_unsigned() && x.get<int64_t>() >= 0;
  };
  if (!list.is_array() || list.size() > Shape::kMaxRank ||
      !std::all_of(list.begin(), list.end(), is_count)) {
    fail(op, "expected \"{}\" to have lists of at most {} counts", name, Shape::kMaxRank);
  }
  return list.get<std::vector<int64_t>>();
}

Archive read(std::string_view op, const std::filesystem::path& path, Device device) {
  return Reader(op, path).read(device);
}

}  // namespace blksprs::safetensors
