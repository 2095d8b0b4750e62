#include "tokengraft/surgery/add_tokens.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/matrix_file.h"

#include "edit_flags.h"
#include "id_list.h"
#include "model_flags.h"

namespace tokengraft::cli {
namespace {

std::map<std::string, std::string> assignments(const std::string& flag, const std::vector<std::string>& values) {
  std::map<std::string, std::string> result;
  for (const auto& value : values) {
    const auto [place, is_new] = result.insert(split_assignment(flag, value));
    if (!is_new) fail(ErrorKind::usage, flag, " names ", in_quotes(place->first), " twice.");
  }
  return result;
}

class AddTokens final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add("--token", &tokens_, "A token to add; repeats");
    flags.add("--tokens-file", &files_, "Tokens to add: one a line, a JSON array, or a table with a column of them");
    flags.add("--range", &ranges_, "A block of tokens: '<a{}>' 100 adds <a0> to <a99>; repeats");
    flags.add("--describe", &descriptions_,
              "TOKEN=TEXT: add that token, starting from the pieces of the text; repeats");
    flags.add("--vectors", &vectors_, "A .npy or .safetensors matrix with an input row for each token, in order");
    flags.add("--codes", &codes_, "Add the tokens of this file of 'embeddings codes', with rows from its centroids");
    flags.add("--chat-template", &chat_template_,
              "Install the template of this file or model, or our own 'chatml', and add its markers");
    flags.add("--special", &options_.special, "Add them as special tokens");
    flags.add("--single-word", &options_.single_word, "Match none inside a longer word, as is the default for words");
    flags.add("--inside-words", &options_.inside_words, "Match words inside longer words too");
    flags.add("--multiple-of", &options_.multiple_of, "Pad the table to a multiple of this");
    flags.add("--role", &roles_, "eos=T, bos=T or pad=T: give token T that role, adding it if need be");
    flags.add("--rename", &renames_, "OLD=NEW: give a reserved token a new text");
    edit_.declare_for_tokens(flags);
  }

  Result run() override {
    for (const auto& file : files_) {
      const auto listed = read_token_list(file);
      if (listed.empty()) fail(ErrorKind::usage, in_quotes(file), " lists no tokens.");
      tokens_.insert(tokens_.end(), listed.begin(), listed.end());
    }
    options_.roles = assignments("--role", roles_);
    options_.renames = assignments("--rename", renames_);
    options_.descriptions = assignments("--describe", descriptions_);
    for (const auto& [pattern, count] : ranges_) {
      const auto numbers = parse_ids(count, "a count");
      if (numbers.size() != 1)
        fail(ErrorKind::usage, "--range takes a pattern and one count, not ", in_quotes(count), ".");
      options_.ranges.push_back({pattern, numbers.front()});
    }
    std::vector<std::filesystem::path> sources(files_.begin(), files_.end());
    sources.emplace_back(vectors_.value_or(""));
    if (codes_) sources.insert(sources.end(), {*codes_, Codes::centroids_file(*codes_)});
    check_target(edit_.output.path, edit_.output.write_options(), sources);
    if (vectors_) options_.vectors = open_matrix(*vectors_).values.load();
    if (codes_) options_.codes = Codes::open(*codes_);
    if (chat_template_) options_.chat_template = NewChatTemplate::open(*chat_template_);
    const auto base = edit_.open(model_);
    auto result = edit_.carry_out(base, [&](const InitOptions& init, const Corpus&) {
      options_.init = init;
      return add_tokens(Vocabulary::of(base, edit_.tables.hints()), tokens_, options_);
    });

    if (chat_template_) list_markers(result);
    return result;
  }

  void list_markers(Result& result) const {
    const auto& chat = *options_.chat_template;
    std::vector<std::string> markers;
    markers.reserve(chat.markers.size());
    for (const auto& marker : chat.markers) markers.push_back(marker.content);
    for (const auto& token : tokens_) {
      if (chat.sources.at("default").find(token) != std::string::npos && std::ranges::count(markers, token) == 0)
        markers.push_back(token);
    }
    result.json["markers"] = markers;
    result.text = concat("The chat template's markers: ", markers.empty() ? "none" : some_of(markers, markers.size()),
                         ".\n", result.text);
  }

  ModelFlags model_;
  EditFlags edit_;
  AddTokensOptions options_;
  std::vector<std::string> tokens_;
  std::vector<std::string> files_;
  std::vector<std::string> roles_;
  std::vector<std::string> renames_;
  std::vector<std::string> descriptions_;
  Flags::Pairs ranges_;
  std::optional<std::string> vectors_;
  std::optional<std::string> codes_;
  std::optional<std::string> chat_template_;
};

const Registration<AddTokens> add_tokens_command("add-tokens", "Add tokens to a model and initialise their rows");

}  // namespace
}  // namespace tokengraft::cli
