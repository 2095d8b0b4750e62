#include "tokengraft/core/progress.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace tokengraft {

struct ProgressBoard {
  std::unique_ptr<ProgressDisplay> display;
  std::vector<const Progress*> work;

  void show() const { display->show(work); }
};

namespace {

thread_local std::shared_ptr<ProgressBoard> current_board;

}  // namespace

ProgressScope::ProgressScope(std::unique_ptr<ProgressDisplay> display) : outer_(std::move(current_board)) {
  current_board = display ? std::make_shared<ProgressBoard>(ProgressBoard{std::move(display), {}}) : nullptr;
}

ProgressScope::~ProgressScope() { current_board = std::move(outer_); }

ProgressBar::ProgressBar(std::string label) : board_(current_board) {
  if (!board_) return;
  progress_.label = std::move(label);
  board_->work.push_back(&progress_);
  board_->show();
}

ProgressBar::~ProgressBar() {
  if (!board_) return;
  std::erase(board_->work, &progress_);
  board_->show();
}

void ProgressBar::update(double fraction, const std::string& status) {
  if (!board_) return;
  progress_.fraction = fraction > 0 ? std::min(fraction, 1.0) : 0;
  progress_.status = status;
  board_->show();
}

}  // namespace tokengraft
