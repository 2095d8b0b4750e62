#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/io/bytes.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

/// One table that needs fresh rows.
struct RowRequest {
  RowSource old_rows;  ///< Those that belonged to tokens, so no padding.
  TableRole role = TableRole::input;
  std::span<const std::int64_t> ids;  ///< The new ids of the rows wanted.
  std::uint64_t stream = 0;           ///< Differs between tables that are not tied, so that their draws do.
  bool tied = false;                  ///< An input table that is the head too.
  /// Each old row is widened as it is read, so a recipe that needs only a few does not look for NaN in the others.
  bool quantized = false;

  /// Whether the rows decide how likely their tokens are.
  [[nodiscard]] bool predicts() const { return role == TableRole::head || role == TableRole::bias || tied; }
};

/// A recipe for fresh rows.
class RowInitializer {
 public:
  virtual ~RowInitializer() = default;

  /// One row for each of `request.ids`, in any floating-point type. The result may outlive `request`.
  [[nodiscard]] virtual RowSource make_rows(const RowRequest& request) const = 0;
};

struct InitOptions {
  /// "blend", "mvn", "mean", "zeros" or "copy:TOKEN"; for tokens with text also "pieces", "omp" or "linear". "auto"
  /// means "pieces" for ordinary tokens, "blend" for markers and "mvn" for rows of no token. For distillation see
  /// train/distill.h.
  std::string method = "auto";
  double epsilon = 1e-9;  ///< Scales the covariance of "mvn". With another value, "auto" draws markers so too.
  std::uint64_t seed = 0;
  std::optional<Checkpoint> donor;  ///< For "omp" and "linear": a model that has the new tokens.
  std::int64_t k = 64;              ///< For "omp": the most old rows in a new one.

  /// Whether `method` is `name`, in any letter case.
  [[nodiscard]] bool is(std::string_view name) const;

  /// Whether `method` needs the donor's weights.
  [[nodiscard]] bool reads_donor() const { return is("omp") || is("linear"); }
};

enum class TokenKind : std::uint8_t {
  entry,    ///< Of the tokenizer's model. It may be the middle of a word, or of a character.
  added,    ///< Matched in the text before the model runs.
  special,  ///< A marker, whose text says nothing of its meaning.
};

/// A token that needs rows.
struct NewToken {
  std::int64_t id = 0;
  std::string text;  ///< The bytes that it stands for, not its spelling: " the".
  TokenKind kind = TokenKind::added;
  std::string description;  ///< If there is one, its rows start from the pieces of this, whatever the method.
};

/// The recipe for rows that have no text. `vocabulary` is the one before the edit.
std::shared_ptr<const RowInitializer> make_initializer(const Vocabulary& vocabulary, const InitOptions& options = {});

/// The recipe for `tokens`, whose ids rise, and for any other fresh row.
std::shared_ptr<const RowInitializer> make_initializer(const Vocabulary& vocabulary, const InitOptions& options,
                                                       std::vector<NewToken> tokens);

/// Two ways to the same distribution, both exact when the covariance is singular.
enum class DrawMethod : std::uint8_t {
  cheapest,
  mix_rows,    ///< m + sqrt(epsilon / V) (E - m)^T z, for a standard normal z [V]. Costs V d a row.
  covariance,  ///< Forms and factors the covariance, for V d^2 once.
};

struct DrawOptions {
  double epsilon = 1e-9;  ///< Scales the covariance.
  std::uint64_t seed = 0;
  DrawMethod method = DrawMethod::cheapest;
};

}  // namespace tokengraft
