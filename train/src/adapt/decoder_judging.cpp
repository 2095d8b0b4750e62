#include "adapt/decoder_judging.h"

#include "tokengraft/core/error.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/train/evaluate.h"

#include "adapt/held_out.h"
#include "run/own_samples.h"
#include "teacher/translator.h"

namespace tokengraft {
namespace {

constexpr double kTokensToCompare = 6000;

constexpr std::int64_t kKeptSamples = 16;
constexpr std::int64_t kSampleTokens = 64;
constexpr std::int64_t kQuestions = 2;
constexpr std::int64_t kQuestionTokens = 24;
constexpr std::int64_t kAnswerTokens = 32;
constexpr std::int64_t kTimedTokens = 12;
constexpr std::size_t kCopiedLines = 8;
constexpr std::int64_t kCopiedBytes = 120;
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

/// A model with its tokenizer, each loaded once for all that is asked of it.
struct Judged {
  Judged(const Checkpoint& model, const LoadOptions& options)
      : checkpoint(model), load(options), decoder(load_model(model, options)), tokenizer(load_tokenizer(model)) {}

  const Checkpoint& checkpoint;
  LoadOptions load;
  std::shared_ptr<Decoder> decoder;
  Tokenizer tokenizer;
};

/// A source may lack the chat template that the result takes from a donor.
bool lacks_template_for(const Checkpoint& model, const DataFiles& text) {
  if (!chat_template_sources(model).empty()) return false;
  DocumentReader reader(text);
  auto document = reader.next();
  while (document && document->form != DocumentForm::messages) document = reader.next();
  return document.has_value();
}

void require_scored_text(const Checkpoint& model, const DataFiles& text, std::int64_t rows) {
  ExampleReader examples(text, model, rows);
  std::int64_t bytes = 0;
  while (const auto example = examples.next()) bytes += example->bytes;
  if (bytes == 0) fail(ErrorKind::usage, "It has nothing to score: no text, completion or assistant's reply.");
}

std::optional<double> bits_per_byte(const Decoder& decoder, const Checkpoint& model, const DataFiles& text) {
  if (lacks_template_for(model, text)) return std::nullopt;
  ExampleReader examples(text, model, decoder.config().vocab_size);
  return evaluate(decoder, examples).bits_per_byte();
}

/// Lines of the text, each as the completion of itself. Both copies follow a line end, so that they are cut alike and
/// neither has the first place, whose token models hardly read. Both fit the context, even at a token a byte.
DataFiles repeated_lines(const std::filesystem::path& text, std::int64_t context) {
  constexpr std::int64_t kAroundLines = 4;  // A start token, a space that a tokenizer may add, and two line ends.
  std::vector<OrderedJson> records;
  for (const auto& line :
       long_lines(text, kCopiedLines, std::clamp<std::int64_t>((context - kAroundLines) / 2, 1, kCopiedBytes)))
    records.push_back({{"prompt", '\n' + line + '\n'}, {"completion", line}});
  return DataFiles::of_records(std::move(records));
}

/// What is asked of both models.
struct Probes {
  DataFiles repeats;
  std::vector<std::filesystem::path> further;
  std::optional<DataFiles> kept;
  std::vector<std::string> prompts;  ///< With their special tokens written out.
};

/// One model's results. All scores are in bits per byte.
struct Responses {
  std::optional<double> copying;
  std::vector<std::optional<double>> further;
  std::optional<double> kept;
  std::vector<std::string> answers;
  double seconds_per_token = 0;
};

/// Without text to keep, the source's own samples stand for it. The prompts are questions that the source wrote, and
/// the start of `sentence`.
Probes choose_probes(const Judged& source, const JudgedTexts& texts, const std::string& sentence, std::uint64_t seed) {
  const auto& tokenizer = source.tokenizer;
  const auto context = source.decoder->config().context;
  const OwnSamples writer(source.decoder, source.checkpoint, {});
  Probes probes{.repeats = repeated_lines(texts.held_out, context), .further = texts.further};

  const auto questions = writer.questions(kQuestions, kQuestionTokens, unseen(seed));
  for (const auto& question : questions) probes.prompts.push_back(tokenizer.decode(question.ids));
  std::vector<std::string> samples;
  if (!texts.kept) {
    samples = decoded(tokenizer, writer.texts(kKeptSamples, kSampleTokens, unseen(seed)));
  } else if (questions.empty()) {
    samples = decoded(tokenizer, writer.texts(kQuestions, kQuestionTokens, unseen(seed)));
  }
  std::vector<OrderedJson> records;
  for (const auto& sample : samples) records.push_back({{"text", sample}});
  if (texts.kept || !records.empty())
    probes.kept = texts.kept ? DataFiles(*texts.kept) : DataFiles::of_records(std::move(records));

  const auto opening = [&](const std::string& text) {
    auto ids = encode_prompt(source.checkpoint, tokenizer, text);
    ids.resize(std::min<std::size_t>(ids.size(), std::min(kQuestionTokens, context / 2)));
    return tokenizer.decode(ids);
  };
  for (auto i = probes.prompts.size(); i < std::min<std::size_t>(kQuestions, samples.size()); ++i)
    probes.prompts.push_back(opening(samples[i]));
  probes.prompts.push_back(opening(sentence.substr(0, sentence.rfind(' ', sentence.size() / 3))));
  return probes;
}

std::vector<Prompt> encoded(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  std::vector<Prompt> prompts;
  prompts.reserve(texts.size());
  for (const auto& text : texts) prompts.push_back({tokenizer.encode(text, {.add_special_tokens = false})});
  return prompts;
}

/// The source's prompts, with the markers and the chat template of a model that has another tokenizer.
std::vector<Prompt> translated(std::vector<Prompt> prompts, const Checkpoint& source, const Checkpoint& model) {
  const Notation theirs(source, load_tokenizer_spec(source).value());
  const Notation ours(model, load_tokenizer_spec(model).value());
  const Translator translate(theirs, ours);
  for (auto& prompt : prompts) prompt.ids = translate(prompt.ids).ids;
  return prompts;
}

/// `prompts` are those of the probes, in the model's ids. Its decoder is freed before it is loaded in bf16, to be
/// timed.
Responses respond(Judged model, const Probes& probes, std::vector<Prompt> prompts) {
  const auto& tokenizer = model.tokenizer;
  const auto score = [&](const DataFiles& text) { return bits_per_byte(*model.decoder, model.checkpoint, text); };
  Responses responses{.copying = score(probes.repeats)};
  for (const auto& text : probes.further) responses.further.push_back(score(text));
  if (probes.kept) responses.kept = score(*probes.kept);

  for (auto& prompt : prompts)
    prompt.ids.resize(std::clamp<std::int64_t>(std::ssize(prompt.ids), 1, model.decoder->config().context - 1));
  const GenerateOptions greedy{.steps = kAnswerTokens,
                               .sampling = {.temperature = 0},
                               .end_ids = boundary_ids(model.checkpoint, tokenizer).end_ids};
  for (const auto& answer : generate_all(*model.decoder, prompts, greedy))
    responses.answers.push_back(tokenizer.decode(answer.ids, {.skip_special_tokens = true}) +
                                (answer.stop == StopReason::end_id ? "" : "…"));

  model.decoder.reset();
  model.load.set_dtype("bf16");
  const auto timed = generate(*load_model(model.checkpoint, model.load), std::span(prompts.back().ids).first(1),
                              {.steps = kTimedTokens, .sampling = greedy.sampling});
  responses.seconds_per_token =
      timed.decode_seconds / static_cast<double>(std::max<std::size_t>(timed.ids.size() - 1, 1));
  return responses;
}

}  // namespace

void DecoderAdaptTask::require_scorable(const Path& text) const {
  if (text.extension() == ".txt") return;  // All of plain text is scored.
  const auto& donor = options_.tokenizer;
  const bool takes_template = donor && (options_.draft || !chat_template_sources(*donor).empty());
  if (takes_template) require_scored_text(*donor, text, kMaxRows);
  if (!takes_template || !lacks_template_for(source_, text))
    require_scored_text(source_, text, stored_config(source_).vocab_size);
}

void DecoderAdaptTask::judge(HeldOutScore& score, const Checkpoint& model, const Path& text, const LoadOptions& load,
                             const std::optional<Lora>& lora) {
  const auto decoder = load_model(model, load);
  if (lora) (void)Adapter(decoder, {.lora = lora});
  score.bits_per_byte = bits_per_byte(*decoder, model, text);
}

void DecoderAdaptTask::judge_result(AdaptResult& result, const Checkpoint& model, const JudgedTexts& texts) {
  Judged source(source_, source_load());
  const auto probes =
      choose_probes(source, texts, options_.sample.empty() ? sample : options_.sample, options_.training.trainer.seed);
  auto prompts = encoded(source.tokenizer, probes.prompts);
  const auto before = respond(std::move(source), probes, prompts);
  Judged adapted(model, result_load());
  result.after->bits_per_byte = bits_per_byte(*adapted.decoder, model, texts.held_out);
  prompts = options_.tokenizer ? translated(prompts, source_, model) : encoded(adapted.tokenizer, probes.prompts);
  const auto after = respond(std::move(adapted), probes, std::move(prompts));

  for (std::size_t i = 0; i < probes.further.size(); ++i) {
    result.others[i].before.bits_per_byte = before.further[i];
    result.others[i].after.bits_per_byte = after.further[i];
  }
  const auto seconds = [](const HeldOutScore& score, const Responses& speed) {
    return std::max(static_cast<double>(score.tokens) * speed.seconds_per_token, 1e-9);
  };
  result.effects = SideEffects{.kept_before = before.kept,
                               .kept_after = after.kept,
                               .writing_speedup = seconds(result.before, before) / seconds(*result.after, after),
                               .copying_before = before.copying,
                               .copying_after = after.copying};
  for (std::size_t i = 0; i < probes.prompts.size(); ++i)
    result.effects->answers.push_back({probes.prompts[i], before.answers[i], after.answers[i]});
}

TrainOptions DecoderAdaptTask::short_decoder_run(TrainOptions options) const {
  constexpr std::int64_t kBatchSize = 2;
  constexpr std::int64_t kSeqLen = 128;
  constexpr std::int64_t kLoraRank = 32;
  options.seq_len = options.seq_len.value_or(std::min(kSeqLen, read_decoder_config(source_.config()).context));
  return short_run(std::move(options), kBatchSize, kLoraRank);
}

double DecoderAdaptTask::tokens_to_compare() const { return kTokensToCompare; }

std::vector<std::string> own_texts(const Checkpoint& source, const LoadOptions& options, std::uint64_t seed) {
  return decoded(load_tokenizer(source),
                 OwnSamples(load_model(source, options), source, {}).mixed(kSamplesToPruneBy, kSampleTokens, seed));
}

}  // namespace tokengraft
