#include "plan/add/token_requests.h"

#include <algorithm>
#include <unordered_map>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"

#include "plan/add/turn_frame.h"

namespace tokengraft {
namespace {

std::vector<std::string> tokens_of(const TokenRange& range) {
  const auto gap = range.pattern.find("{}");
  if (gap == std::string::npos || gap != range.pattern.rfind("{}"))
    fail(ErrorKind::usage, "The pattern of a range needs one {} for the number, as in '<a{}>', and ",
         in_quotes(range.pattern), " has not.");
  std::vector<std::string> tokens;
  tokens.reserve(range.count);
  for (std::int64_t n = 0; n < range.count; ++n)
    tokens.push_back(std::string(range.pattern).replace(gap, 2, std::to_string(n)));
  return tokens;
}

/// Before any token is made. Many more would not fit in a tokenizer.json that can be read again.
void require_modest_count(const std::vector<std::string>& tokens, const std::vector<TokenRange>& ranges) {
  constexpr std::int64_t kMostTokens = std::int64_t{1} << 22;
  const auto require_within = [&](std::int64_t count) {
    if (count > kMostTokens)
      fail(ErrorKind::limit, count, " tokens are over the limit of ", kMostTokens, " that one edit can add.");
    return count;
  };
  auto total = require_within(std::ssize(tokens));
  for (const auto& range : ranges) {
    if (range.count < 1) fail(ErrorKind::usage, "A range needs a count of at least 1, not ", range.count, ".");
    total = require_within(total + require_within(range.count));
  }
}

void require_vectors_fit(const at::Tensor& vectors, std::int64_t tokens) {
  if (vectors.dim() != 2 || !vectors.is_floating_point() || vectors.size(1) == 0)
    fail(ErrorKind::usage, "The vectors must be a matrix of floating-point numbers, but have shape ", vectors.sizes(),
         " and type ", vectors.scalar_type(), ".");
  if (vectors.size(0) != tokens)
    fail(ErrorKind::mismatch, "There are ", vectors.size(0), " vectors for ", tokens,
         " tokens. Give one for each, in order.");
  if (!vectors.isfinite().all().item<bool>()) fail(ErrorKind::damaged, "The vectors hold NaN or infinity.");
}

}  // namespace

void require_valid_token(const std::string& token) {
  if (token.empty()) fail(ErrorKind::usage, "A token cannot be empty.");
  if (token.size() > kMaxTokenBytes)
    fail(ErrorKind::limit, "The token ", in_quotes(token.substr(0, 40)), "... has ", token.size(),
         " bytes, over the limit of ", kMaxTokenBytes, ".");
  require_utf8(token, concat("The token ", in_quotes(token)));
}

std::vector<TokenRequest> token_requests(const std::vector<std::string>& tokens, const AddTokensOptions& options) {
  require_modest_count(tokens, options.ranges);
  std::vector<TokenRequest> requests;
  std::unordered_map<std::string, std::size_t> places;
  const auto request = [&](const std::string& text) -> TokenRequest& {
    require_valid_token(text);
    const auto [place, is_new] = places.try_emplace(text, requests.size());
    return is_new ? requests.emplace_back(TokenRequest{text, options.special}) : requests[place->second];
  };
  std::vector<std::string> repeated;
  std::int64_t listed = 0;
  const auto list = [&](const std::string& text, bool in_block) {
    if (places.contains(text)) repeated.push_back(text);
    auto& token = request(text);
    token.is_marker = in_block;
    token.vector = options.vectors.defined() ? listed : -1;
    ++listed;
  };
  for (const auto& token : tokens) list(token, false);
  for (const auto& range : options.ranges)
    std::ranges::for_each(tokens_of(range), [&](const auto& token) { list(token, true); });
  if (!repeated.empty() && options.vectors.defined())
    fail(ErrorKind::usage, "Listed more than once, and so given several vectors: ", some_of(repeated), ".");
  if (!repeated.empty()) warn(concat("Listed more than once, and added once: ", some_of(repeated), "."));
  if (options.vectors.defined()) require_vectors_fit(options.vectors, listed);

  std::int64_t code = 0;
  for (const auto& token : options.codes ? options.codes->tokens() : std::vector<std::string>()) {
    if (places.contains(token) || options.descriptions.contains(token))
      fail(ErrorKind::usage, in_quotes(token), " is one of the tokens of `codes`, and is given besides. Give it once.");
    auto& wanted = request(token);
    wanted.is_marker = true;
    wanted.code = code++;
  }

  for (const auto& [token, text] : options.descriptions) {
    require_utf8(text, concat("The description of ", in_quotes(token)));
    if (text.find_first_not_of(" \t\n") == std::string::npos)
      fail(ErrorKind::usage, "The description of ", in_quotes(token), " is empty.");
    if (request(token).vector >= 0)
      fail(ErrorKind::usage, in_quotes(token), " has both a vector and a description. Give one.");
  }
  const auto mark = [&](const std::string& text, bool special) {
    auto& token = request(text);
    token.special = token.special || special;
    token.is_marker = token.may_exist = true;
  };
  for (const auto& [role, token] : options.roles) {
    if (role != "eos" && role != "bos" && role != "pad")
      fail(ErrorKind::usage, "Unknown role ", in_quotes(role), ". Supported: eos, bos, pad.");
    mark(token, true);
  }
  if (!options.chat_template) return requests;
  for (const auto& marker : options.chat_template->markers) mark(marker.content, marker.special);
  const auto& source = options.chat_template->sources.at("default");
  const TurnFrame frame(source);
  for (const auto& token : tokens) {
    if (source.find(token) != std::string::npos) mark(token, frame.frames(token));
  }
  return requests;
}

}  // namespace tokengraft
