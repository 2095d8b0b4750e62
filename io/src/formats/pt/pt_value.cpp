#include <array>

#include "tokengraft/core/error.h"
#include "tokengraft/io/pt.h"

#include "formats/pt/pickle.h"

namespace tokengraft {
namespace {

class Flattener {
 public:
  void visit(const PtValue& value) {
    if (const auto* tensor = value.get_if<LazyTensor>()) {
      add(*tensor);
    } else if (const auto* list = value.get_if<PtValue::List>()) {
      for (std::size_t i = 0; i < list->size(); ++i) descend(std::to_string(i), (*list)[i]);
    } else if (const auto* dict = value.get_if<PtValue::Dict>()) {
      for (const auto& [key, item] : *dict) descend(key, item);
    }
  }

  TensorMap tensors;

 private:
  void descend(const std::string& key, const PtValue& item) {
    const std::size_t size = path_.size();
    path_.append(1, '.').append(key);
    visit(item);
    path_.resize(size);
  }

  void add(const LazyTensor& tensor) {
    if ((name_bytes_ += path_.size()) > kMaxPickleBytes) {
      fail(ErrorKind::limit, "The tensors' names pass the limit of ", kMaxPickleBytes, " bytes in all.");
    }
    const std::string name = path_.empty() ? "tensor" : path_.substr(1);
    if (!tensors.emplace(name, tensor).second) {
      fail(ErrorKind::mismatch, "Two tensors are both named ", in_quotes(name),
           " once their keys are joined by dots. Rename one in PyTorch and save again.");
    }
  }

  std::string path_;  ///< Each key, after a dot.
  std::size_t name_bytes_ = 0;
};

}  // namespace

const PtValue* PtValue::find(std::string_view key) const {
  if (const auto* dict = get_if<Dict>()) {
    for (const auto& [name, item] : *dict) {
      if (name == key) return &item;
    }
  }
  return nullptr;
}

const PtValue& PtValue::at(std::string_view key, std::string_view what) const {
  constexpr std::size_t kListed = 8;
  const Dict& dict = as<Dict>(what);
  if (const PtValue* found = find(key)) return *found;
  std::string keys;
  for (std::size_t i = 0; i < std::min(dict.size(), kListed); ++i)
    keys += (i > 0 ? ", " : "") + in_quotes(dict[i].first);
  fail(ErrorKind::not_found, what, " has no key ", in_quotes(key), ". It has ", dict.empty() ? "none" : keys,
       dict.size() > kListed ? " and more." : ".");
}

std::string PtValue::description() const {
  constexpr std::array kNames = {"None",     "a boolean", "an integer", "a float",
                                 "a string", "a list",    "a dict",     "a tensor"};
  if (const auto* opaque = get_if<Opaque>()) return "an object of class " + in_quotes(opaque->type);
  return kNames.at(value_.index());
}

void PtValue::refuse(std::string_view what, const PtValue& expected) const {
  fail(ErrorKind::damaged, what, " is ", description(), ", not ", expected.description(), '.');
}

TensorMap flatten_tensors(const PtValue& value) {
  Flattener flattener;
  flattener.visit(value);
  return std::move(flattener.tensors);
}

OrderedJson plain_json(const PtValue& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag;
  if (const auto* integer = value.get_if<std::int64_t>()) return *integer;
  if (const auto* real = value.get_if<double>()) return *real;
  if (const auto* text = value.get_if<std::string>()) return *text;
  if (const auto* list = value.get_if<PtValue::List>()) {
    OrderedJson array = OrderedJson::array();
    for (const PtValue& item : *list) array.push_back(plain_json(item));
    return array;
  }
  if (const auto* dict = value.get_if<PtValue::Dict>()) {
    // Made from a range, as inserting by key would be quadratic.
    std::vector<std::pair<std::string, OrderedJson>> entries;
    for (const auto& [key, item] : *dict) entries.emplace_back(key, plain_json(item));
    return OrderedJson::object_t(std::make_move_iterator(entries.begin()), std::make_move_iterator(entries.end()));
  }
  return nullptr;
}

}  // namespace tokengraft
