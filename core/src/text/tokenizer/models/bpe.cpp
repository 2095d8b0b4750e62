#include <array>
#include <optional>
#include <utility>

#include "text/tokenizer/characters.h"
#include "text/tokenizer/models/merge_table.h"
#include "text/tokenizer/models/model.h"

namespace tokengraft::tokenizing {
namespace {

class Bpe final : public Model {
 public:
  Bpe(const Component& settings, const TokenizerSpec& spec, const StringIndex& vocab)
      : vocab_(vocab),
        prefix_(settings.text("continuing_subword_prefix", "")),
        suffix_(settings.text("end_of_word_suffix", "")),
        fuse_unknown_(settings.flag("fuse_unk", false)),
        ignore_merges_(settings.flag("ignore_merges", false)),
        bytes_(settings, vocab),
        merges_(spec, vocab, prefix_.size()) {
    if (settings.has("unk_token")) unknown_.emplace(settings, vocab);
    for (std::int32_t code = 0; code < std::ssize(common_); ++code) common_[code] = vocab.find(to_utf8(code));
  }

  void encode(std::string_view word, std::vector<Token>& out) const override {
    if (const auto id = ignore_merges_ ? vocab_.find(word) : kAbsent; id != kAbsent) {
      return out.push_back({id, 0, static_cast<std::uint32_t>(word.size())});
    }
    const auto before = out.size();
    append_characters(word, out);
    out.resize(before + merges_.apply(std::span(out).subspan(before)));
  }

 private:
  /// A character that nothing covers is dropped. As in `tokenizers`, byte tokens overtake a waiting unknown one.
  void append_characters(std::string_view word, std::vector<Token>& out) const {
    std::optional<Token> waiting;
    const auto flush = [&] {
      if (waiting) out.push_back(*std::exchange(waiting, std::nullopt));
    };
    std::string marked;
    for_each_character(word, [&](std::int32_t code, std::size_t from, std::size_t to) {
      const auto begin = static_cast<std::uint32_t>(from);
      const auto end = static_cast<std::uint32_t>(to);
      auto text = word.substr(from, to - from);
      const bool plain = (from == 0 || prefix_.empty()) && (to < word.size() || suffix_.empty());
      if (!plain) text = marked.assign(from > 0 ? prefix_ : "").append(text).append(to == word.size() ? suffix_ : "");
      if (const auto id = plain && code < std::ssize(common_) ? common_[code] : vocab_.find(text); id != kAbsent) {
        flush();
        out.push_back({id, begin, end});
      } else if (!bytes_.append(text, begin, end, out) && unknown_) {
        if (!fuse_unknown_) flush();
        waiting = Token{unknown_->id_for(text), waiting ? waiting->begin : begin, end};
      }
    });
    flush();
  }

  const StringIndex& vocab_;
  std::string prefix_;
  std::string suffix_;
  bool fuse_unknown_;
  bool ignore_merges_;
  std::optional<UnknownToken> unknown_;
  ByteTokens bytes_;
  MergeTable merges_;
  std::array<std::int32_t, 0x800> common_{};  ///< The ids of the characters of one or two bytes.
};

}  // namespace

std::unique_ptr<const Model> make_bpe(const Component& settings, const TokenizerSpec& spec, const StringIndex& vocab) {
  return std::make_unique<Bpe>(settings, spec, vocab);
}

}  // namespace tokengraft::tokenizing
