#include "architectures/model_config.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"

#include "architectures/default_ids.h"

namespace tokengraft {
namespace {

using VisitId = std::function<void(const std::string&, OrderedJson&)>;

void visit_ids(OrderedJson& value, const std::string& key, const VisitId& visit) {
  if (value.is_number_integer() && value >= 0) return visit(key, value);
  if (!value.is_structured()) return;
  for (auto& inner : value) visit_ids(inner, key, visit);
}

/// Another modality's config has ids of its own, but it may name the text's placeholder for its input too.
void visit_placeholders(OrderedJson& config, const VisitId& visit) {
  for (auto item = config.begin(); item != config.end(); ++item) {
    const auto& key = item.key();
    const bool names_placeholder = std::ranges::any_of(std::array{"image_", "video_", "audio_", "vision_", "tts_text_"},
                                                       [&](const char* start) { return key.starts_with(start); });
    if (names_placeholder && is_token_id_key(key)) visit_ids(*item, key, visit);
  }
}

}  // namespace

bool is_vocab_size_key(const std::string& key) {
  static const std::set<std::string> keys = {"vocab_size",
                                             "src_vocab_size",
                                             "tgt_vocab_size",
                                             "encoder_vocab_size",
                                             "decoder_vocab_size",
                                             "padded_vocab_size",
                                             "vocab_size_per_layer_input",
                                             "n_words"};
  return keys.contains(key);
}

bool is_other_modality(const std::string& key) {
  return std::ranges::any_of(std::array{"vision", "image", "audio", "speech", "codec", "vq_", "talker", "token2wav",
                                        "depth_decoder", "quantization"},
                             [&](const char* start) { return key.starts_with(start); });
}

bool is_token_id_key(const std::string& key) {
  static const std::set<std::string> lists = {"suppress_tokens", "begin_suppress_tokens",
                                              "bad_words_ids",   "force_words_ids",
                                              "lang_to_id",      "task_to_id",
                                              "vocabulary_map",  "text_decoder_lang_to_code_id",
                                              "bos_index",       "eos_index",
                                              "pad_index",       "unk_index",
                                              "mask_index",      "im_start_id",
                                              "im_end_id",       "im_newline_id"};
  // These count in the tables of speech codes.
  if (key.starts_with("codebook_") || key.starts_with("t2u_") || key.starts_with("tts_codec_") ||
      key.starts_with("codec_"))
    return false;
  return key.ends_with("_token_id") || key.ends_with("_token_ids") || key.ends_with("_token_index") ||
         lists.contains(key);
}

bool is_role_id_key(const std::string& key) {
  return std::ranges::any_of(std::array{"bos", "eos", "pad", "unk", "cls", "sep", "mask"},
                             [&](const std::string& role) { return key == role + "_token_id"; });
}

bool is_token_sequence_key(const std::string& key) {
  return key == "bad_words_ids" || key == "force_words_ids" || key == "sequence_bias";
}

void for_each_token_id(OrderedJson& config, const VisitId& visit) {
  for (auto item = config.begin(); item != config.end(); ++item) {
    const auto& key = item.key();
    if (is_token_id_key(key)) {
      visit_ids(*item, key, visit);
    } else if (item->is_array() && (key == "forced_decoder_ids" || key == "sequence_bias")) {
      for (auto& pair : *item) {  // [position, id] or [ids, bias]
        if (pair.is_array() && pair.size() == 2) visit_ids(pair[key == "sequence_bias" ? 0 : 1], key, visit);
      }
    } else if (item->is_object()) {
      is_other_modality(key) ? visit_placeholders(*item, visit) : for_each_token_id(*item, visit);
    }
  }
}

std::vector<std::pair<std::string, std::int64_t>> configured_token_ids(const Checkpoint& checkpoint) {
  std::vector<std::pair<std::string, std::int64_t>> ids;
  for (const char* file : {"config.json", "generation_config.json"}) {
    auto config = checkpoint.config(file);
    fill_in_default_ids(config);
    for_each_token_id(config, [&](const std::string& key, const OrderedJson& id) {
      if (id < kMaxTokenIds) ids.emplace_back(key, id.get<std::int64_t>());
    });
  }
  return ids;
}

std::set<std::int64_t> stated_vocab_sizes(const OrderedJson& config) {
  std::set<std::int64_t> sizes;
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item->is_object() && !is_other_modality(item.key())) sizes.merge(stated_vocab_sizes(*item));
    if (item->is_number_integer() && is_vocab_size_key(item.key())) sizes.insert(item->get<std::int64_t>());
  }
  return sizes;
}

}  // namespace tokengraft
