#include "tokengraft/surgery/row_init.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/surgery/statistics.h"

#include "init/donor_rows.h"
#include "init/row_mixtures.h"

namespace tokengraft {
namespace {

/// An entry is due wherever its first piece was, and the later pieces' logits are very low there. They only keep rows
/// with one first piece apart. What follows an entry depends most on its last piece.
constexpr PieceDecay kEntryDecay{.input = 2, .head = 0.1};

class NormalDraw final : public RowInitializer {
 public:
  explicit NormalDraw(const InitOptions& options) : epsilon_(options.epsilon), seed_(options.seed) {
    if (!std::isfinite(epsilon_) || epsilon_ < 0)
      fail(ErrorKind::usage, "Epsilon must be 0 or more, not ", epsilon_, ".");
  }

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    if (request.role == TableRole::bias) return SameRow(mean_row).make_rows(request);
    // With the first id in the seed, a later edit does not repeat the rows of this one.
    const auto first_id = static_cast<std::uint64_t>(request.ids.empty() ? 0 : request.ids.front());
    return drawn_rows(request.old_rows, std::ssize(request.ids),
                      {.epsilon = epsilon_, .seed = seed_ ^ (first_id << 32) ^ (request.stream << 56)});
  }

 private:
  double epsilon_;
  std::uint64_t seed_;
};

void warn_of_twins(const InitOptions& options, std::size_t tokens) {
  constexpr double kVisibleEpsilon = 1e-4;
  if (tokens > 1 && options.epsilon >= 0 && options.epsilon < kVisibleEpsilon) {
    warn(concat("At epsilon ", options.epsilon,
                " the new rows are near twins: the model cannot tell them apart until they are trained."));
  }
}

/// For tokens whose text is no help. Whoever sets epsilon has asked for a draw.
std::shared_ptr<const RowInitializer> marker_rows(const InitOptions& options, const std::vector<NewToken>& tokens) {
  auto drawn = std::make_shared<NormalDraw>(options);
  if (options.epsilon != InitOptions{}.epsilon) return drawn;
  std::vector<std::int64_t> ids;
  std::ranges::transform(tokens, std::back_inserter(ids), &NewToken::id);
  return mixing(blend_mixer(options.seed, std::move(ids)), std::move(drawn));
}

std::shared_ptr<const RowInitializer> by_method(const Vocabulary& vocabulary, const InitOptions& options,
                                                std::vector<NewToken> tokens) {
  if (options.is("distill"))
    fail(ErrorKind::usage, "Distillation runs the model. Plan the edit with \"pieces\", then pass it to distill().");
  if (options.is("mvn")) warn_of_twins(options, tokens.size());
  if (!options.is("auto") && !options.is("pieces") && !options.reads_donor())
    return make_initializer(vocabulary, options);
  if (options.reads_donor() && !options.donor)
    fail(ErrorKind::usage, "`init=", lower_case(options.method), "` needs `donor`, a model that has the new tokens.");
  if (options.k < 1) fail(ErrorKind::usage, "`k` must be at least 1, not ", options.k, ".");
  if (!vocabulary.tokenizer && !tokens.empty())
    fail(ErrorKind::not_found, "The model has no tokenizer to relate new tokens to its own.");

  auto initializer = marker_rows(options, tokens);
  std::optional<DonorRows> donor;
  if (options.reads_donor() && !tokens.empty()) donor.emplace(vocabulary, tokens, *options.donor);
  if (!options.is("pieces"))
    std::erase_if(tokens, [](const NewToken& token) { return token.kind == TokenKind::special; });
  const auto need = options.is("pieces") ? PiecesNeed::asked_for : PiecesNeed::by_default;
  const auto add_pieces = [&](std::vector<NewToken> some, PieceDecay decay) {
    if (!some.empty())
      initializer = mixing(piece_mixer(*vocabulary.tokenizer, std::move(some), need, decay, blend_mixer(options.seed)),
                           initializer);
  };
  if (options.is("auto")) {
    const auto entries =
        std::ranges::stable_partition(tokens, [](const NewToken& token) { return token.kind != TokenKind::entry; });
    add_pieces({entries.begin(), entries.end()}, kEntryDecay);
    tokens.erase(entries.begin(), entries.end());
  }
  add_pieces(std::move(tokens), {});
  if (!donor) return initializer;
  return options.is("omp") ? mixing(donor_mixer(std::move(*donor), options.k), initializer)
                           : mapping(std::move(*donor), initializer);
}

}  // namespace

bool InitOptions::is(std::string_view name) const { return lower_case(method) == name; }

std::shared_ptr<const RowInitializer> make_initializer(const Vocabulary& vocabulary, const InitOptions& options) {
  constexpr std::string_view kCopy = "copy:";
  if (options.is("mvn") || options.is("auto")) return std::make_shared<NormalDraw>(options);
  if (options.is("blend")) return mixing(blend_mixer(options.seed), std::make_shared<NormalDraw>(options));
  if (options.is("mean")) return std::make_shared<SameRow>(mean_row);
  if (options.is("zeros"))
    return std::make_shared<SameRow>([](const RowSource& table) { return at::zeros({table.width}, at::kFloat); });
  if (lower_case(options.method).starts_with(kCopy)) {
    const auto id = vocabulary.id_of(options.method.substr(kCopy.size()));
    return std::make_shared<SameRow>([id](const RowSource& table) { return table.read(id, 1).clone(); });
  }
  if (options.is("pieces") || options.reads_donor() || options.is("distill")) {
    fail(ErrorKind::usage, "These rows have no text, which ", in_quotes(options.method),
         " needs. Use blend, mvn, mean, zeros or copy:TOKEN.");
  }
  fail(ErrorKind::usage, "Unknown initialiser ", in_quotes(options.method),
       ". Supported: auto, blend, mvn, mean, zeros, copy:TOKEN, pieces, omp, linear, distill.");
}

std::shared_ptr<const RowInitializer> make_initializer(const Vocabulary& vocabulary, const InitOptions& options,
                                                       std::vector<NewToken> tokens) {
  std::vector<NewToken> described;
  for (const auto& token : tokens) {
    if (!token.description.empty()) described.push_back({token.id, token.description});
  }
  auto initializer = by_method(vocabulary, options, std::move(tokens));
  return described.empty() ? initializer
                           : mixing(piece_mixer(vocabulary.tokenizer.value(), std::move(described),
                                                PiecesNeed::asked_for, {.tied = 1, .head = 1}),
                                    initializer);
}

}  // namespace tokengraft
