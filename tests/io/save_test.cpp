#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/files.hpp"

using namespace blksprs;
using namespace blksprs::testing;

namespace {

struct Model : nn::Module {
  explicit Model(const Layout& layout, int64_t width = 3)
      : sparse(add_module("sparse", nn::SparseLinear(layout))),
        dense(add_module("dense", nn::Linear(10, width))) {}
  nn::SparseLinear& sparse;
  nn::Linear& dense;
  Tensor unused = add_parameter("unused", Tensor::randn({2}));
};

const Layout kLayout = Layout::from_blocks({10, 6}, 4, {{0, 1}, {2, 0}});

Numbers weights_of(const Model& model) { return numbers_of(in_one_vector(model.parameters())); }

/// Lets a process write only so many bytes to a file, as a full disk would.
rlimit limit_file_size(rlim_t bytes) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit lower{bytes, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &lower);
  return before;
}

}  // namespace

DEVICE_TEST("an archive comes back as it was saved") {
  Archive archive{.metadata = {{"größe", "\"7\"\n"}, {"", ""}}};
  for (const DType dtype : kAllTypes) {
    const Tensor x = (Tensor::randn({2, 7, 9}, device) * 50).to(dtype);
    archive.tensors[to_string(dtype)] = x.transpose(0, 2);
    archive.sparse[to_string(dtype)] = to_sparse(x, random_layout(x.shape(), 4, 0.5));
  }
  archive.tensors["scalar"] = Tensor::full({}, 3, {.device = device, .requires_grad = true});
  archive.tensors["empty"] = Tensor::zeros({0, 5}, device);
  archive.sparse["no blocks"] = BlksprsTensor::zeros(Layout::from_blocks({0, 8}, 2, {}), device);
  const TemporaryFolder folder;
  save(folder / "all", archive);
  const Archive loaded = load(folder / "all", device);
  CHECK(loaded.metadata == archive.metadata);
  CHECK(loaded.tensors.size() == archive.tensors.size());
  for (const auto& [name, x] : archive.tensors)
    CHECK((loaded.tensors.at(name).dtype() == x.dtype() && same(loaded.tensors.at(name), x)));
  for (const auto& [name, x] : archive.sparse) {
    const BlksprsTensor& got = loaded.sparse.at(name);
    CHECK(
        (got.layout() == x.layout() && got.dtype() == x.dtype() && same(got.values(), x.values())));
  }
}

TEST_CASE("a file of format 1 loads") {
  const Archive archive = load(BLKSPRS_SOURCE_ROOT "/tests/data/format-1.safetensors");
  CHECK(archive.metadata == std::map<std::string, std::string>{{"note", "größe"}});
  CHECK(archive.tensors.size() == kAllTypes.size());
  for (const DType dtype : kAllTypes) {
    CHECK(archive.tensors.at(to_string(dtype)).dtype() == dtype);
    CHECK(same(archive.tensors.at(to_string(dtype)), values({0, 1, -2}, {1, 3}).to(dtype)));
  }
  check_close(to_dense(archive.sparse.at("ragged")),
              values({0, 0, 1, 0, 0, 2, 3, 4, 0, 5, 6, 0}, {2, 2, 3}));
}

