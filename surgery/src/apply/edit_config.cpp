#include "apply/edit_config.h"

#include <algorithm>
#include <utility>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"

#include "architectures/default_ids.h"
#include "architectures/edit_limits.h"
#include "architectures/model_config.h"

namespace tokengraft {
namespace {

class ConfigEditor {
 public:
  ConfigEditor(const VocabEdit& edit, const Checkpoint& base, std::string file)
      : edit_(edit), base_(base), old_to_new_(edit.old_to_new()), file_(std::move(file)) {}

  void follow_ids(OrderedJson& config) const {
    const auto sequences = edit_.swap ? take_sequences(config) : OrderedJson::object();
    for_each_token_id(config,
                      [&](const std::string& key, OrderedJson& id) { edit_.swap ? succeed(id) : follow(id, key); });
    if (edit_.swap) tidy_lists(config);
    config.update(sequences);
  }

  void follow_size(OrderedJson& config) const {
    for (auto item = config.begin(); item != config.end(); ++item) {
      if (item->is_object() && !is_other_modality(item.key())) {
        follow_size(*item);
      } else if (is_vocab_size_key(item.key()) && *item == edit_.old_rows) {
        *item = edit_.new_rows();
      } else if (item.key() == "pad_vocab_size_multiple" && item->is_number_integer() && *item > 1) {
        // Nomic's own code would round the size up, and then not fit the table.
        if (edit_.new_rows() % item->get<std::int64_t>() != 0) *item = 1;
      } else if (item.key() == "unpadded_vocab_size" && item->is_number_integer()) {  // Logits past it are cut off.
        const auto used =
            edit_.tokenizer ? edit_.tokenizer->spec.id_count() : std::min(item->get<std::int64_t>(), edit_.new_rows());
        *item = std::max(used, edit_.untrained.empty() ? 0 : std::ranges::max(edit_.untrained) + 1);
      }
    }
  }

  /// Sets `role`'s id at the top level and in every nested config that states it.
  void set_role(OrderedJson& config, const std::string& role, std::int64_t id) const {
    const auto key = role + "_token_id";
    const auto old = config.value(key, OrderedJson());
    // The model still ends its turns with the old tokens until it is trained, so generation stops on those too.
    const bool keeps_old = role == "eos" && !old.is_null() && (old.is_array() || file_ == "generation_config.json");
    auto ids = OrderedJson::array({id});
    for (const auto& other : old) {
      if (keeps_old && other != id) ids.push_back(other);
    }
    config[key] = ids.size() > 1 ? ids : ids[0];
    if (role == "eos" && !old.is_null() && config.value("forced_eos_token_id", OrderedJson()) == old)
      config["forced_eos_token_id"] = id;
    for (auto item = config.begin(); item != config.end(); ++item) {
      if (item->contains(key) && !is_other_modality(item.key())) set_role(*item, role, id);
    }
  }

 private:
  /// Spells each run of ids in `value` in the new tokens.
  void respell(OrderedJson& value) const {
    if (!value.is_array() || value.empty()) return;
    if (std::ranges::all_of(value, &OrderedJson::is_number_unsigned)) {
      value = edit_.swap->respell(value.get<std::vector<std::int64_t>>());
    } else {
      for (auto& inner : value) respell(inner);
    }
  }

  /// Takes out the settings whose ids spell words, and returns them in the new tokens.
  [[nodiscard]] OrderedJson take_sequences(OrderedJson& config) const {
    auto taken = OrderedJson::object();
    for (auto item = config.begin(); item != config.end(); ++item) {
      if (is_token_sequence_key(item.key())) respell(taken[item.key()] = std::exchange(*item, nullptr));
    }
    return taken;
  }

  /// An added token may lie past the table's end, as Gemma 3's image token does. Its id follows its text.
  void follow_rowless(OrderedJson& id) const {
    const auto old = edit_.tokenizer ? load_tokenizer_spec(base_) : std::nullopt;
    if (!old) return;
    const auto was = std::ranges::find(old->added_tokens, id.get<std::int64_t>(), &AddedToken::id);
    if (was == old->added_tokens.end()) return;
    const auto& tokens = edit_.tokenizer->spec.added_tokens;
    if (const auto now = std::ranges::find(tokens, was->content, &AddedToken::content); now != tokens.end()) {
      id = now->id;
    } else if (edit_.swap) {
      id = nullptr;
    }
  }

