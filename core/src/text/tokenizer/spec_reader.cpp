#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer_spec.h"

namespace tokengraft {
namespace {

/// An OrderedJson object is quadratic in its size.
constexpr std::size_t kMaxSettings = 10'000;

/// Receives a tokenizer.json's parse events. The three long lists go straight to their vectors, the rest to a tree.
class SpecReader {
 public:
  SpecReader(TokenizerSpec& spec, std::string_view what) : spec_(spec), what_(what) {}

  bool null() { return setting(nullptr); }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool number_integer(std::int64_t value) { return list_ == List::none ? setting(value) : score(value); }
  bool number_float(double value, const std::string& /*text*/) {
    return list_ == List::none ? setting(value) : score(value);
  }

  bool number_unsigned(std::uint64_t value) {
    if (list_ == List::added && depth_ == 2) return true;
    if (list_ != List::ids) return list_ == List::none ? setting(value) : score(value);
    if (value >= kMaxTokenIds) {
      fail(ErrorKind::limit, what_, " gives ", in_quotes(key_), " the id ", value, "; ids must be below ", kMaxTokenIds,
           ".");
    }
    spec_.vocab.push_back({std::move(key_), static_cast<std::int64_t>(value)});
    return true;
  }

  bool boolean(bool value) {
    if (list_ != List::added || depth_ != 2) return setting(value);
    auto& token = spec_.added_tokens.back();
    if (key_ == "single_word") token.single_word = value;
    if (key_ == "lstrip") token.lstrip = value;
    if (key_ == "rstrip") token.rstrip = value;
    if (key_ == "normalized") token.normalized = value;
    if (key_ == "special") token.special = value;
    return true;
  }

  bool string(std::string& value) {
    if (list_ == List::merges && depth_ == 1) {
      if (value.starts_with("#version")) return true;
      require(std::ranges::count(value, ' ') == 1);
      const auto space = value.find(' ');
      spec_.merges.emplace_back(value.substr(0, space), value.substr(space + 1));
    } else if (list_ == List::merges) {
      (fields_++ == 0 ? spec_.merges.back().first : spec_.merges.back().second) = value;
    } else if (list_ == List::scores) {
      require(depth_ == 2 && fields_++ == 0);
      spec_.vocab.push_back({value, std::ssize(spec_.vocab)});
    } else if (list_ == List::added && depth_ == 2) {
      if (key_ != "content") return true;
      spec_.added_tokens.back().content = value;
      fields_ = 2;
    } else {
      setting(value);
    }
    return true;
  }

  bool key(std::string& value) {
    key_ = value;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return open(true); }
  bool start_array(std::size_t /*size*/) { return open(false); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();
    fail(ErrorKind::damaged, what_, " is not valid JSON: ", printable(reason.substr(reason.find("] ") + 2, 300)));
  }

  /// Names the model's type where the file is too old to, and checks that the vocabulary has that type's form.
  void finish() {
    if (vocab_form_ == List::none) fail(ErrorKind::damaged, what_, " has no model.vocab, so it is not a tokenizer.");
    auto& model = spec_.pipeline["model"];
    if (!model.is_object()) fail(ErrorKind::damaged, what_, " has more than one model.");
    if (!model.contains("type")) {
      const char* word_model = model.contains("continuing_subword_prefix") ? "WordPiece" : "WordLevel";
      model["type"] = has_merges_ ? "BPE" : vocab_form_ == List::scores ? "Unigram" : word_model;
    }
    if (!model["type"].is_string() || (model["type"] == "Unigram") != (vocab_form_ == List::scores)) {
      fail(ErrorKind::damaged, what_, " has a model.vocab whose form does not suit its model.type.");
    }
  }

 private:
  enum class List : std::uint8_t { none, ids, scores, merges, added };

