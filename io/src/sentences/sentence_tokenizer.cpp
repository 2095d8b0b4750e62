#include <algorithm>
#include <ranges>

#include <ATen/Parallel.h>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/tokenizer_files.h"

#include "sentences/message_form.h"
#include "sentences/pipeline_files.h"

namespace tokengraft {
namespace {

TokenizerSpec spec_for_sentences(const Checkpoint& checkpoint) {
  auto spec = load_tokenizer_spec(checkpoint);
  if (!spec || (spec->vocab.empty() && is_static_model(checkpoint)))
    fail(ErrorKind::not_found, in_quotes(checkpoint.name), " has no tokenizer, so it cannot take text.");
  if (TextPreparation::of(checkpoint).lower_case) spec->lower_case_first();
  return std::move(*spec);
}

/// Nothing if the folder does not tell queries from documents.
std::optional<std::string> prompt_of_role(std::map<std::string, std::string> prompts, TextRole role) {
  auto document = prompts["document"];
  for (const char* name : {"passage", "corpus"}) document = document.empty() ? prompts[name] : document;
  if (role == TextRole::any || (prompts["query"].empty() && document.empty())) return std::nullopt;
  return role == TextRole::query ? prompts["query"] : document;
}

std::int64_t stated_length(const Checkpoint& checkpoint, std::int64_t context) {
  auto length = setting_in<double>(checkpoint, first_stage_file(checkpoint), "max_seq_length");
  if (!length) {
    length = setting_in<double>(checkpoint, kTokenizerConfigFile, "model_max_length");
    // Unasked, sentence-transformers stops there, even if the model reaches further.
    auto trained = setting_in<double>(checkpoint, "config.json", "max_position_embeddings");
    if (!trained && checkpoint.config()["model_type"] == "nomic_bert") trained = 2048;  // Its default.
    if (trained) length = std::min(*trained, length.value_or(*trained));
  }
  return length && *length < static_cast<double>(context) ? std::llround(*length) : context;
}

bool is_model2vec(const Checkpoint& checkpoint) { return checkpoint.tensors.contains("embeddings"); }

std::int64_t static_length(const Checkpoint& checkpoint, const TokenizerSpec& spec) {
  const auto truncation = spec.pipeline.value("truncation", OrderedJson());
  const auto limit = is_model2vec(checkpoint) ? checkpoint.config().value("max_length", OrderedJson(kStaticMaxLength))
                     : truncation.is_object() ? truncation.value("max_length", OrderedJson())
                                              : OrderedJson();
  if (!limit.is_null() && !limit.is_number_integer())
    fail(ErrorKind::damaged, "The model's max_length cannot be ", printable(limit.dump()), ".");
  return limit.is_null() ? kStaticContext : limit.get<std::int64_t>();
}

std::size_t median_token_length(const TokenizerSpec& spec) {
  std::vector<std::size_t> lengths;
  for (const auto& token : spec.tokens_by_id())
    lengths.push_back(std::ranges::count_if(token, [](char byte) { return (byte & 0xC0) != 0x80; }));
  std::ranges::sort(lengths);
  return std::max<std::size_t>((lengths[(lengths.size() - 1) / 2] + lengths[lengths.size() / 2]) / 2, 1);
}

/// Returns whether it had more characters.
bool cut_to_characters(std::string& text, std::size_t most) {
  if (text.size() <= most) return false;
  std::size_t end = 0;
  for (std::size_t count = 0; count < most && end < text.size(); ++count)
    end += first_character(std::string_view(text).substr(end)).size;
  const bool is_longer = end < text.size();
  text.resize(end);
  return is_longer;
}

}  // namespace

std::string first_stage_file(const Checkpoint& checkpoint) {
  for (const auto& file : checkpoint.files) {
    if (file.first.starts_with("sentence_") && file.first.ends_with("_config.json")) return file.first;
  }
  return "";
}

OrderedJson first_stage_object(const Checkpoint& checkpoint, const std::string& pointer) {
  const auto file = first_stage_file(checkpoint);
  const auto config = checkpoint.config(file);
  const OrderedJson::json_pointer place(pointer);
  if (!config.contains(place) || config[place].is_null()) return OrderedJson::object();
  if (!config[place].is_object())
    fail(ErrorKind::damaged, "In ", printable(file), ", ", place.back(), " must be an object.");
  return config[place];
}

TextPreparation TextPreparation::of(const Checkpoint& checkpoint) {
  TextPreparation preparation{
      setting_in<bool>(checkpoint, first_stage_file(checkpoint), "do_lower_case").value_or(false)};
  const auto prompts = checkpoint.config(kPipelineConfigFile).value("prompts", OrderedJson());
  for (const auto& item : prompts.items())
    preparation.prompts[item.key()] = item.value().is_string() ? item.value().get<std::string>() : "";
  return preparation;
}

std::string chosen_prompt(const Checkpoint& checkpoint, const EmbedOptions& options) {
  if (options.prompt && options.prompt_name) fail(ErrorKind::usage, "Give `prompt` or `prompt_name`, not both.");
  if (options.prompt) {
    require_utf8(*options.prompt, "The prompt");
    return *options.prompt;
  }
  const auto prompts = TextPreparation::of(checkpoint).prompts;
  if (const auto own = prompt_of_role(prompts, options.role); own && !options.prompt_name) return *own;
  const auto name = options.prompt_name
                        ? options.prompt_name
                        : setting_in<std::string>(checkpoint, kPipelineConfigFile, "default_prompt_name");
  if (!name) return "";
  if (prompts.contains(*name)) return prompts.at(*name);
  fail(ErrorKind::not_found, "The model has no prompt named ", in_quotes(*name), ". It has ",
       prompts.empty() ? "none" : some_of(prompts | std::views::keys, 20), ". `prompt` takes the text itself.");
}

SentenceTokenizer::SentenceTokenizer(const Checkpoint& checkpoint, std::int64_t context, const EmbedOptions& options)
    : SentenceTokenizer(checkpoint, spec_for_sentences(checkpoint), context, options) {}

SentenceTokenizer::SentenceTokenizer(const Checkpoint& checkpoint, const TokenizerSpec& spec, std::int64_t context,
                                     const EmbedOptions& options)
    : tokenizer_(spec),
      unknown_id_(spec.unknown_id()),
      messages_(MessageForm::of(checkpoint, tokenizer_, options)),
      frame_(messages_ ? messages_->frame(tokenizer_) : tokenizer_.frame()),
      prompt_(messages_ ? "" : chosen_prompt(checkpoint, options)),
      max_len_(options.max_len.value_or(stated_length(checkpoint, context))),
      cuts_start_(setting_in<std::string>(checkpoint, kTokenizerConfigFile, "truncation_side") == "left"),
      is_static_(is_static_model(checkpoint)) {
  if (is_static_) {
    frame_ = {};
    if (!options.max_len) max_len_ = static_length(checkpoint, spec);
    drops_unknown_ = is_model2vec(checkpoint);
    if (drops_unknown_) max_characters_ = static_cast<std::size_t>(max_len_) * median_token_length(spec);
  }
  if (room() < 1 || max_len_ > context)
    fail(ErrorKind::usage, "`max_len` must be from ", max_len_ - room() + 1, " to ", context,
         ", the model's context, not ", max_len_, ".");
}

SentenceTokenizer::Ids SentenceTokenizer::framed(std::span<const std::int64_t> ids) const {
  auto whole = frame_.first;
  whole.insert(whole.end(), ids.begin(), ids.end());
  whole.insert(whole.end(), frame_.second.begin(), frame_.second.end());
  return whole;
}

SentenceTokenizer::Result SentenceTokenizer::encode_for_table(std::span<const std::string> texts) const {
  std::vector<std::string> prepared;
  std::vector<bool> were_cut(texts.size());
  if (!prompt_.empty() || std::ranges::any_of(texts, [&](const auto& text) { return text.size() > max_characters_; })) {
    for (std::size_t i = 0; i < texts.size(); ++i)
      were_cut[i] = cut_to_characters(prepared.emplace_back(prompt_ + texts[i]), max_characters_);
    texts = prepared;
  }
  const int threads = at::in_parallel_region() ? 1 : at::get_num_threads();
  Result result{tokenizer_.encode_batch(texts, {.add_special_tokens = false}, threads)};
  for (std::size_t i = 0; i < texts.size(); ++i) {
    auto& ids = result.documents[i];
    result.truncated += were_cut[i] || std::ssize(ids) > max_len_ ? 1 : 0;
    ids.resize(std::min<std::size_t>(ids.size(), max_len_));
    const auto unknown = unknown_id_.value_or(-1);
    const auto unknowns = std::ranges::count(ids, unknown);
    if (drops_unknown_ && unknowns > 0) std::erase(ids, unknown);
    result.unknown += unknowns;
  }
  return result;
}

SentenceTokenizer::Result SentenceTokenizer::encode(std::span<const std::string> texts) const {
  if (is_static_) return encode_for_table(texts);
  std::vector<std::string> prepared;
  for (const auto& text : texts) prepared.push_back(messages_ ? messages_->render(text) : prompt_ + text);
  Result result{tokenizer_.encode_batch(prepared, {.add_special_tokens = false})};
  for (auto& ids : result.documents) {
    const auto kept = std::min<std::size_t>(ids.size(), messages_ ? max_len_ : room());
    const bool is_cut = kept < ids.size();
    const auto part = std::span(ids).subspan(cuts_start_ ? ids.size() - kept : 0, kept);
    result.truncated += is_cut ? 1 : 0;
    result.unknown += std::ranges::count(part, unknown_id_.value_or(-1));
    ids = messages_ ? Ids(part.begin(), part.end()) : framed(part);
    // A chat that is cut still ends as its template does, since the last token may be the one that is pooled.
    if (messages_ && is_cut) std::ranges::copy_backward(frame_.second, ids.end());
  }
  return result;
}

std::string SentenceTokenizer::kept_text(const std::string& text) const {
  const auto spans = tokenizer_.encode_with_spans(prompt_ + text, {.add_special_tokens = false}).spans;
  if (std::ssize(spans) <= room()) return text;
  const auto in_text = [&](std::size_t offset) { return std::max(offset, prompt_.size()) - prompt_.size(); };
  return cuts_start_ ? text.substr(in_text(spans[spans.size() - room()].begin))
                     : text.substr(0, in_text(spans[room() - 1].end));
}

}  // namespace tokengraft
