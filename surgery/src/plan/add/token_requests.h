#pragma once

#include <string>
#include <vector>

#include "tokengraft/surgery/add_tokens.h"

namespace tokengraft {

/// A token that is asked for, by any option.
struct TokenRequest {
  std::string text;
  bool special = false;
  bool is_marker = false;    ///< Its text says nothing of its meaning.
  bool may_exist = false;    ///< Its being there already is no surprise.
  std::int64_t vector = -1;  ///< Its row of `vectors`.
  std::int64_t code = -1;    ///< Its place among the tokens of the codes.
};

/// Each once, in the order of their ids: `tokens`, the ranges', and those that only another option names.
std::vector<TokenRequest> token_requests(const std::vector<std::string>& tokens, const AddTokensOptions& options);

void require_valid_token(const std::string& token);

}  // namespace tokengraft
