#include "run/own_samples.h"

#include <algorithm>
#include <random>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/io/boundary_ids.h"

#include "data/chat_frame.h"
#include "data/fingerprint.h"

namespace tokengraft {
namespace {

/// Low ids are common tokens, which start a text better than rare ones.
constexpr std::int64_t kOpeningIds = 8000;

/// Samples are written a lot at a time, when they are due, and each trains this often: writing one costs about as much
/// as training on it.
constexpr std::int64_t kLotSize = 32;
constexpr std::int64_t kUses = 2;
constexpr std::int64_t kSampleLength = 128;

}  // namespace

OwnSamples::OwnSamples(std::shared_ptr<const Decoder> model, const Checkpoint& checkpoint, Ids unknown_ids)
    : model_(std::move(model)), unknown_ids_(std::move(unknown_ids)) {
  const auto tokenizer = find_tokenizer(checkpoint);
  const auto is_known = [&](std::int64_t id) {
    return id < model_->config().vocab_size && std::ranges::count(unknown_ids_, id) == 0;
  };
  end_ids_ = boundary_ids(checkpoint, tokenizer).end_ids;
  start_ = start_ids(checkpoint, tokenizer);
  if (!std::ranges::all_of(start_, is_known)) start_.clear();
  const auto frame = tokenizer ? chat_frame(checkpoint, *tokenizer, 1) : std::vector<Ids>();
  if (frame.empty() || !std::ranges::all_of(frame.front(), is_known) || !std::ranges::all_of(frame.back(), is_known))
    return;
  before_message_ = frame.front();
  after_message_ = frame.back();
}

std::vector<Prompt> OwnSamples::openings(std::int64_t count, std::uint64_t seed) const {
  std::mt19937_64 generator(seed);
  std::vector<Prompt> prompts(count);
  for (auto& prompt : prompts) {
    prompt.ids = start_;
    prompt.ids.push_back(static_cast<std::int64_t>(generator() % std::min(kOpeningIds, model_->config().vocab_size)));
  }
  return prompts;
}

std::vector<OwnSamples::Ids> OwnSamples::continued(std::vector<Prompt> prompts, std::int64_t steps,
                                                   std::uint64_t seed) const {
  for (std::size_t i = 0; i < prompts.size(); ++i) prompts[i].seed = Fingerprint().add(seed).add(i).value;
  const detail::ProductChoice fastest(model_->precision(), detail::Products::by_count);
  const auto results = generate_all(*model_, prompts,
                                    {.steps = steps,
                                     .sampling = {.temperature = 1, .barred_ids = unknown_ids_},
                                     .end_ids = end_ids_,
                                     .adapter = none});
  std::vector<Ids> whole;
  for (std::size_t i = 0; i < prompts.size(); ++i)
    std::ranges::copy(results[i].ids, std::back_inserter(whole.emplace_back(prompts[i].ids)));
  return whole;
}

std::vector<OwnSamples::Ids> OwnSamples::texts(std::int64_t count, std::int64_t length, std::uint64_t seed) const {
  return continued(openings(count, seed), std::max<std::int64_t>(length - 2, 1), seed);
}

std::vector<Prompt> OwnSamples::questions(std::int64_t count, std::int64_t length, std::uint64_t seed) const {
  if (before_message_.empty() ||
      std::ssize(before_message_) + length + std::ssize(after_message_) >= model_->config().context)
    return {};
  std::vector<Prompt> prompts;
  for (auto ids : continued(std::vector(count, Prompt{before_message_}), length, ~seed)) {
    if (std::ranges::count(end_ids_, ids.back()) > 0) ids.pop_back();
    ids.insert(ids.end(), after_message_.begin(), after_message_.end());
    prompts.push_back({std::move(ids)});
  }
  return prompts;
}

std::vector<OwnSamples::Ids> OwnSamples::mixed(std::int64_t count, std::int64_t length, std::uint64_t seed) const {
  const auto chats = questions(count / 2, std::max<std::int64_t>(length / 4, 1), seed);
  auto prompts = openings(count, seed);
  for (std::size_t i = 0; i < chats.size(); ++i) prompts[2 * i + 1] = chats[i];
  return continued(std::move(prompts), std::max<std::int64_t>(length - 2, 1), seed);
}

BatchSource endless_samples(OwnSamples writer, std::int64_t seq_len, std::uint64_t seed) {
  struct Lot {
    std::int64_t number = -1;
    std::vector<OwnSamples::Ids> samples;
  };
  const auto each = std::max<std::int64_t>(seq_len / kSampleLength, 1);
  const auto batch = [=, writer = std::move(writer),
                      lot = std::make_shared<Lot>()](std::span<const std::int64_t> items) {
    std::vector<OwnSamples::Ids> documents;
    for (const auto item : items) {
      for (auto turn = item * each; turn < (item + 1) * each; ++turn) {
        if (const auto number = turn / (kLotSize * kUses); number != lot->number)
          *lot = {number,
                  writer.mixed(kLotSize, std::min(seq_len, kSampleLength), Fingerprint().add(seed).add(number).value)};
        documents.push_back(lot->samples[turn % kLotSize]);
      }
    }
    return Batch::of(PackedTokens::pack(documents));
  };
  // Each epoch is one item, and a new one.
  const auto order = [](std::int64_t epoch) { return std::vector{epoch}; };
  return {1, batch, order, {{"data", "own samples"}}};
}

}  // namespace tokengraft
