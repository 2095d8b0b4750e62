#pragma once

#include "tokengraft/core/decoder_config.h"

#include "config/config_fields.h"

// A family is one of these functions and a line in families.cpp. Defaults are those of its original program.
namespace tokengraft {

DecoderConfig read_gemma2(const ConfigFields& fields);
DecoderConfig read_gemma3(const ConfigFields& fields);
DecoderConfig read_gemma4(const ConfigFields& fields);
DecoderConfig read_glm(const ConfigFields& fields);
DecoderConfig read_glm4(const ConfigFields& fields);
DecoderConfig read_gpt2(const ConfigFields& fields);
DecoderConfig read_gpt_neox(const ConfigFields& fields);
DecoderConfig read_gpt_oss(const ConfigFields& fields);
DecoderConfig read_granite(const ConfigFields& fields);
DecoderConfig read_granite4(const ConfigFields& fields);
DecoderConfig read_lfm2(const ConfigFields& fields);
DecoderConfig read_llama(const ConfigFields& fields);
DecoderConfig read_ministral3(const ConfigFields& fields);
DecoderConfig read_mistral(const ConfigFields& fields);
DecoderConfig read_mixtral(const ConfigFields& fields);
DecoderConfig read_olmo2(const ConfigFields& fields);
DecoderConfig read_olmo3(const ConfigFields& fields);
DecoderConfig read_phi3(const ConfigFields& fields);
DecoderConfig read_qwen2(const ConfigFields& fields);
DecoderConfig read_qwen3(const ConfigFields& fields);
DecoderConfig read_qwen35(const ConfigFields& fields);
DecoderConfig read_qwen3_moe(const ConfigFields& fields);
DecoderConfig read_smollm3(const ConfigFields& fields);
DecoderConfig read_moth(const ConfigFields& fields);
DecoderConfig read_plain_blzt(const ConfigFields& fields);

DecoderConfig read_bert(const ConfigFields& fields);
DecoderConfig read_distilbert(const ConfigFields& fields);
DecoderConfig read_eurobert(const ConfigFields& fields);
DecoderConfig read_jina_v3(const ConfigFields& fields);
DecoderConfig read_modernbert(const ConfigFields& fields);
DecoderConfig read_mpnet(const ConfigFields& fields);
DecoderConfig read_nomic_bert(const ConfigFields& fields);
DecoderConfig read_roberta(const ConfigFields& fields);

/// Lets an encoder's files hold heads for other tasks, and buffers that older releases saved.
void allow_encoder_extras(TensorNames& names);

/// By transformers' names for them.
Activation read_activation(const ConfigFields& fields, const std::string& key, const std::string& fallback);

}  // namespace tokengraft
