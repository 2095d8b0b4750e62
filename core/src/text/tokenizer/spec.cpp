#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer_spec.h"

namespace tokengraft {
namespace {

/// Serialises the three long lists by hand, one entry a line, and the rest through the JSON library.
class SpecWriter {
 public:
  explicit SpecWriter(const TokenizerSpec& spec) : spec_(spec) {}

  std::string write() && {
    out_.reserve((spec_.vocab.size() + spec_.merges.size()) * 32 + spec_.added_tokens.size() * 160 + 4096);
    out_ += "{\n";
    for (const auto& [key, value] : spec_.pipeline.items()) {
      if (key != "model") member(key, value, "  ");
    }
    out_ += "  \"added_tokens\": ";
    list(spec_.added_tokens, "[]", "  ", [&](const AddedToken& token) { added_token(token); });
    out_ += ",\n  \"model\": {\n";
    model(spec_.pipeline.at("model"));
    out_ += "\n  }\n}\n";
    return std::move(out_);
  }

 private:
  void model(const OrderedJson& settings) {
    for (const auto& [key, value] : settings.items()) member(key, value, "    ");
    out_ += "    \"vocab\": ";
    if (settings.at("type") == "Unigram") {
      list(spec_.vocab, "[]", "    ", [&](const VocabEntry& entry) {
        out_ += '[';
        string(entry.text, ", ");
        number(entry.score);
        out_ += ']';
      });
    } else {
      list(spec_.vocab, "{}", "    ", [&](const VocabEntry& entry) {
        string(entry.text, ": ");
        number(entry.id);
      });
    }
    if (settings.at("type") != "BPE" && spec_.merges.empty()) return;
    out_ += ",\n    \"merges\": ";
    list(spec_.merges, "[]", "    ", [&](const auto& merge) {
      out_ += '[';
      string(merge.first, ", ");
      string(merge.second, "]");
    });
  }

  void added_token(const AddedToken& token) {
    out_ += "{\"id\": ";
    number(token.id);
    out_ += ", \"content\": ";
    string(token.content, "");
    const auto flag = [&](std::string_view name, bool value) {
      out_.append(", \"").append(name).append(value ? "\": true" : "\": false");
    };
    flag("single_word", token.single_word);
    flag("lstrip", token.lstrip);
    flag("rstrip", token.rstrip);
    flag("normalized", token.normalized);
    flag("special", token.special);
    out_ += '}';
  }

  void member(const std::string& key, const OrderedJson& value, std::string_view indent) {
    out_ += indent;
    string(key, ": ");
    for (const char c : value.dump(2)) {
      out_ += c;
      if (c == '\n') out_ += indent;
    }
    out_ += ",\n";
  }

  template <class Entries, class Write>
  void list(const Entries& entries, std::string_view brackets, std::string_view indent, Write write_entry) {
    const std::string separator = concat(",\n  ", indent);
    out_ += brackets[0];
    for (const auto& entry : entries) {
      out_.append(separator, &entry == entries.data() ? 1 : 0);
      write_entry(entry);
    }
    if (!entries.empty()) out_.append("\n").append(indent);
    out_ += brackets[1];
  }

  void string(const std::string& text, std::string_view after) {
    if (std::ranges::any_of(text, [](unsigned char c) { return c < 0x20 || c == '"' || c == '\\'; })) {
      out_ += dump_json(text);
    } else {
      ((out_ += '"') += text) += '"';
    }
    out_ += after;
  }

  template <class Number>
  void number(Number value) {
    std::array<char, 32> digits{};
    out_.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  }

  const TokenizerSpec& spec_;
  std::string out_;
};

}  // namespace

std::string TokenizerSpec::dump() const { return SpecWriter(*this).write(); }

void TokenizerSpec::renumber_added_tokens() {
  std::vector<AddedToken> distinct;
  distinct.reserve(added_tokens.size());  // The keys below point into it.
  std::unordered_map<std::string_view, std::size_t> index_of;
  for (const auto& token : added_tokens) {
    if (token.content.empty()) continue;
    if (const auto found = index_of.find(token.content); found != index_of.end()) {
      auto& first = distinct[found->second];
      first.single_word = token.single_word;
      first.lstrip = token.lstrip;
      first.rstrip = token.rstrip;
      first.normalized = token.normalized;
      first.special |= token.special;
      continue;
    }
    distinct.push_back(token);
    distinct.back().id = -1;
    index_of.emplace(distinct.back().content, distinct.size() - 1);
  }
  for (const auto& entry : vocab) {
    if (const auto found = index_of.find(entry.text); found != index_of.end()) distinct[found->second].id = entry.id;
  }
  auto next = std::ssize(vocab);
  for (auto& token : distinct) {
    if (token.id < 0) token.id = next++;
  }
  added_tokens = std::move(distinct);
}

void TokenizerSpec::lower_case_first() {
  auto steps = OrderedJson::array({{{"type", "Lowercase"}}});
  if (!pipeline["normalizer"].is_null()) steps.push_back(pipeline["normalizer"]);
  pipeline["normalizer"] = {{"type", "Sequence"}, {"normalizers", std::move(steps)}};
}

std::int64_t TokenizerSpec::id_count() const {
  std::int64_t count = vocab.empty() ? 0 : vocab.back().id + 1;
  for (const auto& token : added_tokens) count = std::max(count, token.id + 1);
  return count;
}

std::optional<std::int64_t> TokenizerSpec::unknown_id() const {
  const auto& model = pipeline.at("model");
  if (const auto id = model.value("unk_id", OrderedJson()); id.is_number_unsigned()) return id.get<std::int64_t>();
  const auto token = model.value("unk_token", OrderedJson());
  if (!token.is_string()) return std::nullopt;
  const auto entry = std::ranges::find(vocab, token.get<std::string>(), &VocabEntry::text);
  return entry == vocab.end() ? std::nullopt : std::optional(entry->id);
}

std::vector<std::string> TokenizerSpec::tokens_by_id() const {
  std::vector<std::string> tokens(id_count());
  for (const auto& entry : vocab) tokens.at(entry.id) = entry.text;
  for (const auto& token : added_tokens) tokens.at(token.id) = token.content;
  return tokens;
}

}  // namespace tokengraft
