#include "adapt/foreign_tokens.h"

#include <algorithm>
#include <array>
#include <map>

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/text_pattern.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/surgery/extend_gently.h"

namespace tokengraft {
namespace {

/// Of the sources' letters. Below it a script is only quoted in them.
constexpr double kLeastScriptShare = 0.01;

/// Counts letters by script. A script is known by the first of its letters that came.
class ScriptCounts {
 public:
  void add(std::string_view text, std::int64_t times) {
    for (const auto script : scripts_of(text)) {
      counts_[script] += times;
      total_ += times;
    }
  }

  bool has_rare_script(std::string_view text) {
    return std::ranges::any_of(scripts_of(text), [&](std::size_t script) {
      return static_cast<double>(counts_[script]) < kLeastScriptShare * static_cast<double>(total_);
    });
  }

 private:
  /// One for each letter. Those that many scripts share, and so would join them, are passed over.
  std::vector<std::size_t> scripts_of(std::string_view text) {
    std::vector<std::size_t> scripts;
    for (std::string letter; !text.empty(); text.remove_prefix(letter.size())) {
      letter = text.substr(0, first_character(text).size);
      if (!is_letter_(letter)) continue;
      const auto known = std::ranges::find_if(firsts_, [&](const auto& first) { return is_one_(first + letter); });
      scripts.push_back(known - firsts_.begin());
      if (known == firsts_.end()) firsts_.push_back(letter);
    }
    return scripts;
  }

  TextPattern is_letter_ = text_pattern(R"((?![\p{sc:Common}\p{sc:Inherited}])[\p{L}\p{M}])");
  TextPattern is_one_ = text_pattern(R"(\A(*script_run:..)\z)");
  std::vector<std::string> firsts_;
  std::map<std::size_t, std::int64_t> counts_;
  std::int64_t total_ = 0;
};

}  // namespace

std::vector<std::int64_t> foreign_tokens(const Checkpoint& model, const DataFiles& translations) {
  const SentenceTokenizer reader(model, read_decoder_config(model.config()).context);
  struct Uses {
    std::int64_t in_translations = 0;
    std::int64_t in_sources = 0;
  };
  std::map<std::int64_t, Uses> uses;
  for (DocumentReader records(translations); const auto record = records.next();) {
    const auto sides = reader.encode(std::array{record->prompt, record->text}).documents;
    for (const auto id : sides[0]) ++uses[id].in_translations;
    for (const auto id : sides[1]) ++uses[id].in_sources;
  }
  uses.erase(reader.unknown_id().value_or(-1));
  const auto text_of = [&](std::int64_t id) {
    return reader.tokenizer().decode({&id, 1}, {.skip_special_tokens = true});
  };
  ScriptCounts scripts;
  for (const auto& [id, own] : uses) {
    if (own.in_sources > 0) scripts.add(text_of(id), own.in_sources);
  }
  std::vector<std::int64_t> ids;
  for (const auto& [id, own] : uses) {
    if (is_stray(own.in_sources, own.in_translations) && scripts.has_rare_script(text_of(id))) ids.push_back(id);
  }
  return ids;
}

}  // namespace tokengraft
