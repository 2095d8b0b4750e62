#include "loop/data_mix.h"

#include <cmath>
#include <set>

#include "tokengraft/core/error.h"

#include "data/shuffle.h"

namespace tokengraft {

DataMix::DataMix(std::vector<Objective> objectives, std::uint64_t seed)
    : objectives_(std::move(objectives)), seed_(seed), epochs_(objectives_.size()) {
  if (objectives_.empty()) fail(ErrorKind::usage, "A Trainer needs an objective.");
  std::set<std::string> names;
  for (const auto& [data, terms, share] : objectives_) {
    if (data.size < 1 || !data.batch)
      fail(ErrorKind::usage, "A source of batches needs a size above 0, and a function.");
    if (!data.settings.is_object()) fail(ErrorKind::usage, "A source's settings must be a JSON object.");
    if (!(share > 0) || std::isinf(share)) fail(ErrorKind::usage, "An objective's share must be above 0.");
    if (terms.empty()) fail(ErrorKind::usage, "An objective needs a loss term.");
    for (const auto& term : terms) {
      if (!term.sum == !term.sum_of_batch || !std::isfinite(term.weight))
        fail(ErrorKind::usage, "The loss term ", in_quotes(term.name), " needs one function and a finite weight.");
      if (!names.insert(term.name).second)
        fail(ErrorKind::usage, "Two loss terms are named ", in_quotes(term.name), ". Rename one.");
    }
  }
}

double DataMix::shares_up_to(std::size_t objective) const {
  double total = 0;
  for (std::size_t i = 0; i <= objective; ++i) total += objectives_[i].share;
  return total;
}

std::int64_t DataMix::epoch_size() const {
  const auto& first = objectives_.front();
  return std::llround(static_cast<double>(first.data.size) * (shares_up_to(objectives_.size() - 1) / first.share));
}

std::int64_t DataMix::item_at(std::size_t objective, std::int64_t turn) {
  const auto& data = objectives_[objective].data;
  auto& epoch = epochs_[objective];
  if (const auto number = turn / data.size; number != epoch.number) {
    auto order = data.order ? data.order(number) : epoch_order(data.size, seed_, number);
    if (std::ssize(order) != data.size)
      fail(ErrorKind::usage, "A source of ", data.size, " items gave an order of ", order.size(), ".");
    epoch = {number, std::move(order)};
  }
  return epoch.order[turn % data.size];
}

std::vector<Batch> DataMix::batches(std::int64_t begin, std::int64_t end) {
  std::vector<Batch> made(objectives_.size());
  // The last objective takes its share of the places, and the others deal out the rest in the same way.
  for (auto i = objectives_.size(); i-- > 0;) {
    const auto taken_before = [&](std::int64_t place) {
      return i == 0 ? place
                    : static_cast<std::int64_t>(static_cast<double>(place) * objectives_[i].share / shares_up_to(i));
    };
    std::vector<std::int64_t> items;
    for (auto turn = taken_before(begin); turn < taken_before(end); ++turn) items.push_back(item_at(i, turn));
    if (!items.empty()) made[i] = objectives_[i].data.batch(items);
    made[i].items = std::move(items);
    begin -= taken_before(begin);
    end -= taken_before(end);
  }
  return made;
}

Json DataMix::settings() const {
  auto settings = objectives_.front().data.settings;
  settings["terms"] = Json::object();
  for (const auto& objective : objectives_) {
    for (const auto& term : objective.terms) settings["terms"][term.name] = term.weight;
    if (&objective == &objectives_.front()) continue;
    settings["share"] = objectives_.front().share;
    settings["objectives"].emplace_back(objective.data.settings)["share"] = objective.share;
    settings["shares"][objective.terms.front().name] = objective.share;
  }
  return settings;
}

}  // namespace tokengraft