  [[nodiscard]] List list_here(bool object) const {
    if (open_.size() == 1 && key_ == "added_tokens" && !object) return List::added;
    if (open_.size() != 2 || !in_model_) return List::none;
    if (key_ == "vocab") return object ? List::ids : List::scores;
    return key_ == "merges" && !object ? List::merges : List::none;
  }

  bool open(bool object) {
    if (list_ != List::none) {
      require(list_ != List::ids && ++depth_ == 2 && object == (list_ == List::added));
      fields_ = 0;
      if (list_ == List::merges) spec_.merges.emplace_back();
      if (list_ == List::added) spec_.added_tokens.emplace_back();
    } else if (list_ = list_here(object); list_ != List::none) {
      depth_ = 1;
      has_merges_ |= list_ == List::merges;
      if (list_ == List::ids || list_ == List::scores) vocab_form_ = list_;
    } else {
      if (open_.size() == kMaxJsonDepth) {
        fail(ErrorKind::limit, what_, " nests deeper than the limit of ", kMaxJsonDepth, " levels.");
      }
      if (open_.size() == 1) in_model_ = object && key_ == "model";
      open_.push_back(&place(object ? OrderedJson::object() : OrderedJson::array()));
    }
    return true;
  }

  bool close() {
    if (list_ == List::none) {
      open_.pop_back();
    } else if (--depth_ == 0) {
      list_ = List::none;
    } else {
      require(fields_ == 2);
    }
    return true;
  }

  template <class Number>
  bool score(Number value) {
    require(list_ == List::scores && depth_ == 2 && fields_++ == 1);
    spec_.vocab.back().score = static_cast<double>(value);
    return true;
  }

  bool setting(OrderedJson value) {
    require(list_ == List::none);
    if (list_here(false) == List::none) {
      place(std::move(value));
    } else if (!value.is_null()) {
      fail(ErrorKind::damaged, what_, " has a ", value.type_name(), " as its ", key_, ", where a list is expected.");
    }
    return true;
  }

  OrderedJson& place(OrderedJson value) {
    if (open_.empty()) {
      if (!value.is_object()) fail(ErrorKind::damaged, what_, " must hold a JSON object, not ", value.type_name(), ".");
      return spec_.pipeline = std::move(value);
    }
    auto& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    if (parent.size() == kMaxSettings) {
      fail(ErrorKind::limit, what_, " has an object of over ", kMaxSettings, " keys that is not model.vocab.");
    }
    return parent[key_] = std::move(value);
  }

  void require(bool well_formed) const {
    if (well_formed) return;
    const auto refuse = [&](const char* list, std::size_t index, const char* form) {
      fail(ErrorKind::damaged, what_, " is damaged near entry ", index, " of ", list, ": each must be ", form, ".");
    };
    if (list_ == List::added) refuse("added_tokens", spec_.added_tokens.size(), "an object with a content and flags");
    if (list_ == List::merges) refuse("model.merges", spec_.merges.size(), "a pair of tokens");
    refuse("model.vocab", spec_.vocab.size(), list_ == List::ids ? "a token and its id" : "a token and its score");
  }

  TokenizerSpec& spec_;
  std::string_view what_;
  std::string key_;
  std::vector<OrderedJson*> open_;  ///< The tree's unfinished objects and arrays.
  bool in_model_ = false;
  bool has_merges_ = false;
  List vocab_form_ = List::none;
  List list_ = List::none;
  int depth_ = 0;   ///< 1 in a long list, 2 in one of its entries.
  int fields_ = 0;  ///< An entry is whole at 2.
};

}  // namespace

TokenizerSpec TokenizerSpec::parse(std::string_view text, std::string_view what) {
  TokenizerSpec spec;
  SpecReader reader(spec, what);
  Json::sax_parse(text.begin(), text.end(), &reader);
  reader.finish();
  if (!std::ranges::is_sorted(spec.vocab, {}, &VocabEntry::id))
    std::ranges::stable_sort(spec.vocab, {}, &VocabEntry::id);
  spec.renumber_added_tokens();
  return spec;
}

}  // namespace tokengraft
