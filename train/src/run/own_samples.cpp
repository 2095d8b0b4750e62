#include "run/own_samples.h"

#include <algorithm>
#include <random>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat.h"

#include "data/fingerprint.h"

namespace tokengraft {
namespace {

/// Low ids are common tokens, which start a text better than rare ones.
constexpr std::int64_t kOpeningIds = 8000;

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
  if (!tokenizer || !turn_end_id(checkpoint, *tokenizer)) return;

  // Two chats differ only in the message.
  const ChatEncoder chats(checkpoint, *tokenizer);
  const auto framed = [&](const char* message) {
    return chats
        .encode(chats.fitted(OrderedJson::array({{{"role", "user"}, {"content", message}}})),
                {.add_generation_prompt = true})
        .ids;
  };
  const auto one = framed("a");
  const auto other = framed("b");
  Ids before(one.begin(), std::ranges::mismatch(one, other).in1);
  Ids after(std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first.base(), one.end());
  if (before.size() + after.size() >= one.size() || !std::ranges::all_of(before, is_known) ||
      !std::ranges::all_of(after, is_known))
    return;
  before_message_ = std::move(before);
  after_message_ = std::move(after);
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

}  // namespace tokengraft
