#include <algorithm>

#include "core/runtime/disk/whole_file.hpp"
#include "core/runtime/fail.hpp"
#include "core/tensor/copy.hpp"
#include "core/tensor/shape_arithmetic.hpp"
#include "io/safetensors.hpp"

namespace blksprs::safetensors {
namespace {

using Named = std::pair<std::string, Tensor>;

/// Padded, so that the tensors start at a multiple of 8.
std::string header_of(std::string_view op, const std::vector<Named>& tensors,
                      const Metadata& metadata) try {
  Json header = Json::object();
  header[kMetadataKey] = metadata;
  size_t offset = 0;
  for (const auto& [name, x] : tensors) {
    if (name == kMetadataKey) fail(op, "safetensors keeps the name \"{}\" for itself", name);
    header[name] = {{"dtype", detail::traits_of(x.dtype()).safetensors_name},
                    {"shape", std::vector<int64_t>(x.shape())},
                    {"data_offsets", {offset, offset + bytes_of(x)}}};
    offset += bytes_of(x);
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  if (text.size() > kLargestHeader)
    fail(op, "the header would take {} bytes, and safetensors allows {}", text.size(),
         kLargestHeader);
  return text;
} catch (const Json::exception& error) {
  fail(op, "expected names and metadata in UTF-8: {}", error.what());
}

}  // namespace

void write(std::string_view op, const std::filesystem::path& path, const Tensors& tensors,
           const Metadata& metadata) {
  // With the widest types first, every tensor is aligned, for readers that map the file.
  std::vector<Named> ordered(tensors.begin(), tensors.end());
  std::stable_sort(ordered.begin(), ordered.end(), [](const Named& a, const Named& b) {
    return element_size(a.second.dtype()) > element_size(b.second.dtype());
  });
  const std::string header = header_of(op, ordered, metadata);
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});

  WholeFile file(op, path);
  file.append({length.data(), length.size()});
  file.append(header);
  for (const auto& [name, x] : ordered) {
    const Tensor host = x.device().is_cpu() ? contiguous_of(x) : copy_to(x, Device::cpu());
    file.append({static_cast<const char*>(host.data<void>()), bytes_of(host)});
  }
  file.commit();
}

}  // namespace blksprs::safetensors
