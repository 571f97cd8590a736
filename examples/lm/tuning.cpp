#include "tuning.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <stdexcept>

#include "../progress.hpp"
#include "folder.hpp"

namespace lm {
namespace {

constexpr auto kCheckpointName = "tuning.checkpoint";
// In its metadata.
constexpr auto kRunKey = "run";
constexpr auto kStepsKey = "steps";

void for_each_linear(Model& model, const std::function<void(nn::Linear&)>& visit) {
  model.for_each_module([&](const std::string&, nn::Module& module) {
    if (auto* layer = dynamic_cast<nn::Linear*>(&module)) visit(*layer);
  });
}

/// What must stay the same for a checkpoint to go on.
std::string describe_run(const Model& model, const std::filesystem::path& original, Ids ids,
                         const Tuning& tuning) {
  uint64_t checksum = 0;
  for (const int32_t id : ids) checksum = checksum * 1'000'003 + id;
  const Sparsity& sparsity = model.sparsity();
  return fmt::format(
      "--model {} --lora {} --batch {} --context {} --seed {} --window {} --first {} --moba {} "
      "--block-size {}, on {} tokens ({:x})",
      canonical(original).filename().string(), tuning.lora_rank.value_or(0), tuning.batch,
      tuning.context, tuning.seed, sparsity.window.value_or(0), sparsity.first,
      sparsity.moba_blocks.value_or(0), sparsity.block_size, ids.size(), checksum);
}

class Tuner {
 public:
  Tuner(Model& model, Ids ids, const Tuning& tuning, std::string run)
      : model_(model), ids_(ids), tuning_(tuning), run_(std::move(run)) {}

  int64_t steps_taken() const { return steps_taken_; }

  /// Returns the loss.
  Tensor step() {
    // A batch depends only on the seed and the step, so a resumed run gets the same ones.
    std::seed_seq seeds{tuning_.seed, tuning_.seed >> 32, static_cast<uint64_t>(steps_taken_)};
    std::mt19937_64 random(seeds);
    const Tensor batch = Tensor::empty({tuning_.batch, tuning_.context}, DType::i32);
    for (int64_t row = 0; row < tuning_.batch; ++row) {
      const Ids piece =
          ids_.subspan(random() % (ids_.size() - tuning_.context + 1), tuning_.context);
      std::ranges::copy(piece, batch[row].data<int32_t>());
    }
    const double peak = tuning_.learning_rate.value_or(tuning_.lora_rank ? 5e-4 : 5e-5);
    const nn::CosineSchedule schedule{peak, peak / 10, tuning_.steps / 20, tuning_.steps};
    optimizer_.set_learning_rate(schedule(steps_taken_++));
    return learn_({batch});
  }

  void write_checkpoint() const {
    Archive archive{.tensors = learning(),
                    .metadata = {{kRunKey, run_}, {kStepsKey, std::to_string(steps_taken_)}}};
    optimizer_.save_to(archive, model_);
    save(tuning_.out / kCheckpointName, archive);
  }

  void resume_from_any_checkpoint() {
    const std::filesystem::path file = tuning_.out / kCheckpointName;
    if (!exists(file)) return;
    Archive archive = load(file);
    // A run that failed at once, say for lack of memory, must not bar one with other flags.
    if (archive.metadata[kStepsKey] == "0") return;
    if (archive.metadata[kRunKey] != run_)
      throw std::runtime_error(file.string() +
                               " belongs to another run: " + archive.metadata[kRunKey]);
    load_into(file, learning());
    optimizer_.load_from(archive, model_);
    steps_taken_ = std::stoll(archive.metadata[kStepsKey]);
  }

 private:
  /// A checkpoint leaves out the frozen weights, since the original folder has them.
  Model::Weights learning() const {
    Model::Weights found;
    for (const auto& [name, tensor, layout] : model_.named_parameters()) {
      if (tensor.requires_grad()) found["model." + name] = tensor;
    }
    return found;
  }

  Tensor learn_from(const Tensor& batch) {
    optimizer_.zero_grad();
    Tensor loss = model_.loss(batch);
    loss.backward();
    nn::clip_grad_norm(optimizer_.parameters(), 1);
    optimizer_.step();
    return loss;
  }

  Model& model_;
  Ids ids_;
  const Tuning& tuning_;
  std::string run_;
  int64_t steps_taken_ = 0;
  nn::AdamW optimizer_{model_.trainable_parameters(), {.beta2 = 0.95, .weight_decay = 0}};
  CapturedStep learn_{[this](const std::vector<Tensor>& inputs) { return learn_from(inputs[0]); },
                      model_.options().device};
};

/// Returns whether it reached the last step.
bool take_steps(Tuner& tuner, const Tuning& tuning) {
  examples::Progress progress(tuner.steps_taken(), tuning.steps, tuning.batch * tuning.context);
  while (tuner.steps_taken() < tuning.steps) {
    const Tensor loss = tuner.step();
    const int64_t step = tuner.steps_taken();
    const bool stops = examples::interruption() != 0;
    const bool saves = stops || (step % tuning.save_interval == 0 && step < tuning.steps);
    if (!saves && !progress.is_due(step)) continue;
    if (!std::isfinite(loss.item<double>()))
      throw std::runtime_error("the loss diverged; lower --lr");
    progress.report(step, loss.item<double>());
    if (saves) tuner.write_checkpoint();
    if (stops) {
      progress.print(fmt::format("stopped after step {}; the same command resumes", step));
      return false;
    }
  }
  progress.print(fmt::format("writing the model to {}", tuning.out.string()));
  return true;
}

}  // namespace

void check_out_folder(const std::filesystem::path& out) {
  if (!exists(out) || exists(out / kCheckpointName) || (is_directory(out) && is_empty(out))) return;
  throw std::runtime_error(out.string() +
                           " is neither empty nor an unfinished run; choose another --out");
}

bool tune(Model& model, const std::filesystem::path& original, Ids ids, const Tuning& tuning) {
  if (model.options().dtype == DType::f16)
    throw std::runtime_error("tune needs --dtype f32 or bf16");
  model.check_length(tuning.context);
  if (std::ssize(ids) < tuning.context)
    throw std::runtime_error(
        fmt::format("the text has {} tokens, fewer than --context {}", ids.size(), tuning.context));
  manual_seed(tuning.seed);
  if (const auto rank = tuning.lora_rank) {
    model.freeze();
    for_each_linear(model, [&](nn::Linear& layer) { layer.add_lora({*rank}); });
  }
  Tuner tuner(model, ids, tuning, describe_run(model, original, ids, tuning));
  examples::catch_interruptions();
  tuner.resume_from_any_checkpoint();
  if (tuner.steps_taken() > 0) {
    fmt::print("resuming after step {}\n", tuner.steps_taken());
  } else {
    create_directories(tuning.out);
    tuner.write_checkpoint();  // a folder that cannot be written shows before the work
  }
  if (!take_steps(tuner, tuning)) return false;
  for_each_linear(model, &nn::Linear::merge_lora);
  save_model(model, original, tuning.out);
  remove(tuning.out / kCheckpointName);
  return true;
}

}  // namespace lm
