#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/completion_ids.h"
#include "tokengraft/io/prompt.h"

#include "choices/choice_trie.h"
#include "choices/reply_frame.h"

namespace tokengraft {
namespace {

using Ids = std::vector<std::int64_t>;
using SharedTrie = std::shared_ptr<const ChoiceTrie>;

constexpr EncodeOptions kBare{.add_special_tokens = false};
constexpr std::string_view kSpaces = " \t\r\n";

/// The most tokens at a prompt's end that are taken to bear on how a choice is cut.
constexpr std::size_t kTailTokens = 64;

/// `cut(i)` for each i below `count`, on all threads.
template <class Cut>
std::vector<Ids> cut_each(std::size_t count, const Cut& cut) {
  std::vector<Ids> lists(count);
  at::parallel_for(0, std::ssize(lists), 256, [&](std::int64_t begin, std::int64_t end) {
    for (auto i = begin; i < end; ++i) lists[i] = cut(i);
  });
  return lists;
}

/// Whether `ids` hold all of `text`, but for what the tokenizer changes in any text.
bool spells(const Tokenizer& tokenizer, const Ids& ids, const std::string& text) {
  const auto letters = [&](std::string own) {
    std::erase_if(own, [](char c) { return kSpaces.find(c) != std::string_view::npos; });
    return tokenizer.normalize(own);
  };
  const auto decoded = tokenizer.decode(ids);
  return !ids.empty() && (decoded == text || letters(decoded) == letters(text));
}

/// One prompt's choices.
struct AllowedReplies {
  SharedTrie trie;
  Ids read;  ///< What the trie's lists begin with, and the prompt ends with.

  [[nodiscard]] Ids with(std::span<const std::int64_t> reply) const {
    auto ids = read;
    ids.insert(ids.end(), reply.begin(), reply.end());
    return ids;
  }
};

}  // namespace

class ReplyChoices::State {
 public:
  State(const Checkpoint& checkpoint, Tokenizer tokenizer, std::int64_t vocab_size, std::vector<std::string> given)
      : texts(std::move(given)),
        tokenizer_(std::move(tokenizer)),
        boundaries_(boundary_ids(checkpoint, tokenizer_)),
        start_(start_ids(checkpoint, tokenizer_)),
        drops_spaces_(tokenizer_.encode("a .", kBare) == tokenizer_.encode("a.", kBare)),
        frame_(unless_refused([&] { return ReplyFrame(checkpoint, tokenizer_, boundaries_.end_ids); })) {
    if (texts.empty()) fail(ErrorKind::usage, "`choices` is empty. Give at least one reply.");
    if (!boundaries_.eos) fail(ErrorKind::unsupported, "The model has no end token, which `choices` needs to end one.");
    const auto alone = cut_each(texts.size(), [&](std::size_t i) { return checked_ids(i, vocab_size); });
    for (std::size_t i = 0; i < texts.size(); ++i) {
      openings_.insert(opening_of(texts[i], alone[i]));
      has_markers_.push_back(std::ranges::any_of(alone[i], [&](std::int64_t id) { return kind_of(id).is_marker; }));
    }
  }

  AllowedReplies after(Prompt& prompt) {
    const auto turn = frame_ ? frame_->open_turn(prompt.ids) : std::nullopt;
    if (!turn || !turn->is_blank) return {completions(tail_of(prompt.ids), turn ? frame_->end_id() : *boundaries_.eos)};
    if (!replies_) {
      replies_ = std::make_shared<ChoiceTrie>(
          cut_each(texts.size(), [&](std::size_t i) { return frame_->cut(texts[i], has_markers_[i]); }));
    }
    const auto common = replies_->common();
    auto read = std::min(turn->lead, std::ssize(common));
    while (read < std::ssize(common) && turn->start + read < std::ssize(prompt.ids) &&
           prompt.ids[turn->start + read] == common[read])
      ++read;
    prompt.ids.resize(std::max<std::ptrdiff_t>(turn->start + read, 0));
    if (!prompt.parts.empty()) prompt.parts.resize(prompt.ids.size());
    return {replies_, {common.begin(), common.begin() + read}};
  }

  const std::vector<std::string> texts;

 private:
  struct Kind {
    bool is_added = false;
    bool is_marker = false;
  };

  Kind kind_of(std::int64_t id) {
    const auto [entry, is_new] = kinds_.try_emplace(id);
    if (is_new && is_added_token(tokenizer_, id)) entry->second = {true, frame_ && frame_->is_marker(id)};
    return entry->second;
  }

