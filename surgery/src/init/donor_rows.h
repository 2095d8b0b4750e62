#pragma once

#include <map>

#include "init/row_mixtures.h"

namespace tokengraft {

/// What a model that has the new tokens can tell of them: its rows for those, and for the tokens that we have too.
struct DonorRows {
  DonorRows(const Vocabulary& old, const std::vector<NewToken>& tokens, const Checkpoint& donor);

  /// The one of `tables` that does the same job. Nothing if the donor has nothing to offer.
  [[nodiscard]] std::optional<std::size_t> table_for(const RowRequest& request) const;

  /// The place among `targets` of one of our new ids.
  [[nodiscard]] std::optional<std::int64_t> place_of(std::int64_t id) const;

  /// That table's rows of `targets`, and those of `shared`, as F32.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> read(std::size_t table) const;

  std::vector<LazyTensor> tables;                  ///< The input table, then a head that is not tied to it.
  std::vector<std::int64_t> shared;                ///< The donor's ids, rising.
  std::vector<std::int64_t> shared_as_ours;        ///< Our old ids of the same tokens.
  std::vector<std::int64_t> targets;               ///< The donor's ids of new tokens, rising.
  std::map<std::int64_t, std::int64_t> target_of;  ///< A new id to the donor's.
};

/// Mixes the tokens that both vocabularies have, as the donor's rows of those mix to its row of each new token.
Mixer donor_mixer(DonorRows donor, std::int64_t terms);

/// Takes the donor's row of each new token through the affine map that best turns its rows of shared tokens into ours.
/// It leaves the rows that the donor lacks to `otherwise`.
std::shared_ptr<const RowInitializer> mapping(DonorRows donor, std::shared_ptr<const RowInitializer> otherwise);

}  // namespace tokengraft
