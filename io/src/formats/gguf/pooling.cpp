#include "formats/gguf/pooling.h"

#include <algorithm>
#include <map>

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/tokenizer_files.h"

#include "sentences/pipeline_files.h"

namespace tokengraft {
namespace {

[[noreturn]] void refuse_pipeline(const char* what) {
  fail(ErrorKind::unsupported,
       "llama.cpp would give other vectors than this embedding model: a GGUF file has no place for ", what,
       ". To export the network alone, convert a copy of the folder without ", kModulesFile, ".");
}

void require_plain_input(const Checkpoint& checkpoint, std::int64_t context) {
  const std::vector<std::string> sample = {"A b"};
  const SentenceTokenizer sentences(checkpoint, context, {.prompt = "", .max_len = context});
  const auto [before, after] = sentences.tokenizer().frame();
  if (before.size() > 1 || after.size() > 1) refuse_pipeline("more than one special token on a side of each text");
  if (sentences.encode(sample).documents.front() != load_tokenizer(checkpoint).encode(sample.front()))
    refuse_pipeline("what it does to a text before its tokenizer, such as do_lower_case or a chat template");
}

}  // namespace

std::optional<std::int64_t> gguf_pooling(const Checkpoint& checkpoint, std::int64_t context) {
  if (!is_embedding_model(checkpoint)) return std::nullopt;
  require_plain_input(checkpoint, context);
  const auto prompts = TextPreparation::of(checkpoint).prompts;
  const bool has_prompts = std::ranges::any_of(prompts, [](const auto& item) { return !item.second.empty(); });
  const SentenceTokenizer prompted(checkpoint, context, {.prompt = has_prompts ? "a" : ""});
  const auto head = read_sentence_head(checkpoint, &prompted, {.dims = 1});  // So truncate_dim is not read.

  static const std::map<Pooling, std::int64_t> numbers = {{Pooling::mean, 1}, {Pooling::cls, 2}, {Pooling::last, 3}};
  const auto pooling = head.pooling.front();
  if (head.pooling.size() > 1 || !numbers.contains(pooling))
    refuse_pipeline("its pooling, which is not just the mean, the first token or the last");
  if (head.skipped > 0 && pooling != Pooling::last)
    refuse_pipeline("a pooling that leaves out the prompt (include_prompt)");
  if (!head.stages.empty()) refuse_pipeline("a Dense or LayerNorm stage after the pooling");
  if (const auto dims = setting_in<std::int64_t>(checkpoint, kPipelineConfigFile, "truncate_dim"))
    warn(concat("llama.cpp gives whole vectors. Keep their first ", *dims, " numbers, as truncate_dim says."));
  if (const auto prompt = chosen_prompt(checkpoint, {}); !prompt.empty())
    warn(concat("llama.cpp adds no prompt. Put the model's own, ", in_quotes(prompt), ", before each text."));
  return numbers.at(pooling);
}

}  // namespace tokengraft
