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

DEVICE_TEST("floats of 8 bits and unsigned integers of 64 load exactly") {
  const auto loaded = [&](const std::string& type, const std::string& bytes, size_t size = 1) {
    const std::string header =
        entry("x", type, std::to_string(bytes.size() / size), "0," + std::to_string(bytes.size()));
    return load_bytes(file_of('{' + header + '}', bytes), device).tensors.at("x");
  };
  check_close(loaded("F8_E4M3", "\x38\x40\x48\x68\x01\xFE\x7F"),
              values({1, 2, 4, 64, 0x1p-9, -448, NAN}));
  check_close(loaded("F8_E5M2", "\x3C\x40\x44\x54\x01\x7B\xFC\x7D"),
              values({1, 2, 4, 64, 0x1p-16, 57344, -INFINITY, NAN}));
  check_close(loaded("F8_E8M0", "\x7F\x80\x81\x85\x00\xFE\xFF"s),
              values({1, 2, 4, 64, 0x1p-127, 0x1p127, NAN}));
  check_close(loaded("F8_E4M3FNUZ", "\x40\x7F\x80"), values({1, 240, NAN}));
  check_close(loaded("F8_E5M2FNUZ", "\x40\xFF\x80"), values({1, -57344, NAN}));
  CHECK(loaded("F8_E4M3", "").dtype() == DType::f32);
  CHECK(loaded("U64", length_field(64) + length_field(INT64_MAX), 8).to_vector<int64_t>() ==
        std::vector<int64_t>{64, INT64_MAX});
  CHECK_ERROR(R"("x": expected U64 values that i64 holds, got 9223372036854775808)",
              loaded("U64", length_field(1ULL << 63), 8));
}

DEVICE_TEST("load_into fills views of any type, or changes nothing") {
  const TemporaryFolder folder;
  const Tensor large = Tensor::randn({1100, 1000}, DType::bf16);
  save(folder / "file", {{{"large", large}, {"one", values({2}, {})}, {"none", values({})}}});
  CHECK(stored_shapes(folder / "file") ==
        std::map<std::string, Shape>{{"large", {1100, 1000}}, {"one", {}}, {"none", {0}}});
  const Tensor flipped = Tensor::zeros({1000, 1100}, {.device = device, .requires_grad = true});
  const Tensor pair = Tensor::zeros({2}, device);
  CHECK_ERROR("lacks \"two\"", load_into(folder / "file", {{"one", pair[0]}, {"two", pair[1]}}));
  CHECK_ERROR("shape [2], got [0]", load_into(folder / "file", {{"one", pair[0]}, {"none", pair}}));
  load_into(folder / "file", {{"large", flipped.transpose(0, 1)}, {"one", pair[1]}});
  CHECK(same(flipped, large.to(device).transpose(0, 1)));
  CHECK(numbers_of(pair) == Numbers{0, 2});
}

DEVICE_TEST("an index loads all its shards, also through a hub's links") {
  const TemporaryFolder folder;
  const TemporaryFolder blobs;
  save(folder / "one",
       {.tensors = {{"a", values({1})}, {"b", values({-1})}}, .metadata = {{"format", "pt"}}});
  save(blobs / "two", {{{"b", values({2})}, {"größe", values({3})}}});
  std::filesystem::create_symlink(blobs / "two", folder / "two");
  const std::string index =
      "{\r\n\"metadata\": {\"more\": [{\"weight_map\": {\"z\": 1}}]},\r\n"
      R"("weight_map": {"a": "./one", "b": "two", "gr\u00f6\u00dfe": "two"}, "after": {"x": 1}})";
  for (const std::string start : {"", "\xEF\xBB\xBF"}) {
    const Archive archive =
        load(folder.write("model.safetensors.index.json", start + index), device);
    REQUIRE(archive.tensors.size() == 3);
    CHECK(archive.tensors.at("a").device() == device);
    check_close(
        cat({archive.tensors.at("a"), archive.tensors.at("b"), archive.tensors.at("größe")}),
        values({1, 2, 3}));
    CHECK(archive.metadata.at("format") == "pt");
  }
}

TEST_CASE("a bad index is refused, and no shard's name leaves its folder") {
  const TemporaryFolder outer;
  const std::filesystem::path folder = outer.path() / "model";
  create_directory(folder);
  for (const auto& path : {outer.path() / "secret", folder / "one", folder / "two"})
    save(path, {{{"a", values({1})}, {"b", values({1})}, {"c", values({1})}}});
  const auto load_text = [&](const std::string& text) {
    return load(outer.write("model/index.json", text));
  };
  const auto load_map = [&](const std::string& members) {
    return load_text(R"({"weight_map": {)" + members + "}}");
  };
  for (const std::string& name :
       {"../secret"s, "one/../../secret"s, outer / "secret", ""s, R"(one\u0000x)"s})
    CHECK_ERROR("lie in the index's folder", load_map(R"("a": ")" + name + '"'));
  CHECK_ERROR("absent: No such file", load_map(R"("a": "absent")"));
  CHECK_ERROR("which lacks it", load_map(R"("z": "one")"));
  CHECK_ERROR("comes twice", load_map(R"("a": "one", "a": "two")"));
  CHECK_ERROR(R"(two shards hold "c")", load_map(R"("a": "one", "b": "two")"));
  CHECK_ERROR("to be a string", load_map(R"("a": {"b": "one"})"));
  CHECK_ERROR("expected a safetensors file, got JSON", load_map(R"("a": "index.json")"));
  CHECK_ERROR("to be an object", load_text(R"({"weight_map": ["one"]})"));
  CHECK_ERROR("to be an object", load_text(R"({"weight_map": "one"})"));
  CHECK_ERROR("without a weight_map", load_text(R"({"hidden_size": 64})"));
  CHECK_ERROR("nested at most", load_text(std::string(1'000'000, '[')));
  CHECK_ERROR("JSON and UTF-8", load_text("\xFF\xFE{\0}\0"s));
  CHECK_ERROR("JSON and UTF-8", load_text(""));
}
