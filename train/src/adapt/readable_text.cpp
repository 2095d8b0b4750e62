#include "adapt/readable_text.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/io/sentence_pipeline.h"

namespace tokengraft {
namespace {

/// Of the corpus's bytes. Stray symbols stay below it, and a script that the model lacks does not.
constexpr double kMostUnknown = 0.05;

}  // namespace

bool copy_readable_text(const Checkpoint& model, const std::filesystem::path& corpus,
                        const std::filesystem::path& target) {
  const SentenceTokenizer reader(model, read_decoder_config(model.config()).context);
  if (!reader.unknown_id()) return false;
  std::ofstream file(target, std::ios::binary);
  double all = 0;
  double unknown = 0;
  std::string first;
  Corpus{{corpus}}.for_each_passage([&](const Passage& passage) {
    const auto [ids, spans] = reader.tokenizer().encode_with_spans(passage.text, {.add_special_tokens = false});
    std::string text(passage.text);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != reader.unknown_id()) continue;
      const auto size = spans[i].end - spans[i].begin;
      if (first.empty()) first = text.substr(spans[i].begin, size);
      text.replace(spans[i].begin, size, size, '\n');
      unknown += static_cast<double>(size);
    }
    file << (passage.continues || all == 0 ? "" : "\n") << text;
    all += static_cast<double>(text.size());
  });
  if (!file.flush()) fail(ErrorKind::io, "Cannot write ", target, ": ", std::strerror(errno), ".");
  if (unknown > kMostUnknown * all) {
    fail(ErrorKind::unsupported, "The model reads ", std::llround(100 * unknown / all),
         "% of the corpus as its unknown token, ",
         std::string(reader.tokenizer().token_of(*reader.unknown_id()).value_or("")), ", beginning with ",
         in_quotes(first),
         ". adapt teaches new tokens the vectors that their text had, and this text had none of its own. Start from a "
         "multilingual model; or add the tokens with 'extend', and teach them with 'train' on pairs.");
  }
  if (unknown > 0)
    notify(concat("No token is learned from text that the model cannot spell, such as ", in_quotes(first), "."));
  return unknown > 0;
}

}  // namespace tokengraft
