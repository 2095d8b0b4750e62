#include "tokengraft/train/static_model.h"

#include <ranges>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/add_tokens.h"
#include "tokengraft/surgery/statistics.h"
#include "tokengraft/train/embedder.h"

#include "embed/block_embedder.h"
#include "embed/static_fit.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kLotTokens = 8192;
constexpr std::int64_t kFewestTeacherTokens = 1000;

/// Gemma 3's image token lies past its table, so the model has no vector for it.
void drop_ids_from(TokenizerSpec& spec, std::int64_t rows) {
  std::erase_if(spec.vocab, [&](const VocabEntry& entry) { return entry.id >= rows; });
  std::erase_if(spec.added_tokens, [&](const AddedToken& token) { return token.id >= rows; });
}

/// Adds the words that have no row yet, as `add_tokens` does, and returns them in the order of their ids.
std::vector<std::string> add_words(TokenizerSpec& spec, const Tokenizer& old, std::vector<std::string> words) {
  const auto unknown = spec.unknown_id();
  std::vector<std::string> unread;
  std::erase_if(words, [&](const std::string& word) {
    const auto ids = old.encode(word, {.add_special_tokens = false});
    const bool is_unread = std::ranges::count(ids, unknown.value_or(-1)) == std::ssize(ids);
    if (ids.empty() || old.id_of(word) || (ids.size() == 1 && !is_unread)) return true;
    if (is_unread) unread.push_back(word);
    return false;
  });
  if (words.empty()) return words;
  if (!unread.empty())
    warn(concat("The model cannot spell these, so their rows start from its unknown token's vector: ", some_of(unread),
                "."));

  const auto own_ids = spec.id_count();
  auto edit = add_tokens(Vocabulary{.rows = own_ids, .tokenizer = spec}, words, {.init = {.method = "mean"}});
  spec = std::move(edit.tokenizer->spec);
  // The space before a word would be a token of its own here, and would count in the mean.
  if (find_step(spec, "pre_tokenizer", "ByteLevel") != nullptr) {
    for (auto& token : spec.added_tokens) token.lstrip = token.lstrip || token.id >= own_ids;
  }
  const auto added = edit.added | std::views::keys;
  return {added.begin(), added.end()};
}

/// Runs the model on lists of the table's ids, and tells how far it has come.
class TableTeacher {
 public:
  /// The ids from `own_ids` up are those of `words`.
  TableTeacher(const Embedder& embedder, std::int64_t own_ids, const std::vector<std::string>& words)
      : embedder_(embedder), own_ids_(own_ids) {
    for (const auto& word : words)
      spellings_.push_back(embedder.tokenizer().tokenizer().encode(' ' + word, {.add_special_tokens = false}));
  }

  void add(std::span<const std::int64_t> ids) {
    SentenceTokenizer::Ids spelled;
    for (const auto& id : ids) {
      const auto own = id < own_ids_ ? std::span(&id, 1) : std::span(spellings_[id - own_ids_]);
      spelled.insert(spelled.end(), own.begin(), own.end());
    }
    spelled.resize(std::min(std::ssize(spelled), embedder_.tokenizer().room()));
    tokens_ += std::ssize(documents_.emplace_back(embedder_.tokenizer().framed(spelled)));
  }

  [[nodiscard]] std::int64_t tokens() const { return tokens_; }

  /// One for each list that was added.
  [[nodiscard]] at::Tensor vectors(const std::function<void(double)>& on_progress) const {
    auto all = at::empty({std::ssize(documents_), embedder_.dims()});
    std::int64_t done = 0;
    for (auto next = documents_.begin(); next != documents_.end();) {
      const auto first = next;
      for (const auto full = done + kLotTokens; next != documents_.end() && done < full; ++next)
        done += std::ssize(*next);
      const auto made = embedder_.embed_ids({first, next});
      require_finite_vectors(made);
      all.narrow(0, first - documents_.begin(), next - first).copy_(made);
      if (on_progress) on_progress(static_cast<double>(done) / static_cast<double>(tokens_));
    }
    return all;
  }

 private:
  const Embedder& embedder_;
  std::int64_t own_ids_;
  TokenLists spellings_;
  TokenLists documents_;
  std::int64_t tokens_ = 0;
};

