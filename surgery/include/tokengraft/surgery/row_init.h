#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "tokengraft/core/row_source.h"
#include "tokengraft/surgery/tables.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

/// One table that needs fresh rows.
struct RowRequest {
  RowSource old_rows;  ///< Those that belonged to tokens, so no padding.
  TableRole role = TableRole::input;
  std::span<const std::int64_t> ids;  ///< The new ids of the rows wanted.
  std::uint64_t stream = 0;           ///< Differs between tables that are not tied, so that their draws do.
};

/// A recipe for fresh rows.
class RowInitializer {
 public:
  virtual ~RowInitializer() = default;

  /// One row for each of `request.ids`, in any floating-point type. The result may outlive `request`.
  [[nodiscard]] virtual RowSource make_rows(const RowRequest& request) const = 0;
};

struct InitOptions {
  std::string method = "mvn";  ///< "mvn", "mean", "zeros" or "copy:TOKEN". "auto" means "mvn".
  double epsilon = 1e-9;       ///< Scales the covariance of "mvn".
  std::uint64_t seed = 0;
};

std::shared_ptr<const RowInitializer> make_initializer(const Vocabulary& vocabulary, const InitOptions& options = {});

}  // namespace tokengraft
