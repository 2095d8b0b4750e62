#include "tokengraft/core/json.h"

#include <array>
#include <unordered_map>
#include <vector>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

using namespace std::string_view_literals;

constexpr auto kLongIntegerMark = "\0#"sv;
/// Looking up a key of an OrderedJson takes time in proportion to their number.
constexpr std::size_t kMaxRecordKeys = 4096;

/// Calls `visit(offset)` for each byte outside a string; it returns how many bytes it consumed.
template <class Visit>
void scan_outside_strings(std::string_view text, Visit visit) {
  for (std::size_t at = 0; at < text.size();) {
    if (text[at] != '"') {
      at += visit(at);
      continue;
    }
    for (++at; at < text.size() && text[at] != '"'; ++at) {
      if (text[at] == '\\') ++at;
    }
    ++at;
  }
}

[[noreturn]] void refuse(const Json::exception& error, std::string_view what) {
  const std::string_view reason = error.what();
  fail(ErrorKind::damaged, what, " is not valid JSON: ", printable(reason.substr(reason.find("] ") + 2, 300)));
}

/// Builds an OrderedJson in linear time. The stock parser searches an object once for each of its keys, and a
/// tokenizer's config has a key for each added token.
class OrderedBuilder final : public nlohmann::json_sax<OrderedJson> {
 public:
  OrderedBuilder(OrderedJson& root, std::string_view what, bool is_record)
      : next_(&root), what_(what), is_record_(is_record) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(std::int64_t value) override { return put(value); }
  bool number_unsigned(std::uint64_t value) override { return put(value); }
  bool number_float(double value, const std::string& text) override {
    return is_record_ && text.find_first_of(".eE") == std::string::npos ? put(std::string(kLongIntegerMark) + text)
                                                                        : put(value);
  }
  bool string(std::string& value) override {
    return is_record_ && value == "\0NaN"sv ? put(nullptr) : put(std::move(value));
  }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(OrderedJson::object()); }
  bool start_array(std::size_t /*size*/) override { return open(OrderedJson::array()); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool key(std::string& name) override {
    auto& members = open_.back().value->get_ref<OrderedJson::object_t&>();
    const auto [place, is_new] = open_.back().places.try_emplace(name, members.size());
    if (is_new) members.emplace_back(std::move(name), nullptr);
    if (is_record_ && members.size() > kMaxRecordKeys)
      fail(ErrorKind::limit, what_, " has an object with more keys than the limit of ", kMaxRecordKeys, ".");
    next_ = &members.data()[place->second].second;
    return true;
  }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    refuse(error, what_);
  }

 private:
  struct Container {
    OrderedJson* value;
    std::unordered_map<std::string, std::size_t> places;
  };

  bool put(OrderedJson value) {
    if (!open_.empty() && open_.back().value->is_array()) next_ = &open_.back().value->emplace_back();
    *next_ = std::move(value);
    return true;
  }
  bool open(OrderedJson empty) {
    put(std::move(empty));
    open_.push_back({next_});
    return true;
  }

  std::vector<Container> open_;
  OrderedJson* next_;
  std::string_view what_;
  bool is_record_;
};

// Python's json module writes these words, which JSON lacks (Mamba 2 configs hold Infinity). They cross the parser
// and the serialiser as marked strings.
struct NonFinite {
  std::string_view word;
  std::string_view marked;
};
constexpr std::array kNonFinite = {NonFinite{"-Infinity", R"("\u0000-Infinity")"},
                                   NonFinite{"Infinity", R"("\u0000Infinity")"}, NonFinite{"NaN", R"("\u0000NaN")"}};

OrderedJson parse_ordered(std::string_view text, std::string_view what, bool is_record) {
  std::string strict;
  std::size_t copied = 0;
  scan_outside_strings(text, [&](std::size_t at) {
    for (const auto& [word, marked] : kNonFinite) {
      if (!text.substr(at).starts_with(word)) continue;
      strict.append(text.substr(copied, at - copied)).append(marked);
      copied = at + word.size();
      return word.size();
    }
    return std::size_t{1};
  });
  strict.append(text.substr(copied));
  require_shallow_json(strict, what);
  OrderedJson value;
  OrderedBuilder builder(value, what, is_record);
  OrderedJson::sax_parse(strict, &builder);
  return value;
}

}  // namespace

void require_shallow_json(std::string_view text, std::string_view what) {
  std::int64_t depth = 0;
  scan_outside_strings(text, [&](std::size_t at) {
    if (text[at] == ']' || text[at] == '}') --depth;
    if ((text[at] == '[' || text[at] == '{') && ++depth > kMaxJsonDepth) {
      fail(ErrorKind::limit, what, " nests deeper than the limit of ", kMaxJsonDepth, " levels.");
    }
    return std::size_t{1};
  });
}

Json parse_json(std::string_view text, std::string_view what) {
  require_shallow_json(text, what);
  try {
    return Json::parse(text.begin(), text.end());
  } catch (const Json::exception& error) {
    refuse(error, what);
  }
}

OrderedJson parse_config(std::string_view text, std::string_view what) {
  auto config = parse_ordered(text, what, /*is_record=*/false);
  if (!config.is_object()) fail(ErrorKind::damaged, what, " must hold a JSON object, not ", config.type_name(), ".");
  return config;
}

OrderedJson parse_record(std::string_view text, std::string_view what) {
  return parse_ordered(text, what, /*is_record=*/true);
}

std::optional<std::string_view> long_integer(const OrderedJson& value) {
  const auto text = value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : "";
  return text.starts_with(kLongIntegerMark) ? std::optional(text.substr(kLongIntegerMark.size())) : std::nullopt;
}

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string dump_config(const OrderedJson& value) {
  std::string text = value.dump(2);
  for (const auto& [word, marked] : kNonFinite) {
    for (auto at = text.find(marked); at != std::string::npos; at = text.find(marked, at)) {
      text.replace(at, marked.size(), word);
    }
  }
  return text + '\n';
}

}  // namespace tokengraft