/// `spec` has the model's own tokens, and then `words`.
at::Tensor table_of(const Embedder& embedder, const TokenizerSpec& spec, const std::vector<std::string>& words,
                    std::int64_t dims, const StaticOptions& options) {
  const auto own_ids = spec.id_count() - std::ssize(words);
  TableTeacher teacher(embedder, own_ids, words);
  for (std::int64_t id = 0; id < own_ids; ++id) teacher.add({&id, 1});
  const auto token_tokens = teacher.tokens();
  FittingTexts texts;
  if (options.corpus) {
    const auto& tokenizer = embedder.tokenizer();
    texts = choose_fitting_texts(*options.corpus, spec, options.teacher_tokens.value_or(kDefaultTeacherTokens),
                                 tokenizer.max_len() - tokenizer.room(), tokenizer.room());
  }
  for (const auto* kind : {&texts.lines, &texts.probes}) {
    for (const auto& ids : *kind) teacher.add(ids);
  }
  auto vectors = teacher.vectors(options.on_progress);
  const auto tokens = at::cat({vectors.slice(0, 0, own_ids), embedder.embed(words).vectors});
  if (!options.corpus) {
    vectors.reset();
    const auto [mean, covariance] = fit_moments(RowSource::of(tokens));
    return tokens.sub_(mean.to(at::kFloat)).mm(principal_axes(covariance, dims)).mul_(rarity_weights(tokens.size(0)));
  }
  auto text_vectors = std::exchange(vectors, {}).slice(0, own_ids);
  auto [rows, report] = fit_rows(texts, std::move(text_vectors), tokens, dims);
  report.teacher_tokens = teacher.tokens() - token_tokens;
  if (options.on_fitted) options.on_fitted(report);
  return rows;
}

}  // namespace

Checkpoint static_model(const Checkpoint& base, const StaticOptions& options) {
  require_static_dtype(options.stored_dtype);
  if (options.teacher_tokens && !options.corpus) fail(ErrorKind::usage, "`teacher_tokens` needs `corpus`.");
  if (options.teacher_tokens.value_or(kDefaultTeacherTokens) < kFewestTeacherTokens)
    fail(ErrorKind::usage, "`teacher_tokens` must be at least ", kFewestTeacherTokens, ".");
  if (is_static_model(base)) {
    fail(ErrorKind::unsupported, in_quotes(base.name),
         " is a static model already. Name the model that it was made "
         "from; 'train' trains it on pairs, and 'convert' stores it in another dtype.");
  }
  const Embedder embedder(base, {.prompt = "", .normalize = false}, options.load, options.adapter);
  const auto dims = options.dims.value_or(std::min(kDefaultStaticDims, embedder.dims()));
  if (dims < 1 || dims > embedder.dims())
    fail(ErrorKind::usage, "`dims` must be from 1 to the model's ", embedder.dims(), ", not ", dims, ".");
  const auto& source = embedder.opened().checkpoint;
  auto spec = load_tokenizer_spec(source).value();
  drop_ids_from(spec, embedder.model()->config().vocab_size);
  if (std::ranges::count(spec.tokens_by_id(), "") > 0)
    fail(ErrorKind::unsupported, "Some ids have no token, and model2vec needs one for each.");
  if (TextPreparation::of(source).lower_case) spec.lower_case_first();
  for (const char* stage : {"post_processor", "padding"}) spec.pipeline[stage] = nullptr;
  // model2vec reads the limit in config.json, and sentence-transformers here.
  spec.pipeline["truncation"] = {
      {"direction", "Right"}, {"max_length", kStaticMaxLength}, {"strategy", "LongestFirst"}, {"stride", 0}};

  const auto words = add_words(spec, embedder.tokenizer().tokenizer(), options.vocabulary);
  const auto rows = table_of(embedder, spec, words, dims, options);
  // model2vec drops the unknown token. With a row of zeros, sentence-transformers gives the same vectors.
  if (const auto unknown = spec.unknown_id()) rows[*unknown].zero_();

  Checkpoint model{.format = "safetensors", .other_sources = embedder.sources()};
  if (options.corpus) std::ranges::copy(options.corpus->files, std::back_inserter(model.other_sources));
  model.files["tokenizer.json"] = Bytes::of_text(spec.dump());
  model.set_config({{"model_type", "model2vec"},
                    {"architectures", {"StaticModel"}},
                    {"hidden_dim", dims},
                    {"apply_pca", dims},
                    {"sif_coefficient", kZipfSmoothing},
                    {"max_length", kStaticMaxLength},
                    {"normalize", true}});
  model.files["modules.json"] = two_stages(".", "StaticEmbedding", "Normalize");
  if (auto card = ModelCard::inherited(base)) {
    card->library_name = "model2vec";
    card->pipeline_tag = "sentence-similarity";
    card->steps.push_back(concat("Made a static model of it", options.adapter ? " and an adapter" : "",
                                 ": one vector of ", dims, " numbers for each of ", rows.size(0), " tokens",
                                 options.corpus ? ", fitted to its vectors of a corpus." : "."));
    card->give_to(model, base);
  }
  return with_static_rows(std::move(model), rows, options.stored_dtype);
}

}  // namespace tokengraft
