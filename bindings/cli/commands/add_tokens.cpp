#include "tokengraft/surgery/add_tokens.h"

#include "tokengraft/core/error.h"

#include "edit_flags.h"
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
    flags.add("--tokens-file", &files_, "Tokens to add: one a line, or a JSON array");
    flags.add("--special", &options_.special, "Add them as special tokens");
    flags.add("--single-word", &options_.single_word, "Never match them inside a longer word");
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
    check_target(edit_.output.path, edit_.output.write_options(), {files_.begin(), files_.end()});
    options_.roles = assignments("--role", roles_);
    options_.renames = assignments("--rename", renames_);
    const auto base = edit_.open(model_);
    options_.init = edit_.planned_init();
    return edit_.carry_out(add_tokens(Vocabulary::of(base, edit_.tables.hints()), tokens_, options_), base);
  }

  ModelFlags model_;
  EditFlags edit_;
  AddTokensOptions options_;
  std::vector<std::string> tokens_;
  std::vector<std::string> files_;
  std::vector<std::string> roles_;
  std::vector<std::string> renames_;
};

const Registration<AddTokens> registration("add-tokens", "Add tokens to a model and initialise their rows");

}  // namespace
}  // namespace tokengraft::cli
