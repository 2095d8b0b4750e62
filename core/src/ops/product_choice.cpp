#include "tokengraft/core/detail/product_choice.h"

#include <limits>
#include <optional>

namespace tokengraft::detail {
namespace {

std::optional<Products>& chosen_products() {
  thread_local std::optional<Products> products;
  return products;
}

}  // namespace

ProductChoice::ProductChoice(Precision precision, Products products)
    : decides_(precision.is_narrow() && !chosen_products()) {
  if (decides_) chosen_products() = products;
}

ProductChoice::~ProductChoice() {
  if (decides_) chosen_products().reset();
}

std::int64_t ProductChoice::counted(std::int64_t tokens) {
  if (is_free()) return tokens;
  return chosen_products() == Products::as_for_one ? 1 : std::numeric_limits<std::int64_t>::max();
}

bool ProductChoice::is_free() { return current() == Products::by_count; }

Products ProductChoice::current() { return chosen_products().value_or(Products::by_count); }

}  // namespace tokengraft::detail
