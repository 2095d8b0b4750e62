#include <array>
#include <charconv>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/matrix_file.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/row_splice.h"
#include "tokengraft/surgery/embedding_table.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

struct Selection {
  std::vector<std::int64_t> ids;
  std::vector<std::string> tokens;
  LazyTensor values;
};

Selection select_rows(const EmbeddingTable& table, const std::vector<std::string>& tokens) {
  Selection chosen{std::vector<std::int64_t>(tokens.empty() ? table.tokens.size() : 0)};
  std::iota(chosen.ids.begin(), chosen.ids.end(), 0);
  for (const auto& token : tokens) chosen.ids.push_back(table.vocabulary.id_of(token));
  for (const auto id : chosen.ids) chosen.tokens.push_back(table.tokens[id]);
  chosen.values = take_rows(table.values, chosen.ids);
  return chosen;
}

/// Whatever a reader could take for a separator, a quote or a line end.
bool needs_escape(std::int32_t code) {
  return code <= ' ' || code == '"' || code == '\'' || (code >= 0x7F && code <= 0xA0) || code == 0x1680 ||
         (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F ||
         code == 0x3000 || code == 0xFEFF;
}

/// With JSON's escapes, so that any JSON parser reverses it. A spreadsheet would run a TSV field that starts as a
/// formula does.
std::string escaped(std::string_view token, bool for_spreadsheet) {
  std::string text;
  while (!token.empty()) {
    const auto [code, size] = first_character(token);
    const bool starts_formula =
        for_spreadsheet && text.empty() && std::string_view("=+-@").find(token[0]) != std::string_view::npos;
    if (const auto named = std::string_view("\\\t\n\r").find(token[0]); named != std::string_view::npos) {
      text += {'\\', "\\tnr"[named]};
    } else if (needs_escape(code) || starts_formula) {
      text += concat("\\u", std::hex, std::setfill('0'), std::setw(4), code);
    } else {
      text += token.substr(0, size);
    }
    token.remove_prefix(size);
  }
  return text;
}

void write_text(const Selection& rows, const fs::path& path, bool word2vec) {
  constexpr std::int64_t kStep = 256;
  const char separator = word2vec ? ' ' : '\t';
  const auto source = rows.values.row_source();
  std::ofstream out(path, std::ios::binary);
  if (word2vec) out << source.rows << ' ' << source.width << '\n';
  for (std::int64_t begin = 0; begin < source.rows && out; begin += kStep) {
    const auto block = source.read(begin, std::min(kStep, source.rows - begin)).to(at::kFloat);
    std::string text;
    for (std::int64_t i = 0; i < block.size(0); ++i) {
      const auto& token = rows.tokens[begin + i];
      text += token.empty() ? concat("<row:", rows.ids[begin + i], '>') : escaped(token, !word2vec);
      for (const float value : std::span(block.const_data_ptr<float>() + i * source.width, source.width)) {
        std::array<char, 32> digits{separator};
        text.append(digits.data(), std::to_chars(digits.data() + 1, digits.data() + digits.size(), value).ptr);
      }
      text += '\n';
    }
    out << text;
  }
  out.close();
  if (!out) fail(ErrorKind::io, "Cannot write ", path, ": ", std::strerror(errno), ".");
}

}  // namespace

std::int64_t export_embeddings(const EmbeddingTable& table, const fs::path& target, const ExportOptions& options) {
  const std::string& format = options.format;
  if (format != "safetensors" && format != "npy" && format != "word2vec" && format != "tsv") {
    fail(ErrorKind::usage, "Unknown format ", in_quotes(format), ". Supported: safetensors, npy, word2vec, tsv.");
  }
  if (format == "word2vec") {
    require_file_name(target, {".txt", ".vec"});
  } else if (format == "tsv") {
    require_file_name(target, {".tsv", ".txt"});
  } else {
    require_file_name(target, {'.' + format});
  }
  const auto rows = select_rows(table, options.tokens);
  StagedOutput output(target, options.write, table.sources);
  std::optional<StagedOutput> names;
  if (format == "safetensors") {
    const Metadata metadata = {{"version", "1"}, {"tokens", dump_json(rows.tokens)}, {"ids", dump_json(rows.ids)}};
    write_files({{output.path(), safetensors_bytes({{{"embeddings", rows.values}}, metadata})}}, options.write);
  } else if (format == "npy") {
    names.emplace(fs::path(target).replace_extension(".tokens.json"), options.write, table.sources);
    const auto list = dump_json({{"version", 1}, {"tokens", rows.tokens}, {"ids", rows.ids}}) + '\n';
    write_files({{output.path(), npy_bytes(rows.values)}, {names->path(), Bytes::of_text(list)}}, options.write);
  } else {
    write_text(rows, output.path(), format == "word2vec");
  }
  output.commit();
  if (names) names->commit();
  return std::ssize(rows.ids);
}

}  // namespace tokengraft
