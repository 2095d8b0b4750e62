#include <chrono>
#include <iomanip>
#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/generation.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/chat.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/io/tokenizer_files.h"

#include "command.h"
#include "conversation.h"
#include "data_flags.h"
#include "id_list.h"
#include "model_flags.h"
#include "progress_bar.h"
#include "reply_flags.h"
#include "run_flags.h"

namespace tokengraft::cli {
namespace {

constexpr std::int64_t kReplyTokens = 1024;

const char* name_of(StopReason reason) {
  return reason == StopReason::end_id ? "end_id" : reason == StopReason::steps ? "steps" : "context";
}

class Generate final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add("--prompt", &prompt_, "The text to continue; with --chat, the user's message");
    flags.add_list("--ids", &ids_, "Comma-separated ids to continue, used as given");
    flags.add("--messages", &messages_,
              "A file with a JSON list of messages, or a training record, to answer in place of a prompt");
    flags.add("--prompts", &prompts_, "A file with a prompt on each line, or with records, to run in batches");
    flags.add("--batch-size", &batching_.batch_size, "With --prompts: the most prompts in one pass");
    flags.add("--continue-final-message", &continues_, "With --messages: go on with the last message instead");
    records_.declare_columns(flags);
    flags.add("--chat", &form_.chat,
              "Put the prompt through the model's chat template; with none, hold a conversation");
    flags.add("--system", &form_.system, "With --chat, a system message");
    flags.add("--steps", &steps_, "The most tokens to add (default: 64; in a conversation, 1024 to each reply)");
    flags.add("--temp", &options_.sampling.temperature, "The temperature; below 0.01 is greedy");
    flags.add("--top-k", &options_.sampling.top_k, "Draw among this many likeliest tokens; 0 is all");
    flags.add("--top-p", &options_.sampling.top_p, "Draw among the likeliest tokens that add up to this probability");
    flags.add("--seed", &options_.sampling.seed, "Seeds the draws");
    flags.add("--ignore-eos", &ignore_eos_, "Go on past end tokens");
    replies_.declare(flags);
    run_.declare(flags);
  }

  [[nodiscard]] bool reuses_memory() const override { return replies_.searches(); }

  Result run() override {
    const bool converses = form_.chat && !prompts_ && !prompt_ && !ids_ && !messages_ && !continues_;
    options_.steps = steps_.value_or(converses ? kReplyTokens : options_.steps);
    options_.beams = replies_.checked_beams(options_.sampling);
    if (replies_.chooses() && ignore_eos_)
      fail(ErrorKind::usage, "A choice ends with an end token. Drop --ignore-eos.");
    if (converses) return run_conversation();
    if (prompts_) return run_all();
    if (messages_ && (prompt_ || ids_ || form_.system))
      fail(ErrorKind::usage, "--messages is the whole conversation. Drop --prompt, --ids and --system.");
    if (!messages_ && prompt_.has_value() == ids_.has_value())
      fail(ErrorKind::usage,
           "Give either --prompt or --ids, a conversation with --messages, or a file of --prompts. --chat alone talks "
           "with you.");
    if (ids_ && (form_.chat || form_.system))
      fail(ErrorKind::usage, "--chat and --system need --prompt: ids are used as given.");
    if (continues_ && !messages_) fail(ErrorKind::usage, "--continue-final-message needs --messages.");
    const auto [checkpoint, model, adapter] = run_.open(model_.open());
    const auto tokenizer = ids_ ? find_tokenizer(checkpoint) : load_tokenizer(checkpoint);
    const bool with_parts = model->schedule() != nullptr;
    const auto prompt =
        ids_ ? mark_prompt(checkpoint, tokenizer, parse_ids(*ids_))
        : messages_
            ? encode_record(checkpoint, *tokenizer,
                            parse_document(read_text(*messages_), in_quotes(*messages_), records_.files().columns),
                            continues_ ? RecordUse::to_continue : RecordUse::to_answer, with_parts)
        : with_parts ? mark_prompt(checkpoint, *tokenizer, *prompt_, form_)
                     : MarkedIds{encode_prompt(checkpoint, *tokenizer, *prompt_, form_)};
    if (!ignore_eos_) options_.end_ids = boundary_ids(checkpoint, tokenizer).end_ids;
    std::vector<Prompt> only{{prompt.ids, prompt.parts}};
    constrain(checkpoint, tokenizer, *model, only);
    const auto made = stream(*model, tokenizer, only.front());
    auto result = describe(tokenizer, only, 0, made);
    result.json.update({{"prompt_tokens", only.front().ids.size()},
                        {"prompt_seconds", made.prompt_seconds},
                        {"decode_seconds", made.decode_seconds},
                        {"cache_bytes", made.cache_bytes}});
    if (shows_tokens()) result.text = "\n";
    return result;
  }

 private:
  [[nodiscard]] bool streams() const override { return !prompts_ && !json_output; }

  /// A choice or a beam is shown when it is whole.
  [[nodiscard]] bool shows_tokens() const { return !replies_.chooses() && !replies_.searches(); }

  void constrain(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer, const Decoder& model,
                 std::span<Prompt> prompts) {
    options_.constraint = replies_.constraint(checkpoint, tokenizer, model, options_.end_ids, prompts);
    if (!steps_) options_.steps = std::max(options_.steps, options_.constraint.least_steps + 1);
  }

