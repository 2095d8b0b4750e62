#pragma once

#include "model/module_reader.h"

namespace tokengraft {

/// What an encoder has before, beside and after its layers: see EncoderConfig.
class EncoderParts {
 public:
  explicit EncoderParts(const ModuleReader& top);

  /// The residual stream, from the tokens' rows.
  [[nodiscard]] at::Tensor embed(at::Tensor rows, const PackedTokens& tokens, const Hooks* hooks) const;

  /// What the head takes.
  [[nodiscard]] at::Tensor transform(const at::Tensor& hidden, const Hooks* hooks, const PassOptions& pass) const;

  /// The layer in that. Null without a head, or with one that takes the states as they are.
  [[nodiscard]] const FrozenLinear* transform_layer() const { return transform_.get(); }

  /// Those of positions and of token types that it has.
  [[nodiscard]] std::vector<const FrozenTable*> tables() const;

  /// As AttentionInput has it. May be null.
  [[nodiscard]] const std::shared_ptr<const FrozenValues>& relative_bias() const { return relative_bias_; }

 private:
  EncoderConfig config_;
  std::optional<FrozenTable> positions_;
  std::optional<FrozenTable> token_types_;
  std::shared_ptr<const FrozenNorm> norm_;
  std::shared_ptr<const FrozenValues> relative_bias_;
  std::shared_ptr<const FrozenLinear> transform_;
  std::shared_ptr<const FrozenNorm> transform_norm_;
};

}  // namespace tokengraft
