#pragma once

#include <variant>

#include "tokengraft/io/documents.h"
#include "tokengraft/train/embedder.h"
#include "tokengraft/train/engram_adapter.h"

#include "loaded_model.h"

namespace tokengraft::python {

/// A model as a call names it: by a path or a Hugging Face name, as a Checkpoint or as a live Model, and perhaps with
/// an adapter, which takes the place of any that is attached. Its functions need no GIL.
struct Source {
  std::variant<Path, std::shared_ptr<Checkpoint>, std::shared_ptr<LoadedModel>> model;
  BlztOptions blzt;
  bool stock_architecture = false;
  std::optional<std::variant<Path, BoundAdapter>> adapter;
  ForeignSpecials foreign_specials = ForeignSpecials::refuse;
  std::optional<Quantization> weights;

  /// Null unless it is a live Model.
  [[nodiscard]] std::shared_ptr<LoadedModel> live() const;

  /// The model without its adapter, and the adapter.
  [[nodiscard]] Checkpoint base(bool with_weights = true) const;
  [[nodiscard]] std::optional<AdapterFiles> adapter_files() const;

  /// The two, merged.
  [[nodiscard]] Checkpoint whole() const;
};

/// The arguments of a function of the package, by name. One that the function does not have counts as None. A value of
/// the wrong type is a TypeError that names its argument.
class Arguments {
 public:
  explicit Arguments(py::dict given) : given_(std::move(given)) {}

  [[nodiscard]] py::object raw(const char* name) const { return given_.attr("get")(name); }
  [[nodiscard]] bool has(const char* name) const { return !raw(name).is_none(); }

  /// Arrays and tensors serve as numbers and lists, and the package's wrappers as what they wrap.
  template <class Value>
  [[nodiscard]] Value get(const char* name) const {
    if (!has(name)) refuse(name);
    try {
      return plain(name).cast<Value>();
    } catch (const py::cast_error&) {
      refuse(name);
    }
  }

  template <class Value>
  [[nodiscard]] std::optional<Value> maybe(const char* name) const {
    return has(name) ? std::optional<Value>(get<Value>(name)) : std::nullopt;
  }

  /// None leaves `target` at the library's default.
  template <class Value>
  void take(const char* name, Value& target) const {
    if (has(name)) target = get<Value>(name);
  }

  [[nodiscard]] bool flag(const char* name) const { return has(name) && get<bool>(name); }

  /// One item, or any number of them.
  template <class Item>
  [[nodiscard]] std::vector<Item> list(const char* name) const {
    if (!has(name)) return {};
    const auto value = get<std::variant<std::vector<Item>, Item>>(name);
    return value.index() == 0 ? std::get<0>(value) : std::vector<Item>{std::get<1>(value)};
  }

  /// Undefined for None.
  [[nodiscard]] at::Tensor tensor(const char* name) const;

  /// Numbers, or a text such as "2,15". An error calls one of them `what`.
  [[nodiscard]] Ids ids(const char* name, const char* what) const;

  /// With the arguments that say how to open it, and any `adapter`.
  [[nodiscard]] Source source(const char* name) const;
  /// Without them, as for a donor.
  [[nodiscard]] Source second_source(const char* name) const { return {get<decltype(Source::model)>(name)}; }

  /// Files, examples in memory or both, read with `columns`.
  [[nodiscard]] DataFiles data(const char* name) const;
  [[nodiscard]] Columns columns() const;
  /// From a list of texts, or a file.
  [[nodiscard]] std::optional<Texts> choices() const;

  /// Each of these reads the arguments that several functions share.
  [[nodiscard]] LoadOptions load_options(const std::string& default_dtype = "") const;
  [[nodiscard]] LlopaChoice llopa() const;
  /// From a list, or a text with commas.
  [[nodiscard]] std::vector<std::string> names(const char* name) const;
  [[nodiscard]] std::optional<Lora> lora() const;
  [[nodiscard]] std::optional<EngramRecipe> engram() const;
  [[nodiscard]] EmbedOptions embed_options() const;
  [[nodiscard]] QuantizeOptions quantize_options() const;
  [[nodiscard]] std::vector<double> mix() const;
  void fill(TrainerOptions& options) const;

  [[noreturn]] void refuse(const char* name) const;

 private:
  [[nodiscard]] py::object plain(const char* name) const;

  py::dict given_;
};

}  // namespace tokengraft::python

/// A bound function takes a dict as Arguments.
template <>
struct pybind11::detail::type_caster<tokengraft::python::Arguments> {
  using Arguments = tokengraft::python::Arguments;
  static constexpr auto name = const_name("dict");  // NOLINT(readability-identifier-naming): pybind11's name.
  template <class>
  using cast_op_type = const Arguments&;  // NOLINT(readability-identifier-naming)

  bool load(handle source, bool /*convert*/) {
    if (isinstance<dict>(source)) value.emplace(reinterpret_borrow<dict>(source));
    return value.has_value();
  }
  explicit operator const Arguments&() const { return *value; }

  std::optional<Arguments> value;
};
