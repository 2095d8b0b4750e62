#include "written_results.h"

#include <regex>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "progress_bar.h"

namespace tokengraft::cli {

Json json_of(const MergeReport& report, const std::filesystem::path& output) {
  return {{"output", printable(output.string())},
          {"dtype", report.stored_type},
          {"weights", weights_name(report.weights)},
          {"output_error", report.output_error ? Json(*report.output_error) : Json()},
          {"tensors_changed", report.tensors_changed},
          {"largest_rounding", report.largest_rounding},
          {"relative_rounding", report.relative_rounding},
          {"adapter", report.adapter_folder.empty() ? Json() : Json(printable(report.adapter_folder.string()))}};
}

void set_dtype(std::optional<DType>& dtype, GgufQuantization& quantization, const std::string& name) {
  const auto lower = lower_case(name);
  if (const auto found = find_gguf_quantization(name)) {
    quantization = *found;
  } else if (std::regex_match(lower, std::regex("(bf|bfloat)16|(f|fp|float)(16|32)"))) {
    dtype = parse_float_dtype(lower);
  } else {
    fail(ErrorKind::usage, "`dtype` cannot be ", in_quotes(name),
         ". Supported: bf16, f16 and f32; for GGUF also q8_0, q6_k, q5_k_m, q4_k_m and q4_0. For llama.cpp's other "
         "types, write a GGUF file in bf16 or f16, and run llama-quantize on it.");
  }
}

void set_dtype(ConvertOptions& options, const std::string& name) {
  if (lower_case(name) != "int8") return set_dtype(options.dtype, options.quantization, name);
  options.dtype = DType::I8;
}

DType parse_table_dtype(const std::string& name) {
  const auto lower = lower_case(name);
  if (lower == "int8") return DType::I8;
  if (std::regex_match(lower, std::regex("(f|fp|float)(16|32)"))) return parse_float_dtype(lower);
  fail(ErrorKind::usage, "`stored_dtype` cannot be ", in_quotes(name), ". model2vec loads f32, f16 and int8.");
}

Json convert_to_json(const Checkpoint& model, const std::filesystem::path& output, const ConvertOptions& options) {
  convert(model, output, options);
  return {{"output", output.string()}, {"tensor_count", model.tensors.size()}};
}

Json convert_adapter_to_json(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& output,
                             const ConvertOptions& options, const std::filesystem::path& new_base) {
  if (options.quantization != GgufQuantization::none || options.dtype == DType::I8)
    fail(ErrorKind::usage,
         "An adapter for llama.cpp is in f32, f16 or bf16. For a quantised base, give one as `base`.");
  if (lower_case(options.format.value_or("gguf")) != "gguf")
    fail(ErrorKind::usage, "With `base`, the output is a GGUF file. Drop `format`.");
  const auto matrices =
      convert_adapter(base, adapter, output, {options.dtype.value_or(DType::F32), new_base, options.write});
  return {{"output", printable(output.string())},
          {"tensor_count", 2 * matrices},
          {"new_base", new_base.empty() ? Json() : Json(printable(new_base.string()))}};
}

void require_no_new_base(const std::filesystem::path& new_base) {
  if (!new_base.empty()) fail(ErrorKind::usage, "`new_base` is for an adapter, whose model `base` names.");
}

std::optional<bool> normalize_of(bool normalize, bool no_normalize) {
  if (normalize && no_normalize) fail(ErrorKind::usage, "Give `normalize` or `no_normalize`, not both.");
  return normalize || no_normalize ? std::optional(normalize) : std::nullopt;
}

void EmbedRequest::validate() const {
  if (texts.empty() == (data.source_count() == 0)) fail(ErrorKind::usage, "Give either `text` or `data`.");
  if (texts.empty() && output.empty()) fail(ErrorKind::usage, "`data` needs `output`, a .npy or .safetensors file.");
}

Json EmbedRequest::run(const Embedder& embedder) const {
  const VectorQuantizer quantizer(embedder, quantize);
  Json json;
  std::int64_t clipped = 0;
  if (output.empty()) {
    const auto [vectors, truncated, tokens, unknown] = embedder.embed(texts);
    if (truncated > 0) warn(concat(truncated, " of ", texts.size(), " texts were cut to the length limit."));
    json = {{"embeddings", Json::array()}, {"truncated", truncated}, {"tokens", tokens}, {"unknown", unknown}};
    clipped = quantizer.clipped(vectors);
    for (const auto& vector : quantizer.quantized(vectors).to(at::kFloat).contiguous().unbind()) {
      const std::span values(vector.const_data_ptr<float>(), vector.numel());
      json["embeddings"].push_back(quantize.precision == VectorPrecision::f32
                                       ? Json(std::vector(values.begin(), values.end()))
                                       : Json(std::vector<int>(values.begin(), values.end())));
    }
  } else {
    std::vector<OrderedJson> listed;
    for (const auto& text : texts) listed.push_back({{"text", text}});
    ProgressBar bar("embed");
    const auto done = embed_to_file(
        embedder, listed.empty() ? data : DataFiles::of_records(listed), output, write,
        [&](double fraction) { bar.update(fraction); }, quantizer);
    clipped = done.clipped;
    json = {{"count", done.count},
            {"dims", embedder.dims()},
            {"truncated", done.truncated},
            {"tokens", done.tokens},
            {"unknown", done.unknown}};
  }
  if (quantize.precision == VectorPrecision::int8) json["clipped"] = clipped;
  if (const auto warning = quantizer.clipping_warning(clipped, json.value("count", std::ssize(texts)))) warn(*warning);
  if (json["unknown"] > 0) {
    warn(concat("The tokenizer cannot spell some of the text, and gave the unknown token ", json["unknown"].dump(),
                " times. The vectors say nothing of those parts."));
  }
  return json;
}

}  // namespace tokengraft::cli
