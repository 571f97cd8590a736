#include <cerrno>
#include <cstring>
#include <optional>

#include "core/runtime/fail.hpp"
#include "core/tensor/checks.hpp"
#include "core/tensor/copy.hpp"
#include "io/safetensors.hpp"

namespace blksprs::safetensors {
namespace {

using Event = Json::parse_event_t;

/// What a file that is not safetensors is, by its first 8 bytes, and what to do; empty if unknown.
std::string_view foreign_kind(std::string_view start) {
  if (start == "version ") return "a Git LFS pointer; fetch the file itself, with git lfs pull";
  if (start.starts_with("PK\x03\x04") || (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5))
    return "a pickle checkpoint or a zip, as torch.save writes; convert it to safetensors";
  if (start.starts_with('{') || start.starts_with("\xEF\xBB\xBF{"))
    return "JSON; the name of an index of shards must end in .json";
  return start.starts_with("GGUF") ? "a GGUF file; convert it to safetensors" : "";
}

/// Follows the parser, and stops it at the first thing that no header has.
class HeaderLimits {
 public:
  explicit HeaderLimits(std::string_view op) : op_(op) {}

  void check(int depth, Event event, const Json& parsed) {
    if (depth == 0 && event != Event::object_start && event != Event::object_end)
      fail(op_, "expected a JSON object");
    switch (event) {
      case Event::object_start:
        if (list_size_ || depth > 1) fail_nested();
        key_count_ = 0;
        break;
      case Event::key: ++key_count_; break;
      case Event::object_end:
        if (depth == 1 && parsed.size() != key_count_) fail(op_, "expected no key to come twice");
        break;
      case Event::array_start:
        if (list_size_) fail_nested();
        list_size_ = 0;
        break;
      case Event::value:
        if (list_size_ && ++*list_size_ > Shape::kMaxRank)
          fail(op_, "expected lists of at most {} counts", Shape::kMaxRank);
        break;
      case Event::array_end: list_size_.reset(); break;
    }
  }

 private:
  [[noreturn]] void fail_nested() const {
    fail(op_, "expected JSON nested at most 3 deep, as an object of objects of lists");
  }

