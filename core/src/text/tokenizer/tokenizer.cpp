#include "tokengraft/core/tokenizer.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <set>
#include <thread>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/error.h"

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/models/model.h"
#include "text/tokenizer/models/vocabulary.h"
#include "text/tokenizer/models/word_cache.h"
#include "text/tokenizer/stages/decoders.h"
#include "text/tokenizer/stages/normalizers.h"
#include "text/tokenizer/stages/post_processor.h"
#include "text/tokenizer/stages/pre_tokenizers.h"

namespace tokengraft {

using namespace tokenizing;

namespace {

constexpr std::size_t kMaxWordBytes = std::size_t{1} << 28;

/// Less text than this is not worth a thread.
constexpr std::size_t kBytesPerThread = 1 << 14;

AddedTokenMatcher matcher_for(const TokenizerSpec& spec, const Vocabulary& vocabulary, bool normalized) {
  std::vector<AddedToken> tokens;
  for (const auto& token : spec.added_tokens) {
    if (token.normalized != normalized) continue;
    tokens.push_back(token);
    if (normalized) tokens.back().content = vocabulary.working_form(token.id).value();
  }
  return AddedTokenMatcher(std::move(tokens));
}

/// Whether a text's ids are those of the runs between its spaces, tabs and line ends, each encoded alone.
bool ends_all_at_spaces(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  const auto are_all = [](const std::vector<Component>& steps, const std::set<std::string>& types) {
    return std::ranges::all_of(steps, [&](const Component& step) { return types.contains(step.text("type")); });
  };
  const auto holds_space = [&](const AddedToken& token) {
    bool found = false;
    for_each_character(token.normalized ? vocabulary.working_form(token.id).value() : token.content,
                       [&](std::int32_t code, std::size_t, std::size_t) { found = found || is_space(code); });
    return found;
  };
  const auto cuts = Component::steps(spec.pipeline, "pre_tokenizer", "pretokenizers");
  return !cuts.empty() && are_all(cuts, {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}) &&
         are_all(Component::steps(spec.pipeline, "normalizer", "normalizers"),
                 {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"}) &&
         std::ranges::none_of(spec.added_tokens, holds_space);
}

}  // namespace

struct Tokenizer::Stages {
  explicit Stages(const TokenizerSpec& spec)
      : normalizer(spec.pipeline),
        pre_tokenizer(spec.pipeline),
        post_processor(spec.pipeline),
        decoder(spec.pipeline),
        vocabulary(spec, normalizer),
        raw_tokens(matcher_for(spec, vocabulary, false)),
        normalized_tokens(matcher_for(spec, vocabulary, true)),
        model(Model::create(spec, vocabulary.model_ids())),
        caches_runs(ends_all_at_spaces(spec, vocabulary)) {}

  /// Everything ahead of the model: `on_added(piece, id)` gets the added tokens, and `on_word` what lies between.
  template <class OnAdded>
  void split(std::string_view text, const TextSpan* origins, const OnAdded& on_added, const PieceSink& on_word,
             std::span<const std::size_t> literal = {}) const {
    const auto after_normalizer = [&](const Piece& piece, std::int32_t id) {
      id == kAbsent ? pre_tokenizer.split(piece, on_word) : on_added(piece, id);
    };
    const auto normalized = [&](const Piece& piece) {
      normalized_tokens.split(piece, std::cref(after_normalizer), literal);
    };
    const auto before_normalizer = [&](const Piece& piece, std::int32_t id) {
      id == kAbsent ? normalizer.normalize(piece, std::cref(normalized)) : on_added(piece, id);
    };
    raw_tokens.split({text, origins, text.empty() ? 0 : character_at(text, 0).size}, std::cref(before_normalizer),
                     literal);
  }

  void run_model(std::string_view word, std::vector<Token>& tokens) const {
    if (word.size() > kMaxWordBytes) {
      fail(ErrorKind::limit, "The text has a run of ", word.size(),
           " bytes that the tokenizer does not split; the limit is ", kMaxWordBytes, ". Cut it into documents.");
    }
    tokens.clear();
    if (!word.empty()) model->encode(word, tokens);
  }

  /// Overwrites `ids`. `tokens` is only room to work in.
  void encode(std::string_view text, const EncodeOptions& options, WordCache& cache, std::vector<Token>& tokens,
              std::vector<std::int64_t>& ids) const {
    ids.clear();
    if (options.add_special_tokens) ids = post_processor.before;
    const auto add_token = [&](const Piece&, std::int32_t id) { ids.push_back(id); };
    const auto add_word = [&](const Piece& word) {
      pre_tokenizer.defers_spelling() ? run_model(to_byte_level(word.text), tokens) : run_model(word.text, tokens);
      for (const auto& token : tokens) ids.push_back(token.id);
    };
    if (caches_runs) {
      const auto add_run = [&](std::string_view run) { split(run, nullptr, add_token, std::cref(add_word)); };
      cache.append_runs(text, ids, std::cref(add_run));
    } else {
      const auto add_new = [&](std::string_view word) { add_word({word}); };
      const WordCache::Encode on_new = std::cref(add_new);
      const auto on_word = [&](const Piece& word) { cache.append(word.text, ids, on_new); };
      split(text, nullptr, add_token, std::cref(on_word));
    }
    if (options.add_special_tokens) ids.insert(ids.end(), post_processor.after.begin(), post_processor.after.end());
  }

  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
  Vocabulary vocabulary;
  AddedTokenMatcher raw_tokens;
  AddedTokenMatcher normalized_tokens;
  std::unique_ptr<const Model> model;
  bool caches_runs;  ///< The caches hold raw runs between blanks, which then skip every stage, and not words.
  mutable WordCachePool caches;
};

Tokenizer::Tokenizer(const TokenizerSpec& spec) : stages_(std::make_shared<Stages>(spec)) {}

std::vector<std::int64_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  require_utf8(text, "The text");
  std::vector<std::int64_t> ids;
  std::vector<Token> tokens;
  stages_->caches.lend([&](WordCache& cache) { stages_->encode(text, options, cache, tokens, ids); });
  return ids;
}

std::pair<std::vector<std::int64_t>, std::vector<std::int64_t>> Tokenizer::frame() const {
  return {stages_->post_processor.before, stages_->post_processor.after};
}

std::string Tokenizer::normalize(std::string_view text) const {
  require_utf8(text, "The text");
  std::string normal;
  if (!text.empty())
    stages_->normalizer.normalize({text, nullptr, character_at(text, 0).size},
                                  [&](const Piece& piece) { normal = piece.text; });
  return normal;
}

Encoding Tokenizer::encode_with_spans(std::string_view text, const EncodeOptions& options,
                                      std::span<const std::size_t> literal) const {
  require_utf8(text, "The text");
  std::vector<TextSpan> origins;
  origins.reserve(text.size());
  for_each_character(text,
                     [&](std::int32_t, std::size_t begin, std::size_t end) { origins.resize(end, {begin, end}); });

  Encoding encoding;
  const auto add = [&](std::int64_t id, TextSpan span) {
    encoding.ids.push_back(id);
    encoding.spans.push_back(span);
  };
  const auto add_frame = [&](const std::vector<std::int64_t>& ids) {
    if (options.add_special_tokens) std::ranges::for_each(ids, [&](std::int64_t id) { add(id, {}); });
  };
  std::vector<Token> tokens;
  const auto add_word = [&](const Piece& word) {
    stages_->run_model(word.text, tokens);
    for (const auto& token : tokens) add(token.id, word.origin(token.begin, std::max(token.end, token.begin + 1)));
  };
  add_frame(stages_->post_processor.before);
  stages_->split(
      text, origins.data(), [&](const Piece& piece, std::int32_t id) { add(id, piece.origin(0, piece.text.size())); },
      [&](const Piece& word) {
        if (!stages_->pre_tokenizer.defers_spelling()) return add_word(word);
        Rewrite spelling(word);
        spell_bytes(word, spelling);
        add_word(spelling.piece());
      },
      literal);
  add_frame(stages_->post_processor.after);
  return encoding;
}

std::vector<std::vector<std::int64_t>> Tokenizer::encode_batch(std::span<const std::string> texts,
                                                               const EncodeOptions& options, int threads) const {
  if (threads < 0) fail(ErrorKind::usage, "The number of threads must not be negative, but is ", threads, ".");
  std::size_t bytes = 0;
  for (const auto& text : texts) bytes += text.size();
  const std::size_t allowed = threads > 0 ? threads : std::thread::hardware_concurrency();
  const auto workers = std::max<std::size_t>(1, std::min({allowed, texts.size(), bytes / kBytesPerThread}));
  const auto stride = std::clamp<std::size_t>(texts.size() / (workers * 16), 1, 256);

  std::vector<std::vector<std::int64_t>> results(texts.size());
  std::atomic<std::size_t> next = 0;
  // Texts are handed out in order and a worker finishes its share, so the first bad text is always met.
  using Failure = std::pair<std::size_t, std::exception_ptr>;
  std::vector<Failure> failures(workers, {texts.size(), nullptr});
  const auto work = [&](Failure& failure) {
    std::size_t index = 0;
    try {
      stages_->caches.lend([&](WordCache& cache) {
        std::vector<Token> tokens;
        std::vector<std::int64_t> ids;
        while ((index = next.fetch_add(stride)) < texts.size()) {
          for (const auto end = std::min(index + stride, texts.size()); index < end; ++index) {
            if (!is_utf8(texts[index])) require_utf8(texts[index], "Text " + std::to_string(index));
            stages_->encode(texts[index], options, cache, tokens, ids);
            results[index] = ids;
          }
        }
      });
    } catch (...) {
      failure = {std::min(index, texts.size() - 1), std::current_exception()};
      next = texts.size();
    }
  };
  {
    std::vector<std::jthread> others;
    for (std::size_t worker = 1; worker < workers; ++worker) others.emplace_back(work, std::ref(failures[worker]));
    work(failures[0]);
  }
  if (const auto first = std::ranges::min(failures, {}, &Failure::first).second) std::rethrow_exception(first);
  return results;
}

std::vector<std::string> Tokenizer::pre_tokens(std::string_view text) const {
  require_utf8(text, "The text");
  std::vector<std::string> words;
  stages_->split(
      text, nullptr, [](const Piece&, std::int32_t) {},
      [&](const Piece& word) {
        words.push_back(stages_->pre_tokenizer.defers_spelling() ? to_byte_level(word.text) : std::string(word.text));
      });
  return words;
}

std::vector<std::int64_t> Tokenizer::encode_pre_token(std::string_view word) const {
  require_utf8(word, "The word");
  std::vector<Token> tokens;
  stages_->run_model(word, tokens);
  std::vector<std::int64_t> ids(tokens.size());
  std::ranges::transform(tokens, ids.begin(), &Token::id);
  return ids;
}

std::string Tokenizer::decode(std::span<const std::int64_t> ids, const DecodeOptions& options) const {
  Decoder::Tokens tokens;
  tokens.reserve(ids.size());
  for (const auto id : ids) {
    const auto token = stages_->vocabulary.working_form(id);
    if (token && !(options.skip_special_tokens && is_special(id))) tokens.emplace_back(*token);
  }
  return stages_->decoder.decode(std::move(tokens));
}

std::optional<std::int64_t> Tokenizer::id_of(std::string_view token) const { return stages_->vocabulary.id_of(token); }

std::optional<std::string_view> Tokenizer::token_of(std::int64_t id) const { return stages_->vocabulary.token_of(id); }

bool Tokenizer::is_special(std::int64_t id) const { return stages_->vocabulary.is_special(id); }

std::int64_t Tokenizer::id_count() const { return stages_->vocabulary.id_count(); }

}  // namespace tokengraft
