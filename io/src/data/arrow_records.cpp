#include <stdexcept>

#include <dlfcn.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"

#include "data/arrow_module.h"
#include "data/forms.h"
#include "data/record_file.h"

namespace tokengraft {
namespace {

constexpr const char* kModule = "libtokengraft_arrow.so";

decltype(&tokengraft_open_arrow) load_module(const std::string& name) {
  void* module = ::dlopen(kModule, RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    fail(ErrorKind::unsupported, name, " is Parquet or Arrow, and Arrow's libraries cannot be loaded (",
         printable(::dlerror()),
         "). Run: pip install 'tokengraft[parquet]'. A build from source needs libarrow and libparquet.");
  }
  return reinterpret_cast<decltype(&tokengraft_open_arrow)>(::dlsym(module, "tokengraft_open_arrow"));
}

class ArrowRecords final : public RecordFile {
 public:
  ArrowRecords(const std::filesystem::path& path, bool is_parquet, const RecordForms& forms)
      : name_(in_quotes(path.string())) {
    const auto open = load_module(name_);
    const ArrowRequest request{path, is_parquet, [&](const std::string& column) { return forms.reads(column); },
                               kMaxRecordBytes};
    translating([&] { rows_.reset(open(request)); });
    if (!forms.names_a_form(rows_->column_names())) forms.refuse_unknown(rows_->column_names(), name_);
  }

  std::optional<Record> next() override {
    check_interrupt();
    ++row_;
    bool found = false;
    translating([&] { found = rows_->next(json_); });
    if (!found) return std::nullopt;
    const auto what = place(row_);
    require_utf8(json_, what);
    return Record{parse_record(json_, what), row_};
  }

  [[nodiscard]] std::string place(std::int64_t line) const override { return concat(name_, " row ", line); }
  [[nodiscard]] double progress() const override { return rows_->progress(); }

 private:
  void translating(const std::function<void()>& step) const {
    try {
      step();
    } catch (const std::length_error& error) {
      fail(ErrorKind::limit, row_ == 0 ? name_ : place(row_), ' ', error.what());
    } catch (const std::runtime_error& error) {
      fail(ErrorKind::damaged, "Cannot read ", row_ == 0 ? name_ : place(row_), ": ", printable(error.what()));
    }
  }

  std::string name_;
  std::unique_ptr<ArrowRows> rows_;
  std::string json_;
  std::int64_t row_ = 0;
};

}  // namespace

// A text may begin with the same letters, but not go on as these formats do.
bool starts_like_parquet(std::string_view start) {
  return start.starts_with("PAR1") && start.size() > 4 && start[4] == '\x15';
}
bool starts_like_arrow(std::string_view start) {
  return start.starts_with(std::string_view("ARROW1\0", 7)) || start.starts_with("\xFF\xFF\xFF\xFF");
}

std::unique_ptr<RecordFile> open_arrow_records(const std::filesystem::path& path, const RecordForms& forms) {
  if (!std::filesystem::is_regular_file(path)) return nullptr;
  const auto file = Bytes::of_file(path);
  const auto start = file.slice(0, std::min<std::uint64_t>(file.size(), 8)).text();
  const auto ending = lower_case(path.extension().string());
  const bool is_arrow = starts_like_arrow(start);
  const bool is_parquet = starts_like_parquet(start) || (!is_arrow && ending == ".parquet");
  if (!is_parquet && !is_arrow && ending != ".arrow" && ending != ".feather") return nullptr;
  return std::make_unique<ArrowRecords>(path, is_parquet, forms);
}

}  // namespace tokengraft
