#include "data/id_records.h"

#include <algorithm>
#include <utility>

namespace tokengraft {
namespace {

using Numbers = std::vector<std::int64_t>;

constexpr std::int64_t kNoLabel = -100;

/// Empty if the record has no such key.
Numbers take_numbers(Fields& record, const char* key, std::optional<std::size_t> size) {
  Numbers numbers;
  const auto list = record.take_structure(key);
  for (const auto& item : list) {
    if (!list.is_array() || !(item.is_number_integer() || (item.is_boolean() && size)))
      record.refuse(": \"", key, "\" must be a list of whole numbers.");
    numbers.push_back(item.is_boolean() ? std::int64_t{item.get<bool>()} : item.get<std::int64_t>());
  }
  if (size && !list.is_null() && numbers.size() != *size)
    record.refuse(" has ", *size, " \"input_ids\", but ", numbers.size(), " \"", key, "\".");
  return numbers;
}

/// Empty if every id counts.
std::vector<bool> take_scored(Fields& record, const Numbers& ids) {
  std::vector<bool> scored(ids.size(), true);
  const auto labels = take_numbers(record, "labels", ids.size());
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] != kNoLabel && labels[i] != ids[i]) {
      record.refuse(": label ", i + 1, " is ", labels[i], ", which is neither its id, ", ids[i], ", nor ", kNoLabel,
                    ". Give the labels unshifted, as transformers takes them.");
    }
    scored[i] = labels[i] != kNoLabel;
  }
  for (const char* key : {"completion_mask", "assistant_masks", "assistant_mask", "loss_mask"}) {
    const auto mask = take_numbers(record, key, ids.size());
    for (std::size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] != 0 && mask[i] != 1) record.refuse(": \"", key, "\" must hold only 0 and 1.");
      scored[i] = scored[i] && mask[i] == 1;
    }
  }
  return std::ranges::count(scored, false) > 0 ? scored : std::vector<bool>();
}

/// For each id, whether a document starts there although the attention mask does not change.
std::vector<bool> take_starts(Fields& record, std::size_t size) {
  std::vector<bool> starts(size + 1);
  const auto positions = take_numbers(record, "position_ids", size);
  for (std::size_t i = 1; i < positions.size(); ++i) starts[i] = positions[i] != positions[i - 1] + 1;
  std::size_t end = 0;
  for (const auto length : take_numbers(record, "seq_lengths", std::nullopt)) {
    if (length < 0 || std::cmp_greater(length, size - end))
      record.refuse(": \"seq_lengths\" add up to more than its ids.");
    starts[end += length] = true;
  }
  return starts;
}

}  // namespace

std::vector<Document> id_documents(Fields& record) {
  const auto ids = take_numbers(record, "input_ids", std::nullopt);
  if (std::ranges::any_of(ids, [](std::int64_t id) { return id < 0; }))
    record.refuse(": \"input_ids\" must be a list of whole numbers, 0 or more.");
  const auto scored = take_scored(record, ids);
  const auto starts = take_starts(record, ids.size());
  auto attended = take_numbers(record, "attention_mask", ids.size());
  attended.resize(ids.size(), 1);

  std::vector<Document> documents;
  std::optional<std::size_t> previous;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (attended[i] == 0) continue;
    // Packers number a sequence's documents in the mask, as in 1 1 2 2 2.
    if (!previous || starts[i] || attended[i] != attended[*previous])
      documents.push_back({.form = DocumentForm::input_ids});
    documents.back().ids.push_back(ids[i]);
    if (!scored.empty()) documents.back().scored.push_back(scored[i]);
    previous = i;
  }
  if (documents.empty()) documents.push_back({.form = DocumentForm::input_ids});
  return documents;
}

}  // namespace tokengraft
