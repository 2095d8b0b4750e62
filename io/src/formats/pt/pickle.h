#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

inline constexpr std::uint64_t kMaxPickleBytes = 100'000'000;
inline constexpr std::size_t kMaxPickleValues = 2'000'000;

/// The opcodes of pickle protocols 2 to 5, named as in Python's `pickletools`.
enum class Opcode : std::uint8_t {
  MARK = '(',
  EMPTY_TUPLE = ')',
  STOP = '.',
  POP = '0',
  POP_MARK = '1',
  BINBYTES = 'B',
  SHORT_BINBYTES = 'C',
  BINFLOAT = 'G',
  INT = 'I',
  BININT = 'J',
  BININT1 = 'K',
  BININT2 = 'M',
  NONE = 'N',
  BINPERSID = 'Q',
  REDUCE = 'R',
  BINSTRING = 'T',
  SHORT_BINSTRING = 'U',
  BINUNICODE = 'X',
  EMPTY_LIST = ']',
  APPEND = 'a',
  BUILD = 'b',
  GLOBAL = 'c',
  APPENDS = 'e',
  BINGET = 'h',
  INST = 'i',
  LONG_BINGET = 'j',
  OBJ = 'o',
  BINPUT = 'q',
  LONG_BINPUT = 'r',
  SETITEM = 's',
  TUPLE = 't',
  SETITEMS = 'u',
  EMPTY_DICT = '}',
  PROTO = 0x80,
  NEWOBJ = 0x81,
  TUPLE1 = 0x85,
  TUPLE2 = 0x86,
  TUPLE3 = 0x87,
  NEWTRUE = 0x88,
  NEWFALSE = 0x89,
  LONG1 = 0x8a,
  LONG4 = 0x8b,
  SHORT_BINUNICODE = 0x8c,
  BINUNICODE8 = 0x8d,
  BINBYTES8 = 0x8e,
  EMPTY_SET = 0x8f,
  ADDITEMS = 0x90,
  FROZENSET = 0x91,
  NEWOBJ_EX = 0x92,
  STACK_GLOBAL = 0x93,
  MEMOIZE = 0x94,
  FRAME = 0x95,
  BYTEARRAY8 = 0x96,
};

/// A node of a pickle's object graph, which may share nodes and hold cycles. A call is only written down.
struct PickleObject {
  enum class Kind : std::uint8_t {
    none,
    boolean,      ///< `integer`
    integer,      ///< `integer`
    big_integer,  ///< `text`: little-endian bytes
    real,         ///< `real`
    string,       ///< `text`
    bytes,        ///< `text`
    sequence,     ///< `items`
    dict,         ///< `items`
    global,       ///< `text`: "module.name"
    call,         ///< `text` applied to `arguments`
    instance,     ///< Of class `text`, made without a call.
    persistent,   ///< `arguments`: a reference to something outside the pickle
  };

  Kind kind = Kind::none;
  bool keyed = false;  ///< `items` alternate keys and values.
  std::int64_t integer = 0;
  double real = 0;
  std::string text;
  const PickleObject* arguments = nullptr;  ///< A sequence.
  std::vector<const PickleObject*> items;
};

struct Pickle {
  Pickle() = default;
  Pickle(Pickle&&) = default;  // A copy would point into the original.

  std::deque<PickleObject> objects;
  const PickleObject* root = nullptr;
  std::uint64_t end = 0;  ///< The offset after its last byte.
};

/// Parses the pickle at `offset`. Errors name `what`.
Pickle parse_pickle(const Bytes& bytes, std::uint64_t offset, const std::string& what);

/// Throws, naming `function`, unless all that it does in Python is to build data.
void require_data_builder(std::string_view function, const std::string& what);

}  // namespace tokengraft
