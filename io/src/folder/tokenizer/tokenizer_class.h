#pragma once

#include <string>

#include "tokengraft/io/tokenizer_update.h"

#include "folder/tokenizer/tokenizer_config.h"

namespace tokengraft {

// transformers 5 rebuilds a tokenizer of a named class from its vocabulary alone. The generic class runs
// tokenizer.json.

inline constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Whether to name the generic class.
bool should_leave_class(const TokenizerConfig& config, const TokenizerUpdate& update);

/// Names it in `config`, and writes out the defaults of the class that `checkpoint` has.
void leave_class(OrderedJson& config, const Checkpoint& checkpoint);

OrderedJson bert_normalizer(const TokenizerConfig& config);

/// The post-processor that puts those tokens around a text.
OrderedJson framing_step(const std::optional<AddedToken>& before, const std::optional<AddedToken>& after,
                         bool repeat_before);

inline OrderedJson pipeline_around(OrderedJson model) {
  return {{"version", "1.0"},         {"truncation", nullptr},     {"padding", nullptr}, {"normalizer", nullptr},
          {"pre_tokenizer", nullptr}, {"post_processor", nullptr}, {"decoder", nullptr}, {"model", std::move(model)}};
}

inline OrderedJson metaspace_step(const char* scheme, bool split) {
  return {{"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", split}};
}

}  // namespace tokengraft
