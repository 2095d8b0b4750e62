#include "tokengraft/core/generation.h"

#include <algorithm>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/expected_replies.h"

#include "generate/batch_writer.h"
#include "generate/beam_search.h"

namespace tokengraft {
namespace {

ReplyRoom room_after(const Prompt& prompt, const std::string& name, std::int64_t context, std::int64_t steps,
                     const Constraint& constraint) {
  const auto left = context - std::ssize(prompt.ids);
  const auto least = std::max(constraint.least_steps, constraint.frame > 1 ? constraint.frame : 0);
  if (prompt.ids.empty()) fail(ErrorKind::usage, name, " has no tokens, so there is nothing to continue.");
  if (left < std::max<std::int64_t>(least, 1)) {
    fail(ErrorKind::limit, name, " has ", prompt.ids.size(), " tokens, which leaves no room",
         left > 0 ? concat(" for a reply of ", least) : "", " in the model's context of ", context, ". Shorten it.");
  }
  if (steps < least) {
    fail(ErrorKind::usage, "`steps` is ", steps, ", which would cut off an allowed reply. It must be at least ", least,
         ".");
  }
  return {std::min(steps, left) / constraint.frame * constraint.frame,
          left < steps ? StopReason::context : StopReason::steps};
}

std::vector<Generation> run(const Decoder& model, std::span<const Prompt> prompts,
                            std::span<const ExpectedReply> expected, const GenerateOptions& options,
                            const BatchOptions& batching) {
  if (options.steps < 0) fail(ErrorKind::usage, "The number of steps must be 0 or more, not ", options.steps, ".");
  if (options.constraint.frame < 1) fail(ErrorKind::usage, "A constraint's `frame` must be at least 1.");
  GenerationJob job{model, prompts, {}, options, batching};
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    job.rooms.push_back(room_after(prompts[i], prompts.size() == 1 ? "The prompt" : concat("Prompt ", i + 1),
                                   model.config().context, expected.empty() ? options.steps : expected[i].steps,
                                   options.constraint));
  }
  return options.beams ? search_beams(job) : draw_replies(job, expected);
}

void require_batch(const GenerateOptions& options, const BatchOptions& batching) {
  if (batching.batch_size < 1)
    fail(ErrorKind::usage, "`batch_size` must be at least 1, not ", batching.batch_size, ".");
  if (options.on_token || options.prefill || options.last_text != nullptr)
    fail(ErrorKind::usage, "`on_token`, `prefill` and `last_text` are for one prompt at a time.");
}

}  // namespace

Generation generate(const Decoder& model, std::span<const std::int64_t> prompt, const GenerateOptions& options) {
  const Prompt only{{prompt.begin(), prompt.end()}, options.parts};
  return run(model, {&only, 1}, {}, options, {}).front();
}

std::vector<Generation> generate_all(const Decoder& model, std::span<const Prompt> prompts,
                                     const GenerateOptions& options, const BatchOptions& batching) {
  require_batch(options, batching);
  return run(model, prompts, {}, options, batching);
}

std::vector<Generation> generate_expecting(const Decoder& model, std::span<const Prompt> prompts,
                                           std::span<const ExpectedReply> expected, GenerateOptions options,
                                           const BatchOptions& batching) {
  require_batch(options, batching);
  options.sampling.temperature = 0;
  const detail::ProductChoice choice(model.precision(), detail::Products::as_for_many);
  return run(model, prompts, expected, options, batching);
}

}  // namespace tokengraft
