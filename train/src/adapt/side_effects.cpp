#include "adapt/side_effects.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/train/evaluate.h"

#include "run/own_samples.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kKeptSamples = 16;
constexpr std::int64_t kSampleTokens = 64;
constexpr std::int64_t kQuestions = 2;
constexpr std::int64_t kQuestionTokens = 24;
constexpr std::int64_t kAnswerTokens = 32;
constexpr std::int64_t kTimedTokens = 12;
constexpr std::int64_t kSamplesToPruneBy = 128;

/// No lot that trains has this seed.
std::uint64_t unseen(std::uint64_t seed) { return ~seed; }

std::vector<std::string> decoded(const Tokenizer& tokenizer, const std::vector<OwnSamples::Ids>& samples) {
  std::vector<std::string> texts;
  texts.reserve(samples.size());
  for (const auto& ids : samples) texts.push_back(tokenizer.decode(ids, {.skip_special_tokens = true}));
  std::erase(texts, "");
  return texts;
}

}  // namespace

Probes choose_probes(const Checkpoint& source, const std::optional<std::filesystem::path>& kept,
                     const std::string& sentence, const LoadOptions& options, std::uint64_t seed) {
  const auto tokenizer = load_tokenizer(source);
  const OwnSamples writer(load_model(source, options), source, {});

  const auto texts = decoded(tokenizer, writer.texts(kept ? kQuestions : kKeptSamples, kSampleTokens, unseen(seed)));
  std::vector<OrderedJson> records;
  for (const auto& text : texts) records.push_back({{"text", text}});
  Probes probes;
  if (kept || !records.empty()) probes.kept = kept ? DataFiles(*kept) : DataFiles::of_records(std::move(records));

  const auto opening = [&](const std::string& text) {
    auto ids = encode_prompt(source, tokenizer, text);
    ids.resize(
        std::min<std::size_t>(ids.size(), std::min<std::int64_t>(kQuestionTokens, stored_config(source).context / 2)));
    return tokenizer.decode(ids);
  };
  for (const auto& question : writer.questions(kQuestions, kQuestionTokens, unseen(seed)))
    probes.prompts.push_back(tokenizer.decode(question.ids));
  for (auto i = probes.prompts.size(); i < std::min<std::size_t>(kQuestions, texts.size()); ++i)
    probes.prompts.push_back(opening(texts[i]));
  probes.prompts.push_back(opening(sentence.substr(0, sentence.rfind(' ', sentence.size() / 3))));
  return probes;
}

Responses respond(const Checkpoint& model, const Probes& probes, const LoadOptions& options) {
  const auto tokenizer = load_tokenizer(model);
  auto decoder = load_model(model, options);
  Responses responses;
  if (probes.kept) {
    ExampleReader examples(*probes.kept, model, decoder->config().vocab_size);
    responses.bits_per_byte = evaluate(*decoder, examples).bits_per_byte();
  }
  std::vector<Prompt> prompts;
  for (const auto& text : probes.prompts) {
    auto& ids = prompts.emplace_back(tokenizer.encode(text, {.add_special_tokens = false})).ids;
    ids.resize(std::clamp<std::int64_t>(std::ssize(ids), 1, decoder->config().context - 1));
  }
  const GenerateOptions greedy{
      .steps = kAnswerTokens, .sampling = {.temperature = 0}, .end_ids = boundary_ids(model, tokenizer).end_ids};
  for (const auto& answer : generate_all(*decoder, prompts, greedy))
    responses.answers.push_back(tokenizer.decode(answer.ids, {.skip_special_tokens = true}) +
                                (answer.stop == StopReason::end_id ? "" : "…"));

  decoder.reset();
  auto narrow = options;
  narrow.set_dtype("bf16");
  const auto timed = generate(*load_model(model, narrow), std::span(prompts.back().ids).first(1),
                              {.steps = kTimedTokens, .sampling = greedy.sampling});
  responses.seconds_per_token =
      timed.decode_seconds / static_cast<double>(std::max<std::size_t>(timed.ids.size() - 1, 1));
  return responses;
}

std::vector<std::string> own_texts(const Checkpoint& source, const LoadOptions& options, std::uint64_t seed) {
  return decoded(load_tokenizer(source),
                 OwnSamples(load_model(source, options), source, {}).mixed(kSamplesToPruneBy, kSampleTokens, seed));
}

}  // namespace tokengraft