  std::string_view op_;
  /// So far, of the last object that was opened, and of the list that is open.
  size_t key_count_ = 0;
  std::optional<int> list_size_;
};

const Json& field(std::string_view op, const Json& description, const char* key) {
  const auto found = description.find(key);
  if (found == description.end()) fail(op, "expected an object that has \"{}\"", key);
  return *found;
}

const StoredType& type_named(std::string_view op, const Json& name) {
  if (!name.is_string()) fail(op, "expected dtype to be a string, got {}", name.type_name());
  return stored_type(op, name.get_ref<const std::string&>());
}

}  // namespace

void check_line_breaks(std::string_view op, std::string_view text) {
  constexpr int kMostBetweenStrings = 1000;
  int count = 0;
  for (const char byte : text) {
    if (byte == '"') count = 0;
    if ((byte == '\n' || byte == '\r' || byte == '\t') && ++count > kMostBetweenStrings)
      fail(op, "expected at most {} line breaks and tabs between two strings", kMostBetweenStrings);
  }
}

void for_each_member(std::string_view op, const std::string& text,
                     const std::function<void(const std::string&, const Json&)>& visit) try {
  check_line_breaks(op, text);
  HeaderLimits limits(op);
  std::string key;
  // Members are dropped also because the parser walks all that are kept after each one.
  const auto is_kept = [&](int depth, Event event, const Json& parsed) {
    limits.check(depth, event, parsed);
    if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
    if (event == Event::key) {
      key = parsed;
      return true;
    }
    visit(key, parsed);
    return false;
  };
  std::ignore = Json::parse(text, is_kept);
} catch (const Json::exception& error) {
  fail(op, "expected JSON, got some that is malformed: {:.200}", error.what());
}

int64_t count_in(std::string_view op, std::string_view name, const Json& number) {
  if (!number.is_number_unsigned() || number.get<uint64_t>() > INT64_MAX)
    fail(op, "expected counts below 2^63 for {}, got {:.40}", name, number.dump());
  return number.get<int64_t>();
}

Shape counts_in(std::string_view op, std::string_view name, const Json& list) {
  if (!list.is_array()) fail(op, "expected {} to be a list, got {}", name, list.type_name());
  Shape counts;
  for (const Json& number : list) counts.push_back(count_in(op, name, number));
  return counts;
}

uint64_t open_regular(std::string_view op, const std::filesystem::path& path, std::ifstream& file) {
  // First, since opening a pipe would wait for its writer.
  std::error_code problem;
  if (is_other(status(path, problem))) fail(op, "expected a regular file");
  const uint64_t size = file_size(path, problem);
  if (problem) fail(op, "{}", problem.message());
  file.open(path, std::ios::binary);
  if (!file) fail(op, "{}", std::strerror(errno));
  return size;
}

Reader::Reader(std::string op, const std::filesystem::path& path) : op_(std::move(op)) {
  const uint64_t size = open_regular(op_, path, file_);

  int metadata_count = 0;
  for_each_member(op_, read_header(size), [&](const std::string& key, const Json& value) {
    if (key != kMetadataKey) {
      add_entry(key, value);
    } else if (++metadata_count > 1) {
      fail(op_, "\"{}\" comes twice", key);
    } else if (!value.is_null()) {
      add_metadata(value);
    }
  });
  check_tiling(size - header_end_);
}

const Shape* Reader::shape_of(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second.shape;
}

Tensor Reader::read_values(const std::string& name, const Shape& shape) {
  const StoredType& type = *entries_.at(name).type;
  const Tensor bytes = allocate({shape.numel() * type.size}, DType::boolean, Device::cpu());
  read_bytes(bytes.data<void>(), bytes.numel());
  return type.decode(about(name), bytes, shape);
}

void Reader::read_into(const std::string& name, const Tensor& target) {
  constexpr int64_t kElementsAtOnce = 1 << 20;
  file_.seekg(header_end_ + entries_.at(name).begin);
  if (target.numel() == 0) return;
  const Tensor rows = target.dim() == 0 ? reshaped(target, {1}) : target;
  const int64_t step = ceil_div(kElementsAtOnce, rows.numel() / rows.size(0));
  for (int64_t first = 0; first < rows.size(0); first += step) {
    Tensor part = slice_view(rows, 0, first, std::min(step, rows.size(0) - first));
    part.copy_(read_values(name, part.shape()));
  }
}

Tensor Reader::take(const std::string& name, Device device) {
  file_.seekg(header_end_ + entries_.at(name).begin);
  const Tensor tensor = read_values(name, entries_.at(name).shape);
  entries_.erase(name);
  return device.is_cpu() ? tensor : copy_to(tensor, device);
}

Tensors Reader::take_rest(Device device) {
  Tensors tensors;
  for (const std::string& name : names_in_file_order()) tensors[name] = take(name, device);
  return tensors;
}

std::string Reader::about(const std::string& name) const {
  return formatted("{}: \"{:.200}\"", op_, name);
}

void Reader::read_bytes(void* target, uint64_t count) {
  if (!file_.read(static_cast<char*>(target), static_cast<std::streamsize>(count)))
    fail(op_, "the file ends too early");
}

std::string Reader::read_header(uint64_t file_size) {
  std::array<char, 8> start{};
  read_bytes(start.data(), start.size());
  const auto length = std::bit_cast<uint64_t>(start);
  if (length > std::min(kLargestHeader, file_size - start.size())) {
    const std::string_view kind = foreign_kind({start.data(), start.size()});
    if (!kind.empty()) fail(op_, "expected a safetensors file, got {}", kind);
    if (length > kLargestHeader) {
      fail(op_, "expected a safetensors file, whose header takes at most {} bytes, got {}",
           kLargestHeader, length);
    }
    fail(op_, "the file ends too early: it has {} bytes, and its header would take {}", file_size,
         start.size() + length);
  }
  std::string text(length, '\0');
  read_bytes(text.data(), length);
  header_end_ = std::ssize(start) + std::ssize(text);
  return text;
}

void Reader::add_metadata(const Json& object) {
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (!object.is_object() || !std::all_of(object.begin(), object.end(), is_text))
    fail(op_, "expected \"{}\" to be an object of strings", kMetadataKey);
  object.get_to(metadata_);
}

void Reader::add_entry(const std::string& name, const Json& description) {
  const std::string op = about(name);
  const StoredType& type = type_named(op, field(op, description, "dtype"));
  const Shape shape = counts_in(op, "shape", field(op, description, "shape"));
  const Shape range = counts_in(op, "data_offsets", field(op, description, "data_offsets"));
  check_extents(op, shape);
  if (range.size() != 2 || range[1] - range[0] != shape.numel() * type.size) {
    fail(op, "expected the shape {} to take {} bytes, got the range {}", shape,
         shape.numel() * type.size, range);
  }
  if (!entries_.emplace(name, Entry{shape, range[0], range[1], &type}).second)
    fail(op, "the name comes twice");
}

std::vector<std::string> Reader::names_in_file_order() const {
  std::multimap<std::pair<int64_t, int64_t>, const std::string*> by_range;
  for (const auto& [name, entry] : entries_)
    by_range.emplace(std::pair(entry.begin, entry.end), &name);
  std::vector<std::string> names;
  names.reserve(by_range.size());
  for (const auto& [range, name] : by_range) names.push_back(*name);
  return names;
}

void Reader::check_tiling(uint64_t data_size) const {
  int64_t next = 0;
  for (const std::string& name : names_in_file_order()) {
    const Entry& entry = entries_.at(name);
    if (entry.begin != next) {
      fail(op_, "expected \"{:.200}\" to start at byte {}, got {}, which {}", name, next,
           entry.begin, entry.begin < next ? "overlaps another tensor" : "leaves a gap");
    }
    next = entry.end;
  }
  if (static_cast<uint64_t>(next) != data_size)
    fail(op_, "the header describes {} bytes of tensors, but the file has {}", next, data_size);
}

}  // namespace blksprs::safetensors
