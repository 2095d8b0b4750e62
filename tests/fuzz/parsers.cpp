#include "fuzz/parsers.h"

#include <array>
#include <cstring>
#include <numeric>
#include <system_error>

#include <sys/mman.h>
#include <unistd.h>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/io/inspect.h"
#include "tokengraft/io/matrix_file.h"
#include "tokengraft/io/pt.h"
#include "tokengraft/io/sentencepiece.h"
#include "tokengraft/io/tokenizer_files.h"

namespace tokengraft::fuzz {
namespace {

/// A file in memory. What `size` has beyond the content reads as zeros.
struct MemoryFile {
  explicit MemoryFile(std::string_view content, std::size_t size = 0) {
    if (::write(descriptor, content.data(), content.size()) != std::ssize(content) ||
        ::ftruncate(descriptor, static_cast<off_t>(std::max(size, content.size()))) != 0) {
      throw std::system_error(errno, std::generic_category());
    }
  }
  MemoryFile(const MemoryFile&) = delete;
  ~MemoryFile() { ::close(descriptor); }

  int descriptor = ::memfd_create("input", 0);
  std::string path = concat("/proc/self/fd/", descriptor);
};

/// A file in memory, under a name that its reader goes by, in a folder of its own.
struct NamedFile {
  NamedFile(const std::string& name, std::string_view content) : file(content), path(folder / name) {
    std::filesystem::create_directory(folder);
    std::filesystem::create_symlink(file.path, path);
  }
  NamedFile(const NamedFile&) = delete;
  ~NamedFile() {
    ::unlink(path.c_str());
    ::rmdir(folder.c_str());
  }

  MemoryFile file;
  std::filesystem::path folder = std::filesystem::temp_directory_path() / concat("tokengraft-fuzz-", ::getpid());
  std::filesystem::path path;
};

void use(const Checkpoint& checkpoint) {
  constexpr std::uint64_t kBudget = 1 << 18;
  (void)dump_json(inspect(checkpoint));
  std::uint64_t bytes = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    bytes += std::min(kBudget, tensor.bytes().size() + 1024);
    if (bytes < kBudget) (void)tensor.load();
  }
}

void feed_safetensors(std::string_view input) {
  // The first line is the header and the rest its data, so that a change need not mend the length too.
  const std::uint64_t length = std::min(input.find('\n'), input.size());
  const MemoryFile file(concat(std::string_view(reinterpret_cast<const char*>(&length), sizeof length),
                               input.substr(0, length), input.substr(std::min(length + 1, input.size()))));
  const auto [tensors, metadata] = open_safetensors(file.path);
  use({.format = "safetensors", .tensors = tensors, .metadata = metadata});
}

void feed_pickle(std::string_view input) {
  const auto value = open_pt(MemoryFile(input).path);
  (void)plain_json(value);
  use({.format = "pt", .tensors = flatten_tensors(value)});
}

/// The header, then the file's size in 4 bytes, then its vocab.json.
void feed_blzt(std::string_view input) {
  constexpr std::size_t kHeader = 96;
  std::uint32_t size = 0;
  if (input.size() >= kHeader + sizeof size) std::memcpy(&size, input.data() + kHeader, sizeof size);
  const auto words = input.substr(std::min(input.size(), kHeader + sizeof size));
  const MemoryFile file(input.substr(0, kHeader), size), vocab(words);
  use(Checkpoint::open(file.path, {.blzt = {.vocab = words.empty() ? std::nullopt : std::optional(vocab.path)}}));
}

/// The header alone. Zeros follow it, for its tensors to lie in.
void feed_gguf(std::string_view input) {
  constexpr std::size_t kData = 1 << 20;
  const MemoryFile file(concat("GGUF", input), input.size() + kData);
  const auto checkpoint = Checkpoint::open(file.path);
  (void)describe(checkpoint);
  use(checkpoint);
  const auto tokenizer = load_tokenizer(checkpoint);
  (void)tokenizer.decode(tokenizer.encode(" The  café's 12345 <s>ab\t東京"));
}

void feed_tokenizer(std::string_view input) {
  const auto spec = TokenizerSpec::parse(input, "input");
  (void)spec.dump();
  const Tokenizer tokenizer(spec);
  std::vector<std::int64_t> ids(std::min<std::int64_t>(tokenizer.id_count(), 64));
  std::iota(ids.begin(), ids.end(), 0);
  std::string text = " The  café's 12345 <s>ab\tΟΔΟΣ,\n\n東京 🙂 e\u0301ﬁ <l> pay ";
  for (const auto& token : spec.added_tokens) text += token.content.substr(0, 64);
  const auto encoded = tokenizer.encode_with_spans(text + tokenizer.decode(ids)).ids;
  StreamDecoder stream(tokenizer);
  for (const auto id : std::span(encoded).first(std::min<std::size_t>(encoded.size(), 16))) (void)stream.push(id);
  (void)stream.finish();
}

void feed_template(std::string_view input) {
  static const auto messages = parse_messages(
      R"([{"role": "system", "content": "s"}, {"role": "user", "content": "é 東"},
          {"role": "assistant", "content": " a ", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1.5}}}]}])",
      "messages");
  (void)ChatTemplate(input).render(messages, {.add_generation_prompt = true});
}

/// The first byte chooses the file's suffix, and whether its records are prompts.
void feed_table(std::string_view input) {
  constexpr std::array kNames = {"input.csv", "input.tsv", "input.txt", "input"};
  const unsigned choice = input.empty() ? 0 : static_cast<unsigned char>(input.front());
  const NamedFile file(kNames[choice % kNames.size()], input.substr(input.empty() ? 0 : 1));
  DataFiles data(file.path);
  data.are_prompts = choice / kNames.size() % 2 == 1;
  for (LineReader reader(data); const auto document = reader.next();) (void)document->messages.dump();
}

void feed_npy(std::string_view input) {
  const MemoryFile file(input);
  (void)open_matrix(file.path).values.load();
}

/// As a folder's only tokenizer.
void feed_sentencepiece(std::string_view input) {
  const NamedFile model("tokenizer.model", input);
  const NamedFile config("config.json", R"({"model_type": "llama"})");
  const NamedFile settings("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  (void)parse_sentencepiece(input, "input");
  const auto tokenizer = load_tokenizer(Checkpoint::open(model.folder, {.weights = false}));
  (void)tokenizer.decode(tokenizer.encode(" The  café's 12345 <s>ab\t東京"));
}

}  // namespace

bool feed(std::string_view parser, std::string_view input) {
  static const std::map<std::string_view, void (*)(std::string_view)> parsers = {
      {"safetensors", feed_safetensors},     {"pickle", feed_pickle},     {"blzt", feed_blzt},   {"gguf", feed_gguf},
      {"tokenizer", feed_tokenizer},         {"template", feed_template}, {"table", feed_table}, {"npy", feed_npy},
      {"sentencepiece", feed_sentencepiece},
  };
  try {
    parsers.at(parser)(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tokengraft::fuzz
