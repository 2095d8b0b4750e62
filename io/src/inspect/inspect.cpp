#include "tokengraft/io/inspect.h"

#include <algorithm>
#include <charconv>
#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "formats/gguf/read/gguf_source.h"

namespace tokengraft {
namespace {

std::string size_label(std::int64_t parameters) {
  constexpr std::int64_t kMillion = 1'000'000;
  constexpr std::int64_t kBillion = 1'000'000'000;
  if (parameters < kMillion) return std::to_string(parameters);
  const auto [unit, letter] = parameters >= kBillion ? std::pair(kBillion, 'B') : std::pair(kMillion, 'M');
  if (parameters % unit == 0) return concat(parameters / unit, letter);
  return concat(std::fixed, std::setprecision(1), static_cast<double>(parameters) / static_cast<double>(unit), letter);
}

/// What a safetensors file reports where it does not state these itself, as reframr checkpoints do.
Json reframr_defaults() {
  return {{"checkpoint_kind", "unknown"},
          {"schema_version", "0"},
          {"tokenizer_name", ""},
          {"tokenizer_vocab_size", 0},
          {"default_reasoning_profile", "none"},
          {"lowercase", false},
          {"layout_profile", "rfm-base"},
          {"embedding_dim", 0},
          {"state_dim", 0},
          {"effective_parameter_target", 0},
          {"model_size", "unknown"},
          {"model_size_kind", "stored_tensor"},
          {"answer_fingerprint_count", 0}};
}

/// Stores `value` under `key` as the default's type, or warns that it has another.
void state(Json& stated, const char* key, const Json& value) {
  const Json fallback = reframr_defaults()[key];
  std::int64_t number = 0;
  if (fallback.is_number()) {
    const auto text = value.is_string() ? value.get<std::string>() : dump_json(value);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    const std::string_view rest(end, text.data() + text.size());
    if (error == std::errc{} && (rest.empty() || rest == ".0")) stated[key] = number;
  } else if (value.type() == fallback.type()) {
    stated[key] = value;
  }
  if (!stated.contains(key) && !value.is_null())
    warn(concat("The metadata's ", key, " is ignored: it is not a ", fallback.type_name(), "."));
}

Json stated_reframr_keys(const Checkpoint& checkpoint) {
  Json stated = Json::object();
  const Metadata& metadata = checkpoint.metadata;
  for (const char* key : {"checkpoint_kind", "schema_version", "tokenizer_name", "tokenizer_vocab_size"}) {
    if (metadata.contains(key)) state(stated, key, metadata.at(key));
  }
  Json config;
  try {
    if (metadata.contains("config")) config = parse_json(metadata.at("config"), "The metadata's config");
  } catch (const Error& error) {
    warn(error.what());  // Other programs use this key for other things, and the file is still sound.
  }
  for (const char* key : {"default_reasoning_profile", "lowercase", "layout_profile", "embedding_dim", "state_dim",
                          "effective_parameter_target"}) {
    if (config.contains(key)) state(stated, key, config[key]);
  }
  if (const auto target = stated.value<std::int64_t>("effective_parameter_target", 0); target > 0) {
    stated["model_size"] = size_label(target);
    stated["model_size_kind"] = "structured_effective";
  }
  const auto hashes = checkpoint.tensors.find("answer_fingerprint_hashes");
  if (hashes != checkpoint.tensors.end() && !hashes->second.shape().empty())
    stated["answer_fingerprint_count"] = hashes->second.shape()[0];
  return stated;
}

struct Totals {
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;
};

Totals totals(const Checkpoint& checkpoint) {
  Totals sum;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    sum.elements += tensor.numel();
    sum.bytes += checkpoint.gguf ? 0 : tensor.bytes().size();
  }
  if (checkpoint.gguf) {
    for (const auto& stored : checkpoint.gguf->header.tensors) sum.bytes += stored.bytes.size();
  }
  return sum;
}

/// What a GGUF file holds a tensor as.
struct StoredForm {
  std::string name;
  std::string type;
};

/// By our names. A tensor that is joined from several has them all, between commas.
std::map<std::string, StoredForm> stored_forms(const Checkpoint& checkpoint) {
  std::map<std::string, StoredForm> forms;
  if (!checkpoint.gguf) return forms;
  const auto join = [](std::string& list, const std::string& item) {
    if (!list.ends_with(item)) list += (list.empty() ? "" : ",") + item;
  };
  auto links = checkpoint.gguf->links;
  for (const auto& link : checkpoint.gguf->stage_links) {
    if (checkpoint.tensors.contains(link.own)) links.push_back(link);
  }
  for (const auto& link : links) {
    if (link.own_is_stack && link.expert != 0) continue;
    auto type = block_type_name(checkpoint.gguf->header.tensor(link.stored)->type);
    std::ranges::transform(type, type.begin(), [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
    join(forms[link.own].name, link.stored);
    join(forms[link.own].type, type);
  }
  return forms;
}

/// A long array is given by its length.
Json stored_keys(const GgufHeader& header) {
  constexpr std::uint64_t kLongestShown = 256;
  Json keys = Json::object();
  for (const auto& key : header.keys) {
    auto& value = keys[printable(key.name)] = Json::array();
    if (key.count > kLongestShown) {
      value = {{"length", key.count}};
    } else if (key.item_type == GgufType::string) {
      for (const auto text : header.texts(key.name))
        value.push_back(is_utf8(text) ? std::string(text) : printable(text));
    } else if (key.item_type == GgufType::f32 || key.item_type == GgufType::f64) {
      value = header.numbers(key.name);
      if (key.type != GgufType::array && std::isfinite(value[0].get<double>())) value[0] = *header.number(key.name);
    } else {
      for (const auto number : header.integers(key.name))
        value.push_back(key.item_type == GgufType::boolean ? Json(number != 0) : Json(number));
    }
    if (key.type != GgufType::array) value = Json(value[0]);
  }
  return keys;
}

struct Listed {
  const LazyTensor* tensor;
  bool is_alias = false;
};

/// Every name that `Checkpoint::tensor` answers to.
std::map<std::string, Listed> listing(const Checkpoint& checkpoint) {
  std::map<std::string, Listed> all;
  for (const auto& [name, tensor] : checkpoint.tensors) all.emplace(name, Listed{&tensor});
  if (checkpoint.bank) {
    for (const auto& alias : checkpoint.bank->aliases) all.emplace(alias, Listed{&checkpoint.tensor(alias), true});
  }
  return all;
}

}  // namespace

Json inspect(const Checkpoint& checkpoint) {
  const auto [elements, bytes] = totals(checkpoint);
  const auto names = listing(checkpoint);
  Json report = {{"format", checkpoint.format},     {"path", checkpoint.path.string()},
                 {"tensor_count", names.size()},    {"tensor_names", Json::array()},
                 {"tensor_dtypes", Json::object()}, {"tensor_shapes", Json::object()},
                 {"total_elements", elements},      {"total_bytes", bytes},
                 {"metadata", checkpoint.metadata}};
  for (const auto& [name, listed] : names) {
    const LazyTensor& tensor = *listed.tensor;
    if (listed.is_alias) report["aliases"][name] = checkpoint.bank->tensor;
    report["tensor_names"].push_back(name);
    report["tensor_dtypes"][name] = dtype_name(tensor.dtype());
    report["tensor_shapes"][name] = tensor.shape();
  }
  for (const auto& [name, form] : stored_forms(checkpoint)) {
    report["stored_names"][name] = form.name;
    report["tensor_dtypes"][name] = form.type;
  }
  if (checkpoint.gguf) {
    report["metadata"] = stored_keys(checkpoint.gguf->header);
    if (const auto& why = checkpoint.gguf->why_not_run; !why.empty()) report["why_not_run"] = why;
  }
  if (checkpoint.format == "safetensors") {
    report.update(reframr_defaults());
    report.update(stated_reframr_keys(checkpoint));
  }
  return report;
}

std::string describe(const Checkpoint& checkpoint) {
  const auto [elements, bytes] = totals(checkpoint);
  std::ostringstream out;
  out << printable(checkpoint.path.string()) << '\n'
      << checkpoint.format << ", " << checkpoint.tensors.size() << " tensors"
      << (checkpoint.bank ? concat(" and ", checkpoint.bank->aliases.size(), " aliases, ") : ", ") << elements
      << " elements, " << bytes << " bytes\n";
  const auto stated = stated_reframr_keys(checkpoint);
  for (const auto& [key, value] : stated.items())
    out << key << ": " << printable(value.is_string() ? value.get<std::string>() : dump_json(value)) << '\n';

  if (checkpoint.format == "blzt") {
    for (const auto& [key, value] : checkpoint.metadata) out << printable(key) << ": " << printable(value) << '\n';
  }

  if (checkpoint.gguf) {
    const auto keys = stored_keys(checkpoint.gguf->header);
    for (const auto& [key, value] : keys.items()) {
      out << key << ": "
          << (value.is_string()   ? in_quotes(value.get<std::string>())
              : value.is_object() ? concat(value["length"].get<std::uint64_t>(), " items")
                                  : printable(dump_json(value)))
          << '\n';
    }
    if (const auto& why = checkpoint.gguf->why_not_run; !why.empty()) out << "It cannot be run. " << why << '\n';
  }

  const auto forms = stored_forms(checkpoint);
  const auto names = listing(checkpoint);
  std::size_t width = 0;
  for (const auto& item : names) width = std::max(width, std::min<std::size_t>(item.first.size(), 100));
  out << '\n' << std::left;
  for (const auto& [name, listed] : names) {
    const LazyTensor& tensor = *listed.tensor;
    const auto form = forms.contains(name) ? forms.at(name) : StoredForm{name, std::string(dtype_name(tensor.dtype()))};
    out << std::setw(static_cast<int>(width)) << printable(name) << "  " << std::setw(4) << form.type << "  "
        << shape_text(tensor.shape()) << (form.name != name ? "  from " + form.name : "")
        << (listed.is_alias ? "  alias of " + printable(checkpoint.bank->tensor) : "") << '\n';
  }
  return out.str();
}

}  // namespace tokengraft
