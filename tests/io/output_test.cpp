#include "tokengraft/io/output.h"

#include <csignal>

#include <sys/wait.h>
#include <unistd.h>

#include "support/assertions.h"
#include "support/test_files.h"

namespace fs = std::filesystem;
namespace tg = tokengraft;
using tg::testing::ScratchFolder;

namespace {

class FailingSource final : public tg::ByteSource {
  void read(std::uint64_t /*offset*/, std::span<std::byte> /*out*/) const override {
    tg::fail(tg::ErrorKind::io, "the source broke");
  }
};

std::ptrdiff_t entries_in(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

}  // namespace

TEST_CASE("a failed write leaves the old output and nothing else") {
  const ScratchFolder scratch;
  const auto target = scratch.write("out", "old");
  auto content = tg::Bytes::of_text("new");
  content.append(tg::Bytes({std::make_shared<FailingSource>(), 0, 1}));
  CHECK_FAILS(tg::save_file(content, target, {.force = true}), "the source broke");
  CHECK(tg::read_text(target) == "old");
  CHECK(entries_in(scratch.path()) == 1);
}

TEST_CASE("an output never replaces its source, however the two are named") {
  const ScratchFolder scratch;
  scratch.write("models/a/config.json", "{}");
  fs::create_directory_symlink(scratch / "models/a", scratch / "link");
  for (const char* target :
       {"models/a", "models/a/", "link", "models", "models/x/../a", "link/config.json", "models/a/new"}) {
    CHECK_FAILS(tg::StagedOutput(scratch / target, {.force = true}, {scratch / "models/a"}), "its own source");
  }
  CHECK_FAILS(tg::StagedOutput(scratch / "models", {}), "`force`");
  CHECK_FAILS(tg::StagedOutput(".", {.force = true}), "current folder");
  CHECK_FAILS(tg::save_file({}, scratch / "models", {.force = true}), "is a folder");
  CHECK(fs::exists(scratch / "models/a/config.json"));
}

TEST_CASE("two writers of one target do not mix") {
  const ScratchFolder scratch;
  const tg::StagedOutput first(scratch / "out", {});
  CHECK_FAILS(tg::StagedOutput(scratch / "out", {}), "Another process is writing");
}

TEST_CASE("a writer that is killed leaves no output, and the next one clears its remains") {
  const ScratchFolder scratch;
  const pid_t child = ::fork();
  if (child == 0) {
    const tg::StagedOutput output(scratch / "out", {});
    fs::create_directories(output.path() / "half");
    std::raise(SIGKILL);
  }
  ::waitpid(child, nullptr, 0);
  REQUIRE(entries_in(scratch.path()) == 1);
  CHECK_FALSE(fs::exists(scratch / "out"));

  tg::save_file(tg::Bytes::of_text("whole"), scratch / "out");
  CHECK(tg::read_text(scratch / "out") == "whole");
  CHECK(entries_in(scratch.path()) == 1);
}
