#include <iomanip>
#include <map>

#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/json_lines.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/extend.h"
#include "tokengraft/train/adapter_files.h"

#include "data_flags.h"
#include "id_list.h"
#include "model_flags.h"

namespace tokengraft::cli {
namespace {

using Ids = std::vector<std::int64_t>;

std::string as_line(const Ids& ids) {
  std::string line;
  for (const auto id : ids) line.append(line.empty() ? "" : ",").append(std::to_string(id));
  return line + '\n';
}

class Tokenize final : public Command {
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add("--text", &text_, "The text to encode");
    flags.add("--file", &file_, "A UTF-8 file to encode as one text");
    flags.add("--data,--jsonl", &jsonl_,
              R"(A text on each line, or records, each to encode; with --decode, records of {"input_ids"})");
    records_.declare_columns(flags);
    flags.add("--no-special", &no_special_, "Leave out the tokenizer's special tokens");
    flags.add("--spans", &spans_, "Also give the bytes of the text that each token came from");
    flags.add("--chat", &chat_,
              "Read the text as a JSON list of messages or a training record, and apply the chat template");
    flags.add("--generation-prompt", &generation_prompt_, "With --chat, end with the start of the assistant's turn");
    flags.add("--continue-final-message", &continues_, "With --chat, end where the last message's content does");
    flags.add("--stats", &stats_, "Count the tokens, words and bytes of the whole text, and give no ids");
    flags.add("--decode", &decode_, "Turn ids into text");
    flags.add_list("--ids", &ids_, "The ids to decode, separated by commas");
    flags.add("--adapter", &adapter_, "Use the tokens that this adapter brings");
  }

  Result run() override {
    check_flags();
    model_.options.weights = adapter_.has_value();  // An adapter is checked against the tables.
    const auto checkpoint =
        adapter_ ? fit_base(model_.open(), AdapterFiles::open(*adapter_, ForeignSpecials::ignore)) : model_.open();
    if (stats_) return stats(checkpoint);
    const auto tokenizer = load_tokenizer(checkpoint);
    if (decode_) return decode(tokenizer);
    const EncodeOptions options{.add_special_tokens = !no_special_};
    if (jsonl_) return batch(encode_records(checkpoint, tokenizer, options));

    const auto text = given_text();
    if (chat_) {
      const auto use = continues_           ? RecordUse::to_continue
                       : generation_prompt_ ? RecordUse::with_header
                                            : RecordUse::as_it_is;
      return single(
          tokenizer,
          {encode_record(checkpoint, tokenizer, parse_document(text, text_name(), records_.files().columns), use).ids});
    }

    return single(tokenizer,
                  spans_ ? tokenizer.encode_with_spans(text, options) : Encoding{tokenizer.encode(text, options)});
  }

  [[nodiscard]] std::string text_name() const { return file_ ? in_quotes(*file_) : "--text"; }

  [[nodiscard]] std::string given_text() const {
    auto content = file_ ? read_text(*file_) : text_.value();
    require_utf8(content, text_name());
    if (file_) content.erase(0, content.size() - without_bom(content).size());
    return content;
  }

  [[nodiscard]] DataFiles data() const {
    DataFiles files({*jsonl_}, records_.files().columns);
    files.are_prompts = true;
    return files;
  }

  [[nodiscard]] std::vector<Ids> encode_records(const Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                                const EncodeOptions& options) const {
    LineReader reader(data(), chat_ ? std::nullopt : std::optional<std::string>("text"));
    std::vector<std::string> texts;
    std::map<std::size_t, Ids> others;
    std::optional<ChatEncoder> encoder;
    const bool has_template = !chat_template_sources(checkpoint).empty();
    while (auto record = reader.next()) {
      if (record->form == DocumentForm::pair) refuse_pair("A record");
      if (record->form == DocumentForm::instruction && has_template) record->messages = messages_of(*record);
      if (record->form == DocumentForm::input_ids) others[texts.size()] = std::move(record->ids);
      if (!record->messages.is_null() && (chat_ || record->form != DocumentForm::completion)) {
        if (!encoder) encoder.emplace(checkpoint, tokenizer);
        const ChatOptions chat{generation_prompt_, false,
                               record->variables.is_null() ? OrderedJson::object() : record->variables, continues_};
        try {
          others[texts.size()] = encoder->encode_whole(record->messages, chat).ids;
        } catch (const Error& error) {
          fail(error.kind(), reader.place(record->line), ": ", error.what());
        }
      }
      texts.push_back(record->prompt + record->text);
    }
    auto lists = tokenizer.encode_batch(texts, options, at::get_num_threads());
    for (auto& [index, ids] : others) lists[index] = std::move(ids);
    return lists;
  }

