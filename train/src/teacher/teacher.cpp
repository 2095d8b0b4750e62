#include "tokengraft/train/teacher.h"

#include <algorithm>
#include <array>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/io/load_beside.h"
#include "tokengraft/io/tokenizer_files.h"

#include "run/own_samples.h"
#include "teacher/class_loss.h"
#include "teacher/require_teacher.h"

namespace tokengraft {
namespace {

using Ids = std::vector<std::int64_t>;

std::shared_ptr<const Decoder> load_teacher(const Checkpoint& teacher, const OpenModel& student,
                                            std::optional<Precision> dtype) {
  const auto& model = *student.model;
  model.config().require_next_token("Learning from a teacher");
  require_teacher(teacher);
  auto loaded = load_beside(teacher,
                            {.dtype = dtype.value_or(model.precision()),
                             .device = model.device(),
                             .ops = model.ops(),
                             .weights = model.quantization()},
                            model, student.checkpoint);
  if (loaded->schedule({none})) fail(ErrorKind::unsupported, "The teacher has LLoPA, so it cannot read plain text.");
  return loaded;
}

/// Each document's ids, and after them its last label, which a batch need not hold as a token.
std::vector<Ids> documents_of(const Batch& batch) {
  const auto ids = batch.tokens.ids.contiguous();
  const auto labels = batch.labels.accessor<std::int64_t, 1>();
  std::vector<Ids> documents;
  std::int64_t end = 0;
  for (const auto length : batch.tokens.lengths) {
    const auto* first = ids.const_data_ptr<std::int64_t>() + std::exchange(end, end + length);
    documents.emplace_back(first, first + length);
    if (labels[end - 1] != kNoLabel) documents.back().push_back(labels[end - 1]);
  }
  return documents;
}

/// What the teacher is to read. A document that passes its context is read in windows that overlap by half.
class Reading {
 public:
  /// `leading` are the ids that its tokenizer puts before every text.
  Reading(std::int64_t context, Ids leading) : context_(context), leading_(std::move(leading)) {}

  /// Returns where the state at `place` of the document will be. Places must rise within a document.
  std::int64_t reach(const Ids& document, std::int64_t place) {
    if (!is_open_ || std::ssize(windows_.back()) + place - next_ >= context_) {
      next_ = place < context_ ? 0 : place - context_ / 2;
      size_ += std::ssize(windows_.emplace_back(next_ > 0 ? leading_ : Ids()));
      is_open_ = true;
    }
    for (; next_ <= place; ++size_) windows_.back().push_back(document[next_++]);
    return size_ - 1;
  }

  void end_document() { is_open_ = false; }

  [[nodiscard]] const std::vector<Ids>& windows() const { return windows_; }

 private:
  std::int64_t context_;
  Ids leading_;
  std::vector<Ids> windows_;
  std::int64_t next_ = 0;  ///< The first place of the document that the last window has yet to reach.
  std::int64_t size_ = 0;
  bool is_open_ = false;
};

}  // namespace

void require_teacher(const Checkpoint& teacher) try {
  stored_config(teacher).require_next_token("Teaching");
} catch (const Error& error) {
  fail(error.kind(), "The teacher, ", in_quotes(teacher.name), ", cannot teach. ", error.what());
}

struct Teacher::Parts {
  Parts(const Checkpoint& teacher, const OpenModel& taught, std::optional<Precision> dtype)
      : checkpoint(teacher), model(load_teacher(teacher, taught, dtype)), student(taught.model->config()) {
    const auto ours = load_tokenizer_spec(taught.checkpoint);
    const auto theirs = load_tokenizer_spec(teacher);
    if (theirs) leading = leading_ids(Tokenizer(*theirs));
    const bool has_same_rows = student.vocab_size == model->config().vocab_size;
    if (has_same_rows && !ours && !theirs) return;
    if (!ours || !theirs) {
      fail(ErrorKind::not_found, ours ? "The teacher" : "The model",
           " has no tokenizer, so nothing relates the teacher's ids to the model's.");
    }
    const auto spelling = [](const TokenizerSpec& spec) { return std::pair(spec.tokens_by_id(), spec.merges); };
    if (has_same_rows && spelling(*ours) == spelling(*theirs)) return;
    to_teacher.emplace(notations[0].emplace(taught.checkpoint, *ours), notations[1].emplace(teacher, *theirs));
    to_student.emplace(*notations[1], *notations[0]);
    classes.emplace(TokenClasses::Side{*ours, *notations[0], *taught.model},
                    TokenClasses::Side{*theirs, *notations[1], *model});
  }