  /// The reply to one of `prompts`, with any beams.
  [[nodiscard]] Result describe(const std::optional<Tokenizer>& tokenizer, std::span<const Prompt> prompts,
                                std::size_t number, const Generation& made) const {
    const auto entry = [&](const std::vector<std::int64_t>& ids, StopReason stop) {
      const auto text = text_of_reply(tokenizer, options_, prompts, number, ids);
      return Result{{{"ids", ids}, {"text", tokenizer ? Json(text) : Json()}, {"stop", name_of(stop)}}, text + '\n'};
    };
    auto result = entry(made.ids, made.stop);
    if (options_.beams) result.text.clear();
    for (const auto& beam : made.beams) {
      auto own = entry(beam.ids, beam.stop);
      own.json["score"] = beam.score;
      result.json["beams"].push_back(std::move(own.json));
      result.text += concat(std::fixed, std::setprecision(4), beam.score, '\t', own.text);
    }
    return result;
  }

  /// Prints the text as it grows, if it `shows_tokens`.
  Generation stream(const Decoder& model, const std::optional<Tokenizer>& tokenizer, const Prompt& prompt) const {
    std::optional<StreamDecoder> decoder;
    if (tokenizer) decoder.emplace(*tokenizer, DecodeOptions{}, prompt.ids);
    auto options = options_;
    options.parts = prompt.parts;
    if (shows_tokens()) {
      options.on_token = [&, comma = ""](std::int64_t id) mutable {
        show(decoder ? decoder->push(id) : concat(std::exchange(comma, ","), id));
      };
    }
    auto made = generate(model, prompt.ids, options);
    if (decoder) show(decoder->finish());
    if (made.stop == StopReason::context)
      warn(concat("The model's context of ", model.config().context, " tokens is full."));
    return made;
  }

  Result run_conversation() {
    const auto opened = run_.open(model_.open());
    const auto tokenizer = load_tokenizer(opened.checkpoint);
    if (!ignore_eos_) options_.end_ids = boundary_ids(opened.checkpoint, tokenizer).end_ids;
    options_.last_text = &last_text_;
    const auto encode = [&](const OrderedJson& messages) {
      return encode_record(opened.checkpoint, tokenizer,
                           {.form = DocumentForm::messages, .messages = messages, .is_bare_list = true},
                           RecordUse::with_header, opened.model->schedule() != nullptr);
    };
    const auto answer = [&](const MarkedIds& prompt) {
      std::vector<Prompt> only{{prompt.ids, prompt.parts}};
      constrain(opened.checkpoint, tokenizer, *opened.model, only);
      const auto made = stream(*opened.model, tokenizer, only.front());
      ++options_.sampling.seed;
      auto reply = text_of_reply(tokenizer, options_, only, 0, made.ids);
      show(shows_tokens() ? "\n" : describe(tokenizer, only, 0, made).text);
      if (made.stop == StopReason::steps && !replies_.chooses())
        notify(concat("The reply was cut at `steps` ", options_.steps, "."));
      return reply;
    };
    static_cast<void>(
        ChatEncoder(opened.checkpoint, tokenizer));  // Refuses a model with no template before any typing.
    return {{{"messages", converse({encode, answer, opened.model->config().context, options_.steps}, form_.system)}}};
  }

  Result run_all() {
    if (prompt_ || ids_ || messages_ || continues_)
      fail(ErrorKind::usage,
           "--prompts holds all the prompts. Drop --prompt, --ids, --messages and --continue-final-message.");
    const auto [checkpoint, model, adapter] = run_.open(model_.open());
    const auto tokenizer = load_tokenizer(checkpoint);
    std::vector<Prompt> prompts;
    for (auto& [ids, parts] : read_prompts(checkpoint, tokenizer, DataFiles({*prompts_}, records_.files().columns),
                                           form_, model->schedule() != nullptr))
      prompts.push_back({std::move(ids), std::move(parts)});
    if (!ignore_eos_) options_.end_ids = boundary_ids(checkpoint, tokenizer).end_ids;
    ProgressBar bar("generating");
    batching_.on_result = [&, done = 0.0](std::size_t, const Generation&) mutable {
      bar.update(++done / static_cast<double>(prompts.size()));
    };
    const auto start = std::chrono::steady_clock::now();
    constrain(checkpoint, tokenizer, *model, prompts);
    const auto made = generate_all(*model, prompts, options_, batching_);
    Result result{{{"results", Json::array()},
                   {"seconds", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()}}};
    for (std::size_t i = 0; i < made.size(); ++i) {
      auto own = describe(tokenizer, prompts, i, made[i]);
      result.json["results"].push_back(std::move(own.json));
      result.text += concat(i > 0 ? "\n" : "", '[', i + 1, options_.beams ? "]\n" : "] ", own.text);
    }
    return result;
  }

  void show(const std::string& more) const {
    if (!json_output && !(std::cout << more << std::flush)) fail(ErrorKind::io, "Cannot write to standard output.");
  }

  ModelFlags model_;
  std::optional<std::string> prompt_;
  std::optional<std::string> ids_;
  std::optional<std::string> messages_;
  std::optional<std::string> prompts_;
  BatchOptions batching_;
  PromptOptions form_;
  bool continues_ = false;
  std::optional<std::int64_t> steps_;
  DataFlags records_;
  bool ignore_eos_ = false;
  GenerateOptions options_;
  LastText last_text_;
  ReplyFlags replies_;
  RunFlags run_;
};

const Registration<Generate> generate_command("generate", "Continue a text or answer a message");

}  // namespace
}  // namespace tokengraft::cli
