#include "adapt/decoder_judging.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/train/evaluate.h"

#include "run/own_samples.h"

namespace tokengraft {
namespace {

constexpr double kTokensToCompare = 6000;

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

/// What is asked of both models.
struct Probes {
  std::optional<DataFiles> kept;
  std::vector<std::string> prompts;  ///< With their special tokens written out.
};

/// One model's results.
struct Responses {
  std::optional<double> bits_per_byte;
  std::vector<std::string> answers;
  double seconds_per_token = 0;
};

/// The end of `kept` if there is one, else the source's own samples; questions that it wrote; and the start of
/// `sentence`.
Probes choose_probes(const Checkpoint& source, const std::shared_ptr<Decoder>& decoder,
                     const std::optional<std::filesystem::path>& kept, const std::string& sentence,
                     std::uint64_t seed) {
  const auto tokenizer = load_tokenizer(source);
  const OwnSamples writer(decoder, source, {});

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

/// `decoder` is freed before the model is loaded in bf16, to be timed.
Responses respond(const Checkpoint& model, std::shared_ptr<Decoder> decoder, const Probes& probes,
                  const LoadOptions& options) {
  const auto tokenizer = load_tokenizer(model);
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

}  // namespace

void DecoderAdaptTask::judge(HeldOutScore& score, const Checkpoint& model, const std::filesystem::path& text,
                             const LoadOptions& load, const std::optional<Lora>& lora) {
  const auto decoder = load_model(model, load);
  if (lora) (void)Adapter(decoder, {.lora = lora});
  ExampleReader examples(text, model, decoder->config().vocab_size);
  const auto result = evaluate(*decoder, examples);
  if (result.bytes == 0) fail(ErrorKind::usage, "The held-out text has nothing to score.");
  score.bits_per_byte = result.bits_per_byte();
}

void DecoderAdaptTask::compare(AdaptResult& result, const Checkpoint& model, const std::optional<Path>& kept) const {
  if (options_.on_stage) options_.on_stage("Comparing it with the source");
  auto decoder = load_model(source_, source_load());
  const auto probes = choose_probes(source_, decoder, kept, options_.sample.empty() ? sample : options_.sample,
                                    options_.training.trainer.seed);
  const auto before = respond(source_, std::move(decoder), probes, source_load());
  const auto after = respond(model, load_model(model, result_load()), probes, result_load());
  auto& effects = result.effects.emplace(SideEffects{before.bits_per_byte, after.bits_per_byte});
  for (std::size_t i = 0; i < probes.prompts.size(); ++i)
    effects.answers.push_back({probes.prompts[i], before.answers[i], after.answers[i]});
  const auto seconds = [](const HeldOutScore& score, const Responses& speed) {
    return std::max(static_cast<double>(score.tokens) * speed.seconds_per_token, 1e-9);
  };
  effects.writing_speedup = seconds(result.before, before) / seconds(*result.after, after);
}

double DecoderAdaptTask::tokens_to_compare() const { return kTokensToCompare; }

std::vector<std::string> own_texts(const Checkpoint& source, const LoadOptions& options, std::uint64_t seed) {
  return decoded(load_tokenizer(source),
                 OwnSamples(load_model(source, options), source, {}).mixed(kSamplesToPruneBy, kSampleTokens, seed));
}

}  // namespace tokengraft