  [[nodiscard]] Translation as_teachers(const Ids& document) const {
    if (to_teacher) return (*to_teacher)(document);
    Translation same{document};
    for (std::size_t count = 1; count <= document.size(); ++count) same.seams.push_back({count, count});
    return same;
  }

  Checkpoint checkpoint;
  std::shared_ptr<const Decoder> model;
  DecoderConfig student;
  Ids leading;

  // All empty if the tokenizers are equal.
  std::array<std::optional<Notation>, 2> notations;  ///< The student's, then the teacher's.
  std::optional<Translator> to_teacher;
  std::optional<Translator> to_student;
  std::optional<TokenClasses> classes;
};

Teacher::Teacher(const Checkpoint& teacher, const OpenModel& student, std::optional<Precision> dtype)
    : parts_(std::make_shared<const Parts>(teacher, student, dtype)) {}

std::shared_ptr<const Decoder> Teacher::model() const { return parts_->model; }

at::Tensor Teacher::loss(const Pass& student, Reduction reduction) const {
  const auto& model = parts_->model;
  const auto& classes = parts_->classes;
  if (student.model()->config().vocab_size != parts_->student.vocab_size ||
      student.model()->device() != model->device())
    fail(ErrorKind::mismatch, "This teacher was made for another model than the one that made the pass.");

  const auto& batch = student.batch();
  const auto all_labels = batch.labels.accessor<std::int64_t, 1>();
  Reading reading(model->config().context, parts_->leading);
  Ids labels;
  Ids places;  // Of each label's state among the teacher's, or -1.
  std::int64_t token = 0;
  auto length = batch.tokens.lengths.begin();
  for (const auto& document : documents_of(batch)) {
    const auto [ids, seams] = parts_->as_teachers(document);
    for (std::int64_t count = 1; count <= *length; ++count) {
      const auto label = all_labels[token++];
      if (label == kNoLabel) continue;
      const auto seam = std::ranges::lower_bound(seams, static_cast<std::size_t>(count), {}, &Seam::old_count);
      const bool is_taught =
          seam != seams.end() && std::cmp_equal(seam->old_count, count) && (!classes || classes->can_be_taught(label));
      labels.push_back(label);
      places.push_back(is_taught ? reading.reach(ids, static_cast<std::int64_t>(seam->new_count) - 1) : -1);
    }
    reading.end_document();
    ++length;
  }
  if (reading.windows().empty()) return cross_entropy(student, reduction);

  const auto chosen = detail::upload(places, model->device());
  const auto states = [&] {
    const at::NoGradGuard no_grad;
    return model->forward(PackedTokens::pack(reading.windows()), {none}).index_select(0, chosen.clamp_min(0));
  }();
  return reduce_over_head(student,
                          classes ? classes->loss(model, states, detail::upload(labels, model->device()), chosen.ge(0))
                                  : kl_to(model, {none}, states),
                          reduction);
}

BatchSource Teacher::samples(std::int64_t seq_len, std::uint64_t seed) const {
  const auto context = parts_->student.context;
  auto source =
      endless_samples({parts_->model, parts_->checkpoint, {}}, DataOptions{seq_len}.seq_len_for(context), seed);
  source.batch = [parts = parts_, context, written = source.batch](std::span<const std::int64_t> items) {
    auto documents = documents_of(written(items));
    for (auto& ids : documents) {
      if (parts->to_student) ids = (*parts->to_student)(ids).ids;
      ids.resize(std::min<std::size_t>(ids.size(), context));
    }
    std::erase_if(documents, [](const Ids& ids) { return ids.empty(); });
    return Batch::of(PackedTokens::pack(documents));
  };
  source.settings = {{"data", "the teacher's samples"}, {"seq_len", seq_len}};
  return source;
}

LossTerm teacher_term(const Teacher& teacher, double weight) {
  return {"teacher", [teacher](const Pass& pass) { return teacher.loss(pass, Reduction::sum); }, weight};
}

}  // namespace tokengraft