  void succeed(OrderedJson& id) const {
    if (id >= edit_.old_rows) return follow_rowless(id);
    const auto successor = edit_.swap->successors.find(id.get<std::int64_t>());
    id = successor == edit_.swap->successors.end() ? OrderedJson() : OrderedJson(successor->second);
  }

  /// Takes out of lists the ids that had no successor.
  static void tidy_lists(OrderedJson& config) {
    for (auto item = config.begin(); item != config.end(); ++item) {
      if (item->is_object()) tidy_lists(*item);
      if (!item->is_array() || !is_token_id_key(item.key())) continue;
      std::erase(item->get_ref<OrderedJson::array_t&>(), OrderedJson());
      if (item->empty()) *item = nullptr;
    }
  }

  void follow(OrderedJson& value, const std::string& key) const {
    if (value >= edit_.old_rows) return follow_rowless(value);
    const auto id = value.get<std::int64_t>();
    if (old_to_new_[id] >= 0) {
      value = old_to_new_[id];
    } else if (id < edit_.new_rows() && edit_.kept[id] == VocabEdit::kFresh) {
      fail(ErrorKind::mismatch, file_, " gives ", printable(key), " as ", id,
           ", a spare row that a new token would take.");
    } else {
      fail(ErrorKind::mismatch, file_, " gives ", printable(key), " as ", id, ", a row that this edit would drop.");
    }
  }

  const VocabEdit& edit_;
  const Checkpoint& base_;
  std::vector<std::int64_t> old_to_new_;
  std::string file_;
};

void set_roles(const TokenizerUpdate& update, const ConfigEditor& editor, OrderedJson& config) {
  for (const auto& [role, text] : update.roles) {
    if (role != "bos" && role != "eos" && role != "pad") continue;  // Few configs state the others.
    const auto token = std::ranges::find(update.spec.added_tokens, text, &AddedToken::content);
    if (token == update.spec.added_tokens.end())
      fail(ErrorKind::usage, "The ", role, " token ", in_quotes(text), " is not among the added tokens.");
    editor.set_role(config[text_config_path(config)], role, token->id);
    editor.set_role(config, role, token->id);
  }
}

void finish_swap(const TokenizerSwap& swap, const std::string& file, OrderedJson& config) {
  config.erase("tokenizer_class");
  if (file != "generation_config.json") return;
  auto ids = OrderedJson::array();
  const auto add = [&](const OrderedJson& id) {
    if (std::find(ids.begin(), ids.end(), id) == ids.end()) ids.push_back(id);
  };
  for (const auto& id : config.value("eos_token_id", OrderedJson())) add(id);
  for (const auto id : swap.end_ids) add(id);
  if (!ids.empty()) config["eos_token_id"] = ids.size() > 1 ? ids : ids[0];
}

}  // namespace

void edit_configs(const VocabEdit& edit, Checkpoint& checkpoint) {
  for (const std::string file : {"config.json", "generation_config.json"}) {
    if (!checkpoint.files.contains(file)) continue;
    const auto stored = checkpoint.config(file);
    auto config = stored;
    const auto defaults = fill_in_default_ids(config);
    if (edit.tokenizer && file == "config.json") pin_pooled_id(config, checkpoint);
    const auto before = config;
    const ConfigEditor editor(edit, checkpoint, file);
    editor.follow_ids(config);

    editor.follow_size(config);
    // A config may leave out a size that equals its class's default, as Gemma 3's do.
    const auto text = text_config_path(config);
    if (file == "config.json" && edit.new_rows() != edit.old_rows && !config[text].contains("vocab_size") &&
        (!text.empty() || stated_vocab_sizes(config).empty())) {
      config[text]["vocab_size"] = edit.new_rows();
    }
    if (edit.tokenizer) set_roles(*edit.tokenizer, editor, config);
    if (edit.swap) finish_swap(*edit.swap, file, config);
    require_same_anchors(edit, before, config);
    for (const auto& place : defaults) {
      if (config[place] == before[place]) config[place.parent_pointer()].erase(place.back());
    }

    if (config != stored) checkpoint.set_config(config, file);
  }
}

}  // namespace tokengraft
