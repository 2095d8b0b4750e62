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

#include "embed/static_table.h"

namespace tokengraft {
namespace {

constexpr double kSmoothing = 1e-4;
constexpr std::int64_t kLotTokens = 2048;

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

at::Tensor token_vectors(const Embedder& embedder, std::int64_t ids, const StaticOptions& options) {
  auto vectors = at::empty({ids, embedder.dims()});
  for (std::int64_t begin = 0; begin < ids; begin += kLotTokens) {
    std::vector<SentenceTokenizer::Ids> documents;
    for (auto id = begin; id < std::min(ids, begin + kLotTokens); ++id)
      documents.push_back(embedder.tokenizer().framed({&id, 1}));
    vectors.narrow(0, begin, std::ssize(documents)).copy_(embedder.embed_ids(documents));
    if (options.on_progress) options.on_progress(static_cast<double>(begin) / static_cast<double>(ids));
  }
  return vectors;
}

/// On the directions of most variance, each with its largest coordinate positive.
at::Tensor principal_components(const at::Tensor& vectors, std::int64_t dims) {
  const auto [mean, covariance] = fit_moments(RowSource::of(vectors));
  const auto directions = std::get<1>(at::linalg_eigh(covariance)).flip(1).narrow(1, 0, dims);
  const auto signs = directions.gather(0, directions.abs().argmax(0, /*keepdim=*/true)).sign();
  return vectors.sub_(mean.to(at::kFloat)).mm((directions * signs).to(at::kFloat));
}

at::Tensor rarity_weights(std::int64_t ids) {
  const auto frequencies = at::arange(2, ids + 2, at::kDouble).reciprocal();
  return (kSmoothing / (kSmoothing + frequencies / frequencies.sum())).to(at::kFloat).unsqueeze(1);
}

}  // namespace

Checkpoint static_model(const Checkpoint& base, const StaticOptions& options) {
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
  for (const char* stage : {"post_processor", "padding", "truncation"}) spec.pipeline[stage] = nullptr;

  const auto own_ids = spec.id_count();
  const auto words = add_words(spec, embedder.tokenizer().tokenizer(), options.vocabulary);
  auto rows =
      principal_components(at::cat({token_vectors(embedder, own_ids, options), embedder.embed(words).vectors}), dims);
  rows.mul_(rarity_weights(rows.size(0)));
  // model2vec drops the unknown token. With a row of zeros, sentence-transformers gives the same vectors.
  if (const auto unknown = spec.unknown_id()) rows[*unknown].zero_();

  Checkpoint model{
      .format = "safetensors", .tensors = {{"embeddings", LazyTensor(rows)}}, .other_sources = embedder.sources()};
  model.files["tokenizer.json"] = Bytes::of_text(spec.dump());
  model.set_config({{"model_type", "model2vec"},
                    {"architectures", {"StaticModel"}},
                    {"hidden_dim", dims},
                    {"apply_pca", dims},
                    {"sif_coefficient", kSmoothing},
                    {"max_length", kStaticMaxLength},
                    {"normalize", true},
                    {"embedding_dtype", "float32"}});
  model.files["modules.json"] = two_stages(".", "StaticEmbedding", "Normalize");
  if (auto card = ModelCard::inherited(base)) {
    card->library_name = "model2vec";
    card->pipeline_tag = "sentence-similarity";
    card->steps.push_back(concat("Made a static model of it", options.adapter ? " and an adapter" : "",
                                 ": one vector of ", dims, " numbers for each of ", rows.size(0), " tokens."));
    card->give_to(model, base);
  }
  return model;
}

}  // namespace tokengraft
