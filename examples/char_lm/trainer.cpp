#include "trainer.hpp"

#include <iomanip>
#include <sstream>
#include <utility>

namespace char_lm {
namespace {

constexpr double kSampleTemperature = 0.8;
constexpr int32_t kNoTarget = -100;
constexpr auto kModelPrefix = "model.";
constexpr auto kProgressKey = "progress";

/// Matrices decay; the norms' weights do not.
nn::AdamW make_optimizer(const Gpt& model) {
  nn::AdamW optimizer({}, {.beta1 = 0.9, .beta2 = 0.99});
  for (const Tensor& parameter : model.parameters()) {
    optimizer.add_parameters({parameter}, parameter.dim() >= 2 ? 0.1 : 0);
  }
  return optimizer;
}

Device device_for(const Settings& settings, const distributed::ProcessGroup& group) {
  if (settings.device == "cpu") return Device::cpu();
  return group.device().is_cuda() ? group.device()
                                  : Device::cuda();  // which says why there is none
}

Gpt& moved_to(Device device, Gpt& model) {
  model.to(device);
  return model;
}

}  // namespace

Trainer::Trainer(const Settings& settings, int64_t vocabulary,
                 const distributed::ProcessGroup& group)
    : settings_(settings),
      group_(group),
      device_(device_for(settings, group)),
      model_(vocabulary, settings.model),
      parallel_(group, moved_to(device_, model_)),
      optimizer_(make_optimizer(model_)),
      schedule_{settings.learning_rate, settings.learning_rate / 10, 100, settings.steps},
      random_(settings.seed),
      learn_([this](const Batch& batch) { return learn_from(batch); }, device_) {
  if (settings.divides_context) divided_.emplace(group, model_.pattern(settings.model.context));
  draw_apart(generator_state());
}

/// Gives each process dropout masks of its own.
void Trainer::draw_apart(GeneratorState generator) const {
  generator.seed += group_.rank();
  set_generator_state(generator);
}

Tensor Trainer::step(Ids text) {
  const Batch batch = batch_of(text, settings_.batch,
                               [&] { return random_() % (text.size() - settings_.model.context); });
  model_.train();
  optimizer_.set_learning_rate(schedule_(steps_taken_++));
  return learn_(batch);
}

double Trainer::validate(Ids text) {
  const NoGrad no_grad;
  model_.eval();
  Tensor total = Tensor::zeros({}, {DType::f64, device_});
  for (size_t next = 0; next + 1 < text.size();) {
    const int64_t context = settings_.model.context;
    const auto left = static_cast<int64_t>(text.size() - 2 - next) / context + 1;
    const Batch batch = batch_of(text, std::min<int64_t>(settings_.batch, left),
                                 [&] { return std::exchange(next, next + context); });
    if (batch[0].numel() > 0)
      total += loss_on({batch[0].to(device_), batch[1].to(device_)}, Reduction::sum);
  }
  const double loss =
      distributed::all_reduce(group_, total).item<double>() / static_cast<double>(text.size() - 1);
  best_loss_ = std::min(best_loss_, loss);
  return loss;
}

std::vector<int32_t> Trainer::sample(Ids prompt, int64_t length) {
  const NoGrad no_grad;
  model_.eval();
  prompt = prompt.last(std::min<size_t>(prompt.size(), settings_.model.context));
  std::vector<int32_t> written;
  std::vector<int32_t> recent(prompt.begin(), prompt.end());
  std::vector<int32_t> unread = recent;
  Gpt::Caches caches;
  while (std::ssize(written) < length) {
    const Tensor ids = Tensor::from_vector(unread, {1, unread.size()}, {DType::i32, device_});
    const Tensor last = model_(ids, caches)[0][-1].to(DType::f32);
    const auto odds = softmax(last / kSampleTemperature).to_vector<double>();
    recent.push_back(std::discrete_distribution<int32_t>(odds.begin(), odds.end())(random_));
    written.push_back(recent.back());
    unread = {recent.back()};
    if (std::ssize(recent) <= settings_.model.context) continue;
    // The positions have run out, so the later half of the context starts anew.
    recent.erase(recent.begin(), recent.begin() + std::ssize(recent) / 2);
    unread = recent;
    caches.clear();
  }
  return written;
}

void Trainer::save_to(Archive& archive) const {
  model_.save_to(archive, kModelPrefix);
  optimizer_.save_to(archive, model_);
  const GeneratorState generator = generator_state();
  std::ostringstream progress;
  progress << std::setprecision(17) << steps_taken_ << ' ' << best_loss_ << ' ' << generator.seed
           << ' ' << generator.offset << ' ' << random_;
  archive.metadata[kProgressKey] = progress.str();
}

void Trainer::load_from(const Archive& archive) {
  const auto found = archive.metadata.find(kProgressKey);
  std::istringstream progress(found == archive.metadata.end() ? "" : found->second);
  GeneratorState generator;
  progress >> steps_taken_ >> best_loss_ >> generator.seed >> generator.offset >> random_;
  if (!progress || steps_taken_ < 0)
    throw std::runtime_error("the checkpoint's record of its progress is damaged");
  load_model_from(archive);
  optimizer_.load_from(archive, model_);
  draw_apart(generator);
}

void Trainer::load_model_from(const Archive& archive) { model_.load_from(archive, kModelPrefix); }

/// One context in each row, on the CPU. Positions past the text's end have no target.
Trainer::Batch Trainer::batch_of(Ids text, int64_t rows,
                                 const std::function<size_t()>& next_start) const {
  const Tensor both = Tensor::empty({2, rows, settings_.model.context}, DType::i32);
  auto* input = both[0].data<int32_t>();
  auto* target = both[1].data<int32_t>();
  for (int64_t row = 0; row < rows; ++row) {
    const size_t start = next_start();
    for (size_t at = start; at < start + settings_.model.context; ++at) {
      *input++ = at < text.size() ? text[at] : 0;
      *target++ = at + 1 < text.size() ? text[at + 1] : kNoTarget;
    }
  }
  if (divided_) return unbind(divided_->own_part(both, 2));
  const distributed::Share own = group_.share_of(rows);
  return unbind(both.slice(1, own.begin, own.end));
}

Tensor Trainer::loss_on(const Batch& batch, Reduction reduction) const {
  return cross_entropy(model_(batch[0], divided_ ? &*divided_ : nullptr), batch[1],
                       {.ignore_index = kNoTarget, .reduction = reduction});
}

Tensor Trainer::learn_from(const Batch& batch) {
  optimizer_.zero_grad();
  Tensor loss = loss_on(batch, Reduction::mean);
  // The processes' parts of the batch may differ in size, and the mean is over all characters.
  const double weight = static_cast<double>(batch[0].numel() * group_.size()) /
                        static_cast<double>(settings_.batch * settings_.model.context);
  if (weight != 1) loss = loss * weight;
  parallel_.backward(model_.with_balance_losses(loss));
  nn::clip_grad_norm(model_.parameters(), 1);
  optimizer_.step();
  return group_.size() == 1
             ? loss
             : distributed::all_reduce(group_, loss.detach(), distributed::Reduce::mean);
}

}  // namespace char_lm
