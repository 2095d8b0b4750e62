#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tokengraft/surgery/row_init.h"

// The recipes that make a new row a weighted sum of old ones.

namespace tokengraft {

struct Term {
  std::int64_t id = 0;
  float weight = 0;
};

/// Empty where a recipe has nothing to offer.
using Mixture = std::vector<Term>;

/// Gives a mixture for each of `request.ids`.
using Mixer = std::function<std::vector<Mixture>(const RowRequest& request)>;

/// Makes rows from `mixer`'s mixtures, and leaves those that have none to `otherwise`.
std::shared_ptr<const RowInitializer> mixing(Mixer mixer, std::shared_ptr<const RowInitializer> otherwise);

/// The rows of `ids`, which rise, as F32.
at::Tensor gather_rows(const RowSource& table, std::span<const std::int64_t> ids);

/// The place of `id` among `tokens`, whose ids rise; null if it is not there.
const NewToken* find_token(const std::vector<NewToken>& tokens, std::int64_t id);

/// Mixes four old rows, drawn at random, for each of `ids`, which rise; without them, for every id.
Mixer blend_mixer(std::uint64_t seed, std::optional<std::vector<std::int64_t>> ids = std::nullopt);

/// How much each piece counts against the one before it.
struct PieceDecay {
  double input = 1;
  double tied = 0.5;
  double head = 0.5;  ///< Of an untied head, and its bias.
};

/// A tokenizer that we cannot run gives no pieces, which is an error if the user asked for them.
enum class PiecesNeed : std::uint8_t { asked_for, by_default };

/// Mixes the pieces that the old tokenizer cuts each token into. A row that would be a twin of another gets a share of
/// `parting`'s mixture, if that is given.
Mixer piece_mixer(const TokenizerSpec& old, std::vector<NewToken> tokens, PiecesNeed need, PieceDecay decay,
                  Mixer parting = nullptr);

/// Gives every new id the same row.
class SameRow final : public RowInitializer {
 public:
  explicit SameRow(std::function<at::Tensor(const RowSource&)> choose) : choose_(std::move(choose)) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    return RowSource::of(choose_(request.old_rows).reshape({1, -1}).expand({std::ssize(request.ids), -1}));
  }

 private:
  std::function<at::Tensor(const RowSource&)> choose_;
};

}  // namespace tokengraft
