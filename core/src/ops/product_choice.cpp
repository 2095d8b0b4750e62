#include "tokengraft/core/detail/product_choice.h"

#include <limits>

namespace tokengraft::detail {
namespace {

Products& chosen_products() {
  thread_local Products products = Products::by_count;
  return products;
}

}  // namespace

ProductChoice::ProductChoice(Precision precision, Products products) : outer_(chosen_products()) {
  if (precision.is_narrow()) chosen_products() = products;
}

ProductChoice::~ProductChoice() { chosen_products() = outer_; }

std::int64_t ProductChoice::counted(std::int64_t tokens) {
  if (is_free()) return tokens;
  return chosen_products() == Products::as_for_one ? 1 : std::numeric_limits<std::int64_t>::max();
}

bool ProductChoice::is_free() { return chosen_products() == Products::by_count; }

}  // namespace tokengraft::detail
