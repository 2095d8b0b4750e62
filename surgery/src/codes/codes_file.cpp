#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/safetensors.h"
#include "tokengraft/io/text_input.h"
#include "tokengraft/surgery/add_tokens.h"

#include "codes/code_tokens.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCodesVersion = "1";

/// The sum of each code's FNV-1a hash, a number at a time, so that the order of the lines plays no part.
std::string fingerprint_of(const at::Tensor& codes) {
  const auto numbers = codes.accessor<std::int64_t, 2>();
  std::uint64_t sum = 0;
  for (std::int64_t item = 0; item < numbers.size(0); ++item) {
    std::uint64_t hash = 0xCBF29CE484222325;
    for (std::int64_t level = 0; level < numbers.size(1); ++level)
      hash = (hash ^ static_cast<std::uint64_t>(numbers[item][level])) * 0x100000001B3;
    sum += hash;
  }
  return std::to_string(sum);
}

std::string lines_of(const Codes& codes) {
  const auto texts = codes.texts();
  const auto numbers = codes.codes.accessor<std::int64_t, 2>();
  std::string lines;
  for (std::int64_t item = 0; item < numbers.size(0); ++item) {
    for (std::int64_t level = 0; level < numbers.size(1); ++level)
      lines.append(level == 0 ? R"({"codes": [)" : ", ").append(std::to_string(numbers[item][level]));
    lines.append(R"(], "text": ")").append(texts[item]).append("\"}\n");
  }
  return lines;
}

std::vector<std::int64_t> code_in_line(std::string_view line, const std::string& place) {
  const auto record = parse_json(line, place);
  const auto numbers = record.is_object() ? record.value("codes", Json()) : Json();
  const auto is_number = [](const Json& value) { return value.is_number_unsigned() && value.get<std::int64_t>() >= 0; };
  if (!numbers.is_array() || numbers.empty() || std::ssize(numbers) > kMostCodeLevels + 1 ||
      !std::ranges::all_of(numbers, is_number))
    fail(ErrorKind::damaged, place, R"( has no "codes": a list of 1 to )", kMostCodeLevels + 1,
         " whole numbers from 0 up, as 'tokengraft embeddings codes' writes.");
  auto code = numbers.get<std::vector<std::int64_t>>();
  std::string text;
  for (std::int64_t level = 0; level < std::ssize(code); ++level) text += code_token(level, code[level]);
  if (record.value("text", Json(text)) != Json(text))
    fail(ErrorKind::mismatch, place, " has the text ", in_quotes(dump_json(record["text"])), ", but its codes spell ",
         text, ".");
  return code;
}

at::Tensor read_code_lines(const fs::path& file) {
  TextInput input(file);
  std::vector<std::int64_t> numbers;
  std::int64_t levels = 0;
  for (auto number = input.line(); const auto line = input.next_line(); number = input.line()) {
    if (line->find_first_not_of(" \t") == std::string_view::npos) continue;
    const auto code = code_in_line(*line, input.place(number));
    if (numbers.empty()) levels = std::ssize(code);
    if (std::ssize(code) != levels)
      fail(ErrorKind::mismatch, input.place(number), " has ", code.size(), " codes, but the lines before it have ",
           levels, ".");
    numbers.insert(numbers.end(), code.begin(), code.end());
  }
  if (numbers.empty()) fail(ErrorKind::usage, file, " holds no codes.");
  return at::tensor(numbers).reshape({-1, levels});
}

}  // namespace

fs::path Codes::centroids_file(const fs::path& file) {
  const auto name = file.filename().string();
  return file.parent_path() / (name.substr(0, lower_case(name).rfind(".jsonl")) + ".centroids.safetensors");
}

void Codes::check_targets(const fs::path& file, const WriteOptions& options, const std::vector<fs::path>& sources) {
  require_file_name(file, {".jsonl"});
  for (const auto& target : {file, centroids_file(file)}) {
    check_target(target, options, sources);
    if (fs::is_directory(target)) fail(ErrorKind::usage, "The output is a file, but ", target, " is a folder.");
  }
}

void Codes::save(const fs::path& file, const WriteOptions& options) const {
  check_targets(file, options, sources);
  const auto lines = Bytes::of_text(lines_of(*this));
  Safetensors content{.metadata = {{"version", kCodesVersion},
                                   {"count", std::to_string(codes.size(0))},
                                   {"fingerprint", fingerprint_of(codes)}}};
  for (std::int64_t level = 0; level < std::ssize(centroids); ++level)
    content.tensors[level_name(level)] = LazyTensor(centroids[level]);
  StagedOutput output(file, options);
  StagedOutput beside(centroids_file(file), options);
  write_files({{output.path(), lines}, {beside.path(), safetensors_bytes(content)}}, options);
  try {
    beside.commit();
    output.commit();
  } catch (...) {
    std::error_code ignored;  // The first error is the one to report.
    if (!fs::exists(file, ignored)) fs::remove(centroids_file(file), ignored);
    throw;
  }
}

Codes Codes::open(const fs::path& file) {
  const auto beside = centroids_file(file);
  Codes opened{.codes = read_code_lines(file), .sources = {file, beside}};
  if (!fs::exists(beside))
    fail(ErrorKind::not_found, "The centroids of ", file, " should be in ", beside,
         ", which does not exist. Keep the two files of 'tokengraft embeddings codes' together.");
  auto [tensors, metadata] = open_safetensors(beside);
  if (metadata["version"] != kCodesVersion)
    fail(ErrorKind::unsupported, beside, " has version ", in_quotes(metadata["version"]),
         ", but this release reads version ", kCodesVersion, ".");
  for (const auto& [name, tensor] : tensors) {
    if (const auto due = level_name(std::ssize(opened.centroids)); name != due)
      fail(ErrorKind::damaged, beside, " holds ", in_quotes(name), " in place of the centroids of level ", due, ".");
    opened.centroids.push_back(tensor.load());
  }
  const auto count = std::to_string(opened.codes.size(0));
  if (metadata["count"] == count && metadata["fingerprint"] != fingerprint_of(opened.codes)) {
    fail(ErrorKind::mismatch, beside, " was written with other codes than those in ", file,
         ". Make both again with 'tokengraft embeddings codes'.");
  }
  require_valid_codes(opened);
  if (metadata["count"] != count) {
    warn(concat(file, " has ", count, " codes, but ", beside, " was written with ", printable(metadata["count"]),
                ". Only the tokens of these codes are used."));
  }
  return opened;
}

}  // namespace tokengraft
