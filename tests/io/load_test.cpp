#include "bad_input/safetensors_bytes.hpp"
#include "support/files.hpp"

using namespace blksprs;
using namespace blksprs::testing;
using namespace std::string_literals;

namespace {

Archive load_bytes(const std::string& bytes, Device device) {
  return load(TemporaryFolder().write("file", bytes), device);
}

}  // namespace

DEVICE_TEST("load reads scalars, empty tensors and narrow integers, at any alignment") {
  std::string header = R"({"__metadata__":{"a":"b"},)" + entry("scalar", "F32", "", "3,7") + "," +
                       entry("flags", "BOOL", "2", "0,2") + "," + entry("byte", "I8", "1", "2,3") +
                       "," + entry("empty", "F64", "0,3", "7,7") + "," +
                       entry("half", "BF16", "1,1", "7,9") + "," +
                       entry("short", "U16", "1", "9,11") + "}";
  for (int padding = 0; padding < 4; ++padding, header += ' ') {
    const Archive archive =
        load_bytes(file_of(header, "\x00\x07\xFE\x00\x00\xC0\x3F\x20\xC0\xFF\xFF"s), device);
    CHECK(archive.metadata.at("a") == "b");
    CHECK(archive.tensors.at("scalar").device() == device);
    check_close(archive.tensors.at("scalar"), values({1.5}, {}));
    check_close(archive.tensors.at("flags"), values({0, 1}));
    check_close(archive.tensors.at("byte"), values({-2}));
    check_close(archive.tensors.at("empty"), values({}, {0, 3}));
    check_close(archive.tensors.at("half"), values({-2.5}, {1, 1}));
    check_close(archive.tensors.at("short"), values({65535}));
  }
}

DEVICE_TEST("f32 data after a header whose length is 2 modulo 4 load exactly, and aligned") {
  std::string header = '{' + entry("x", "F32", "2", "0,8") + '}';
  while (header.size() % 4 != 2) header += ' ';
  const Tensor x =
      load_bytes(file_of(header, "\x01\x00\x80\x3F\x00\x00\x20\xC0"s), device).tensors.at("x");
  CHECK(reinterpret_cast<uintptr_t>(x.data<float>()) % 16 == 0);
  CHECK((x * 2).to_vector<float>() == std::vector{0x1.000002p1F, -5.0F});
}
