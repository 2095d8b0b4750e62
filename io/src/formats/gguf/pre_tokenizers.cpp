#include "formats/gguf/pre_tokenizers.h"

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

OrderedJson bytes_step(bool use_regex) {
  return {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", use_regex}};
}

OrderedJson splitting_by(std::initializer_list<std::string> patterns) {
  auto steps = OrderedJson::array();
  for (const auto& pattern : patterns)
    steps.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}});
  steps.push_back(bytes_step(false));
  return steps;
}

std::vector<GgufPreTokenizer> list_pre_tokenizers() {
  const auto in_one = [](const std::string& words, const char* digits, const char* marks) {
    return splitting_by({concat(words, '|', digits, "| ?", marks, R"(|\s*[\r\n]+|\s+(?!\S)|\s+)")});
  };
  const std::string endings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const auto words = endings + '|' + lead + R"(\p{L}+)";
  const auto cased = [&](const std::string& ending) {
    const char* upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const char* lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return concat(lead, upper, '*', lower, '+', ending, '|', lead, upper, '+', lower, '*', ending);
  };
  const char* marks = R"([^\s\p{L}\p{N}]+[\r\n]*)";
  const char* marks_and_slashes = R"([^\s\p{L}\p{N}]+[\r\n/]*)";
  const char* gpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const char* bloom = R"( ?[^(\s|.,!?…。，、।۔،)]+)";
  const auto llama3 = in_one(words, R"(\p{N}{1,3})", marks);
  const OrderedJson digits = {{"type", "Digits"}, {"individual_digits", true}};
  return {
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "jina-v5-nano"},
       .steps = llama3,
       .whole_words = true,
       .adds_start = true},
      {{"smaug-bpe", "dbrx", "chatglm-bpe", "glm4"}, llama3},
      {.names = {"tekken"},
       .steps = in_one(cased(""), R"(\p{N})", marks_and_slashes),
       .whole_words = true,
       .adds_start = true,
       .by_case = true},
      {.names = {"gpt-4o", "llama4", "kanana2", "minimax-m2"},
       .steps = in_one(cased(endings + '?'), R"(\p{N}{1,3})", marks_and_slashes),
       .by_case = true},
      {{"qwen2", "deepseek-r1-qwen", "stablelm2", "hunyuan", "megrez", "kormo", "f2llmv2", "solar-open"},
       in_one(words, R"(\p{N})", marks)},
      {{"qwen35"}, in_one(endings + '|' + lead + R"([\p{L}\p{M}]+)", R"(\p{N})", R"([^\s\p{L}\p{M}\p{N}]+[\r\n]*)")},
      {{"seed-coder"}, in_one(words, R"(\p{N}{1})", R"([^\s\p{L}\p{N}\r\n]+)")},
      {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
       OrderedJson::array({digits, bytes_step(true)})},
      {{"gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "exaone4", "gigachat", "a.x-4.0",
        "mellum", "modern-bert", "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es", "jina-v2-de",
        "jina-v2-code"},
       OrderedJson::array({bytes_step(true)})},
      {{"deepseek-v3", "hunyuan-dense", "joyai-llm"},
       splitting_by({R"(\p{N}{1,3})", "[一-龥぀-ゟ゠-ヿ]+",
                     R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|)"
                     R"( ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"})},
      {{"falcon"}, splitting_by({R"([\p{P}\$\+<=>\^~\|`]+)", gpt2, "[0-9][0-9][0-9]"})},
      {{"bloom", "poro-chat", "gpt3-finnish"}, splitting_by({bloom})},
      {{"viking"}, splitting_by({bloom, R"(\p{N})"})},
      {{"default"}, splitting_by({R"([\p{P}\$\+<=>\^~\|]+)", gpt2, R"(\p{N}+)", "[0-9][0-9][0-9]"})},
  };
}

}  // namespace

const std::vector<GgufPreTokenizer>& gguf_pre_tokenizers() {
  static const auto all = list_pre_tokenizers();
  return all;
}

}  // namespace tokengraft