  [[nodiscard]] Ids checked_ids(std::size_t i, std::int64_t vocab_size) const {
    const auto refuse = [&](const std::string& why) {
      fail(ErrorKind::usage, "Choice ", i + 1, ", ", in_quotes(texts[i]), ", cannot be encoded: ", why, ".");
    };
    if (texts[i].empty()) refuse("it is empty");
    if (!is_utf8(texts[i])) refuse("it is not UTF-8");
    auto ids = tokenizer_.encode(texts[i], kBare);
    if (!spells(tokenizer_, ids, texts[i])) refuse("its tokens spell " + in_quotes(tokenizer_.decode(ids)));
    if (std::ranges::find_first_of(ids, boundaries_.end_ids) != ids.end()) refuse("it holds an end token");
    if (const auto id = std::ranges::max(ids); id >= vocab_size)
      refuse(concat("it has id ", id, ", and the model has ids from 0 to ", vocab_size - 1));
    return ids;
  }

  /// As much of a choice as a prompt can bear on: its first word, or up to the end of its first added token.
  std::string_view opening_of(std::string_view text, const Ids& ids) {
    text = text.substr(0, text.find(' ', text.find_first_not_of(kSpaces)));
    const auto added = std::ranges::find_if(ids, [&](std::int64_t id) { return kind_of(id).is_added; });
    if (added == ids.end()) return text;
    const auto token = *tokenizer_.token_of(*added);
    const auto at = text.find(token);
    return at == std::string_view::npos ? text : text.substr(0, at + token.size());
  }

  /// As much of a prompt as can bear on a choice: its last two words, or from its last added token.
  std::string tail_of(std::span<const std::int64_t> ids) {
    if (std::ranges::mismatch(start_, ids).in1 == start_.end()) ids = ids.subspan(start_.size());
    std::size_t count = 0;
    while (count < std::min(ids.size(), kTailTokens)) {
      if (kind_of(ids[ids.size() - ++count]).is_added) break;
    }
    const auto text = tokenizer_.decode(ids.last(count));
    auto begin = text.size();
    for (int word = 0; word < 2; ++word) {
      const auto last = std::string_view(text).substr(0, begin).find_last_not_of(kSpaces);
      begin = last == std::string::npos ? last : text.rfind(' ', last);
      if (begin == std::string::npos) return text;
    }
    return text.substr(begin);
  }

  /// Prompts after which all the openings are cut alike share one trie.
  SharedTrie completions(const std::string& tail, std::int64_t end_id) {
    auto& known = by_tail_[{tail, end_id}];
    if (known) return known;
    const auto tail_ids = tokenizer_.encode(tail, kBare);
    const auto cut = [&](const std::string& text) {
      auto ids = completion_ids(tokenizer_, tail, tail_ids, drops_spaces_ ? ' ' + text : text);
      ids.push_back(end_id);
      return ids;
    };
    Ids opened;
    for (const auto opening : openings_) std::ranges::copy(cut(std::string(opening)), std::back_inserter(opened));
    auto& trie = by_openings_[std::move(opened)];
    if (!trie)
      trie = std::make_shared<ChoiceTrie>(cut_each(texts.size(), [&](std::size_t i) { return cut(texts[i]); }));
    return known = trie;
  }

  Tokenizer tokenizer_;
  BoundaryIds boundaries_;
  Ids start_;
  bool
      drops_spaces_;  ///< As WordPiece does. Ids then hide a prompt's last space, so a choice is taken to begin a word.
  std::optional<ReplyFrame> frame_;
  std::unordered_map<std::int64_t, Kind> kinds_;
  std::set<std::string_view> openings_;
  std::vector<bool> has_markers_;  ///< For each text.
  SharedTrie replies_;             ///< In a chat.
  std::map<std::pair<std::string, std::int64_t>, SharedTrie> by_tail_;
  std::map<Ids, SharedTrie> by_openings_;
};

ReplyChoices::ReplyChoices(const Checkpoint& checkpoint, const Tokenizer& tokenizer, std::int64_t vocab_size,
                           std::vector<std::string> texts)
    : state_(std::make_shared<State>(checkpoint, tokenizer, vocab_size, std::move(texts))) {}

Constraint ReplyChoices::after(std::span<Prompt> prompts) {
  const auto all = std::make_shared<std::vector<AllowedReplies>>();
  Constraint constraint;
  for (auto& prompt : prompts) {
    const auto& own = all->emplace_back(state_->after(prompt));
    // A choice is whole without its end token.
    constraint.least_steps = std::max(constraint.least_steps, own.trie->longest() - std::ssize(own.read) - 1);
  }
  const auto of = [all](std::size_t prompt) -> const AllowedReplies& {
    if (prompt >= all->size()) fail(ErrorKind::usage, "The choices were cut for only ", all->size(), " prompts.");
    return (*all)[prompt];
  };
  constraint.next = [of](std::size_t prompt, std::span<const std::int64_t> reply) {
    return of(prompt).trie->after(of(prompt).with(reply));
  };
  constraint.text = [of, state = state_](std::size_t prompt, std::span<const std::int64_t> reply) {
    const auto choice = of(prompt).trie->find(of(prompt).with(reply));
    if (!choice) fail(ErrorKind::usage, "The reply to prompt ", prompt + 1, " is none of the choices.");
    return state->texts[*choice];
  };
  return constraint;
}

}  // namespace tokengraft
