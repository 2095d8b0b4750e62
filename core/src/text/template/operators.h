#pragma once

#include <string_view>

#include "text/template/value.h"

namespace tokengraft::jinja {

/// `symbol` is one of + - * / // % ~, or "negative", which ignores `b`.
Value arithmetic(std::string_view symbol, const Value& a, const Value& b);

/// `symbol` is one of == != < <= > >=, "in" or "not in".
bool compare(std::string_view symbol, const Value& a, const Value& b);

/// `subject[key]`, which is undefined where there is nothing.
Value item_of(const Value& subject, const Value& key);

/// `subject.name`. It differs from `item_of` in that a dict's methods hide its keys.
Value attribute_of(const Value& subject, const Value& name);

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step);

}  // namespace tokengraft::jinja
