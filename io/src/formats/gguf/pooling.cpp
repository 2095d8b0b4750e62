#include "formats/gguf/pooling.h"

#include <algorithm>
#include <array>

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/tokenizer_files.h"

#include "formats/gguf/own_keys.h"
#include "sentences/pipeline_files.h"

namespace tokengraft {
namespace {

/// llama.cpp numbers them from 1.
constexpr std::array kPoolings = {Pooling::mean, Pooling::cls, Pooling::last};
constexpr std::array kDenseNames = {"dense_2", "dense_3"};

/// Whether the first of two matrices takes a vector of that width, and the second gives one back.
bool go_there_and_back(const Shape& first, const Shape& second, std::int64_t width) {
  return first.size() == 2 && first[1] == width && second == Shape{width, first[0]};
}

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

/// For a pipeline with so many stages between its pooling and any last Normalize.
std::vector<GgufTensor> dense_tensors(const Checkpoint& checkpoint, std::size_t stages, std::int64_t width,
                                      DType dtype) {
  const auto matrices = linear_stages(checkpoint);
  if (stages != 2 || matrices.size() != 2 || !go_there_and_back(matrices[0].shape(), matrices[1].shape(), width))
    refuse_pipeline("stages other than two Dense ones with no bias or activation, which end at the model's width");
  return {{concat(kDenseNames[0], ".weight"), matrices[0].to(dtype)},
          {concat(kDenseNames[1], ".weight"), matrices[1].to(dtype)}};
}

}  // namespace

void GgufPooling::set_keys(GgufFile& file, const GgufArchitecture& architecture) const {
  file.set_size(architecture.name + ".pooling_type", type);
  if (!prompts.is_null()) file.set(key_of_own_file(kPipelineConfigFile), dump_config({{"prompts", prompts}}));
  for (std::size_t i = 0; i < dense.size(); ++i) {
    file.set_size(concat(architecture.name, '.', kDenseNames.at(i), "_feat_in"), dense[i].values.shape().back());
    file.set_size(concat(architecture.name, '.', kDenseNames.at(i), "_feat_out"), dense[i].values.shape().front());
  }
}

std::optional<GgufPooling> gguf_pooling(const Checkpoint& checkpoint, const GgufArchitecture& architecture,
                                        const DecoderConfig& model, DType dtype) {
  if (!is_embedding_model(checkpoint)) return std::nullopt;
  const auto context = model.context;
  require_plain_input(checkpoint, context);
  const auto prompts = TextPreparation::of(checkpoint).prompts;
  const bool has_prompts = std::ranges::any_of(prompts, [](const auto& item) { return !item.second.empty(); });
  const SentenceTokenizer prompted(checkpoint, context, {.prompt = has_prompts ? "a" : ""});
  const auto head = read_sentence_head(checkpoint, &prompted, {.dims = 1});  // So truncate_dim is not read.

  const auto pooling = head.pooling.front();
  GgufPooling result{std::ranges::find(kPoolings, pooling) - kPoolings.begin() + 1};
  if (head.pooling.size() > 1 || result.type > std::ssize(kPoolings))
    refuse_pipeline("its pooling, which is not just the mean, the first token or the last");
  if (head.skipped > 0 && pooling != Pooling::last)
    refuse_pipeline("a pooling that leaves out the prompt (include_prompt)");
  if (has_prompts) result.prompts = prompts;
  if (!head.stages.empty()) {
    if (!architecture.takes_dense) refuse_pipeline("a Dense or LayerNorm stage after the pooling");
    result.dense = dense_tensors(checkpoint, head.stages.size(), model.hidden_size, dtype);
  }
  if (const auto dims = setting_in<std::int64_t>(checkpoint, kPipelineConfigFile, "truncate_dim"))
    warn(concat("llama.cpp gives whole vectors. Keep their first ", *dims, " numbers, as truncate_dim says."));
  if (const auto prompt = chosen_prompt(checkpoint, {}); !prompt.empty())
    warn(concat("llama.cpp adds no prompt. Put the model's own, ", in_quotes(prompt), ", before each text."));
  return result;
}

std::vector<TensorLink> dense_links(const GgufHeader& header, const GgufArchitecture& architecture) {
  const auto* first = header.tensor(concat(kDenseNames[0], ".weight"));
  const auto* second = header.tensor(concat(kDenseNames[1], ".weight"));
  const auto width = header.integer(architecture.name + ".embedding_length").value_or(0);
  if (!architecture.takes_dense || first == nullptr || second == nullptr ||
      !go_there_and_back(first->shape, second->shape, width))
    return {};
  return {{.stored = first->name, .own = "2_Dense/linear.weight"},
          {.stored = second->name, .own = "3_Dense/linear.weight"}};
}

// llama.cpp's programs scale a vector to length 1 unless they are told not to.
std::map<std::string, Bytes> stored_pipeline(const GgufHeader& header, const GgufArchitecture& architecture) {
  std::vector<LazyTensor> matrices;
  for (const auto& link : dense_links(header, architecture)) {
    const auto& stored = *header.tensor(link.stored);
    matrices.push_back(widened_blocks(stored.bytes, stored.type, stored.shape, stored.name));
  }
  const auto type = header.integer(architecture.name + ".pooling_type").value_or(0);
  const bool is_named = type >= 1 && type <= std::ssize(kPoolings);
  const auto width = header.integer(architecture.name + ".embedding_length");
  if (!width || (!is_named && matrices.empty())) return {};
  auto files =
      pooling_pipeline(*width, is_named ? kPoolings.at(type - 1) : Pooling::mean, /*normalizes=*/true, matrices);
  if (const auto prompts = header.text(key_of_own_file(kPipelineConfigFile)))
    files[kPipelineConfigFile] = Bytes::of_text(*prompts);
  return files;
}

}  // namespace tokengraft
