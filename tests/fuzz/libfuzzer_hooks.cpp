#include <algorithm>
#include <cstdlib>
#include <random>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/core/notice.h"

#include "fuzz/parsers.h"

namespace {

using tokengraft::Json;

void list_nodes(Json& node, std::vector<Json*>& nodes) {
  nodes.push_back(&node);
  if (!node.is_structured()) return;
  for (auto& inner : node) list_nodes(inner, nodes);
}

/// Replaces or drops one value.
void mutate(Json& root, unsigned seed) {
  static const auto odd = Json::parse(R"([null, true, false, 0, 1, -1, 255, 16777215, 4294967296, 9223372036854775807,
      18446744073709551615, 0.5, 1e300, "", " ", "a", "▁", "\u0000", "()*", "\\b|.", [], {}, [0], [[]], {"Regex": ""}])");
  std::mt19937 random(seed);
  std::vector<Json*> nodes;
  list_nodes(root, nodes);
  Json& node = *nodes[random() % nodes.size()];
  if (node.is_structured() && !node.empty() && random() % 2 == 0) {
    node.erase(std::next(node.begin(), static_cast<int>(random() % node.size())));
  } else {
    node = Json(random() % 2 == 0 ? odd[random() % odd.size()] : *nodes[random() % nodes.size()]);
  }
}

}  // namespace

extern "C" {

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const char* const parser = std::getenv("TOKENGRAFT_PARSER");
  tokengraft::set_warning_handler(nullptr);
  tokengraft::set_notice_handler(nullptr);
  tokengraft::fuzz::feed(parser, {data, size});
  return 0;
}

std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);

/// Changed bytes seldom leave JSON valid, so where the first line is JSON, half the changes are to its values.
std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room, unsigned seed) {
  char* const line_end = std::find(data, data + size, '\n');
  auto json = Json::parse(data, line_end, nullptr, /*allow_exceptions=*/false);
  if (seed % 2 == 0 || !json.is_object()) return LLVMFuzzerMutate(data, size, room);
  mutate(json, seed);
  const auto text = json.dump() + std::string(line_end, data + size);
  return text.copy(data, room);
}

/// LibTorch's zip reader loses a kilobyte when it refuses an archive.
const char* __lsan_default_suppressions() { return "leak:mz_zip_reader\n"; }
}