TEST_CASE("a save that fails or is killed leaves the old file whole") {
  const TemporaryFolder folder;
  const std::string path = folder / "file";
  save(path, {.tensors = {{"x", values({1})}}});
  const std::string before = contents_of(path);
  const Archive large{.tensors = {{"x", Tensor::ones({5000})}}};

  CHECK_ERROR("undefined", save(path, {.tensors = {{"x", {}}}}));
  CHECK_ERROR("for itself", save(path, {.tensors = {{"__metadata__", values({1})}}}));
  CHECK_ERROR("UTF-8", save(path, {.metadata = {{"a", "\xFF"}}}));
  CHECK_ERROR("format's own", save(path, {.metadata = {{"blksprs.format", "7"}}}));
  CHECK_ERROR("is taken",
              save(path, {{{"x.values", values({1})}}, {{"x", BlksprsTensor::ones(kLayout)}}}));
  CHECK_ERROR("No such file", save(folder / "no/folder", large));
  CHECK_ERROR("directory", save(folder.path(), large));
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  const rlimit usual = limit_file_size(10'000);
  std::string message;
  try {
    save(path, large);
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK(message.ends_with("File too large"));
  CHECK(folder.file_count() == 1);

  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGXFSZ, [](int) { raise(SIGKILL); });
    limit_file_size(10'000);
    save(path, large);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WIFSIGNALED(status));
  CHECK(contents_of(path) == before);
}

TEST_CASE("a save keeps a link and the file's permissions") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  fs::permissions(folder.write("file", ""), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", folder / "link");
  save(folder / "link", {.metadata = {{"a", "b"}}});
  CHECK(load(folder / "file").metadata.at("a") == "b");
  CHECK(fs::status(folder / "file").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
}

DEVICE_TEST("a model and its optimiser go on from a file as if never stopped") {
  const Enabled deterministic(set_deterministic);
  const Tensor x = Tensor::randn({5, 6}, device);
  std::array models{Model(kLayout), Model(kLayout)};
  std::vector<nn::AdamW> optimizers;
  std::vector<CapturedStep> steps;
  for (size_t n = 0; n < models.size(); ++n) {
    models[n].to(device);
    optimizers.emplace_back(models[n].parameters(),
                            nn::AdamWOptions{.learning_rate = 0.1 / (1 + 9.0 * n)});
    steps.emplace_back(
        [&, n](const std::vector<Tensor>&) {
          optimizers[n].zero_grad();
          sum(pow(models[n].dense(models[n].sparse(x)), 2)).backward();
          optimizers[n].step();
          return Tensor();
        },
        device);
    for (size_t step = 0; step < 3 + n; ++step) steps[n]();
  }
  Archive archive;
  models[0].save_to(archive, "model.");
  optimizers[0].save_to(archive, models[0]);
  steps[0]();
  const TemporaryFolder folder;
  save(folder / "state", archive);

  const Archive loaded = load(folder / "state");
  models[1].load_from(loaded, "model.");
  optimizers[1].load_from(loaded, models[1]);
  steps[1]();
  CHECK(weights_of(models[1]) == weights_of(models[0]));
}

DEVICE_TEST("memory stays flat while a model and its optimiser load 1,000 times") {
  nn::SparseLinear model(kLayout);
  model.to(device);
  nn::AdamW optimizer(model.parameters());
  sum(model(Tensor::randn({5, 6}, device))).backward();
  optimizer.step();
  Archive archive;
  model.save_to(archive, "model.");
  optimizer.save_to(archive, model);
  const TemporaryFolder folder;
  save(folder / "state", archive);

  const auto in_use_after = [&](int loads) {
    for (int n = 0; n < loads; ++n) {
      const Archive loaded = load(folder / "state", device);
      model.load_from(loaded, "model.");
      optimizer.load_from(loaded, model);
    }
    return std::pair(memory_stats(device).in_use, memory_stats(Device::cpu()).in_use);
  };
  const auto first = in_use_after(1);
  CHECK(in_use_after(999) == first);
}

TEST_CASE("a mismatch is listed in full, and changes nothing") {
  const Model source(Layout::from_blocks({10, 6}, 4, {{0, 0}, {2, 0}}), 4);
  Archive archive;
  source.save_to(archive);
  archive.tensors["spare"] = archive.tensors.extract("unused").mapped();
  Model model(kLayout);
  const Numbers before = weights_of(model);
  for (const char* line :
       {"unused: missing", "spare: extra", "dense.weight: expected shape [3, 10], got [4, 10]"}) {
    CHECK_ERROR(line, model.load_from(archive));
  }
  CHECK(weights_of(model) == before);

  nn::SGD({model.parameters()}, {.learning_rate = 5, .momentum = 0.9}).save_to(archive, model);
  nn::AdamW optimizer(model.parameters(), {.learning_rate = 1});
  CHECK_ERROR("optimizer.dense.bias.moment2: missing", optimizer.load_from(archive, model));
  CHECK_ERROR("is not the model's", optimizer.save_to(archive, source));
  CHECK(optimizer.learning_rate() == 1);
}
