#include "files.hpp"

using namespace blksprs;
using namespace blksprs::testing;
using namespace std::string_literals;

namespace {

Archive load_bytes(const std::string& bytes, Device device = Device::cpu()) {
  return load(TemporaryFolder().write("file", bytes), device);
}

std::string file_of(const std::string& header, const std::string& data = "") {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

std::string entry(const std::string& name, const std::string& type, const std::string& shape,
                  const std::string& range) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + range + "]}";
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

TEST_CASE("load refuses bad files") {
  const auto one = [](const std::string& type, const std::string& shape, const std::string& range) {
    return load_bytes(file_of("{" + entry("x", type, shape, range) + "}", "1234"));
  };
  CHECK_ERROR("No such file", load("/no/such/file"));
  CHECK_ERROR("directory", load("/"));
  CHECK_ERROR("ends too early", load_bytes("abc"));
  CHECK_ERROR("expected a safetensors file", load_bytes("this is some other file"));
  CHECK_ERROR("Git LFS pointer", load_bytes("version 1\noid sha256:0\nsize 5\n"));
  CHECK_ERROR("pickle", load_bytes("PK\3\4\0\0\b\b and so on"s));
  CHECK_ERROR("pickle", load_bytes("\x80\x02\x8A\nl\xFC\x9C"
                                   "F and so on"));
  CHECK_ERROR("malformed", load_bytes(file_of("{")));
  CHECK_ERROR("malformed", load_bytes(file_of(R"({"x":{}})")));
  CHECK_ERROR("JSON object", load_bytes(file_of("[]")));
  CHECK_ERROR("nested", load_bytes(file_of(std::string(100000, '['))));
  CHECK_ERROR("the type C64", one("C64", "1", "0,4"));
  CHECK_ERROR("counts", one("F32", "-1", "0,4"));
  CHECK_ERROR("too many elements", one("F32", "4294967296,4294967296", "0,4"));
  CHECK_ERROR("to take 8 bytes", one("F32", "2", "0,4"));
  CHECK_ERROR("but the file has 4", one("F32", "1000000000000", "0,4000000000000"));
  CHECK_ERROR("to start at byte 0", one("F16", "1", "2,4"));
}