  void check_flags() const {
    const auto require = [](bool holds, const char* message) {
      if (!holds) fail(ErrorKind::usage, message);
    };
    require(int{text_.has_value()} + int{file_.has_value()} + int{jsonl_.has_value()} + int{ids_.has_value()} == 1,
            "Give exactly one of --text, --file, --data and --ids.");
    require(decode_ || !ids_, "--ids needs --decode.");
    require(!decode_ || ids_ || jsonl_, "--decode needs --ids or --jsonl.");
    require(!spans_ || text_ || file_, "--spans needs --text or --file.");
    require(!chat_ || !decode_, "--chat does not go with --decode.");
    require(!chat_ || !(spans_ || no_special_), "--chat takes neither --spans nor --no-special.");
    require(!stats_ || !(chat_ || spans_ || decode_), "--stats takes none of --chat, --spans and --decode.");
    require(chat_ || !generation_prompt_, "--generation-prompt needs --chat.");
    require(!continues_ || (chat_ && !generation_prompt_),
            "--continue-final-message needs --chat, and no --generation-prompt.");
  }

  [[nodiscard]] Result single(const Tokenizer& tokenizer, const Encoding& encoding) const {
    Result result;
    if (json_output) {
      result.json["ids"] = encoding.ids;
      if (spans_) result.json["spans"] = Json::array();
      for (const auto& span : encoding.spans) result.json["spans"].push_back({span.begin, span.end});
      return result;
    }
    for (std::size_t i = 0; i < encoding.ids.size(); ++i) {
      result.text += std::to_string(encoding.ids[i]) + '\t';
      if (spans_) result.text += concat(encoding.spans[i].begin, "-", encoding.spans[i].end, "\t");
      result.text += printable(tokenizer.token_of(encoding.ids[i]).value_or("")) + '\n';
    }
    return result;
  }

  [[nodiscard]] Result batch(const std::vector<Ids>& lists) const {
    Result result;
    if (json_output) {
      result.json["ids"] = lists;
    } else {
      for (const auto& ids : lists) result.text += as_line(ids);
    }
    return result;
  }

  [[nodiscard]] Result stats(const Checkpoint& checkpoint) const {
    Corpus corpus{.columns = records_.files().columns};
    if (jsonl_) corpus.files = {*jsonl_};
    if (!jsonl_) corpus.texts = {given_text()};
    const auto stats = token_stats(checkpoint, corpus);
    return {json_of(stats), concat(stats.tokens, " tokens, ", stats.words, " words, ", stats.bytes,
                                   " bytes: ", std::fixed, std::setprecision(2), stats.tokens_per_word(),
                                   " tokens a word. ", stats.unknown, " tokens are unknown.\n")};
  }

  [[nodiscard]] Result decode(const Tokenizer& tokenizer) const {
    Result result;
    Json texts = Json::array();
    for (const auto& ids : jsonl_ ? read_id_lines(data()) : std::vector<Ids>{parse_ids(*ids_)}) {
      const auto unknown = std::ranges::find_if(ids, [&](std::int64_t id) { return !tokenizer.token_of(id); });
      if (unknown != ids.end()) {
        fail(ErrorKind::not_found, "No token has the id ", *unknown, ". The largest is ", tokenizer.id_count() - 1,
             ".");
      }
      const auto text = tokenizer.decode(ids, {.skip_special_tokens = no_special_});
      result.text += (jsonl_ ? printable(text) : text) + '\n';
      texts.push_back(text);
    }
    result.json["text"] = jsonl_ ? texts : texts[0];
    return result;
  }

  ModelFlags model_;
  std::optional<std::string> text_;
  std::optional<std::string> file_;
  std::optional<std::string> jsonl_;
  std::optional<std::string> ids_;
  std::optional<std::string> adapter_;
  bool no_special_ = false;
  bool spans_ = false;
  bool chat_ = false;
  bool generation_prompt_ = false;
  bool continues_ = false;
  bool decode_ = false;
  bool stats_ = false;
  DataFlags records_;
};

const Registration<Tokenize> tokenize_command("tokenize", "Turn text into token ids, or ids into text");

}  // namespace
}  // namespace tokengraft::cli
