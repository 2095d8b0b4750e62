#include "tokengraft/core/chat_template.h"

#include <random>

#include "tokengraft/io/bytes.h"

#include "support/assertions.h"
#include "support/test_files.h"

namespace tg = tokengraft;

namespace {

tg::OrderedJson chat_of(std::initializer_list<std::pair<const char*, const char*>> messages) {
  auto list = tg::OrderedJson::array();
  for (const auto& [role, content] : messages) list.push_back({{"role", role}, {"content", content}});
  return list;
}

std::string render(const std::string& source) {
  return tg::ChatTemplate(source, "t").render(chat_of({{"user", "u"}})).text;
}

std::string repeated(const std::string& text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

/// The text, with "|" before each turn and braces around each reply.
std::string marked(const std::string& source, const tg::OrderedJson& messages, const tg::ChatOptions& options = {}) {
  const auto chat = tg::ChatTemplate(source).render(messages, options);
  const auto part = [&](std::size_t begin, std::size_t end) { return chat.text.substr(begin, end - begin); };
  auto text = part(0, chat.turns.front().whole.begin);
  for (const auto& [role, whole, reply] : chat.turns) {
    text += "|" + part(whole.begin, reply.begin);
    if (role == "assistant") text += "{" + part(reply.begin, reply.end) + "}" + part(reply.end, whole.end);
  }
  return text;
}

tg::OrderedJson constructs() {
  return tg::parse_config(tg::read_text(tg::testing::data_path("chat/constructs.json")), "constructs.json");
}

}  // namespace

TEST_CASE("each Jinja construct renders as it does in transformers") {
  const auto recorded = constructs();
  for (const auto& item : recorded["cases"]) {
    const auto source = item["template"].get<std::string>();
    CAPTURE(source);
    CHECK(tg::ChatTemplate(source).render(recorded["messages"]).text == item["text"].get<std::string>());
  }
}

TEST_CASE("a template with a byte changed or cut out renders, or fails with its line") {
  const auto recorded = constructs();
  std::mt19937 random(0);
  for (const auto& item : recorded["cases"]) {
    const auto source = item["template"].get<std::string>();
    for (int trial = 0; trial < 40; ++trial) {
      auto changed = source;
      changed.replace(random() % source.size(), random() % 3, source.substr(random() % source.size(), random() % 3));
      const auto failure = tg::testing::failure_of([&] { render(changed); });
      CAPTURE(changed, failure);
      CHECK((failure.empty() || failure.starts_with("t, line ") || failure.find("UTF-8") != std::string::npos));
    }
  }
}

TEST_CASE("Jinja that we lack, and Jinja that is wrong, is refused with its line") {
  CHECK_FAILS(render("a\n{% include 'b' %}"), "t, line 2: the tag 'include' is not supported.");
  CHECK_FAILS(render("\r\n\r\n{{ 'a' | wordwrap }}"), "line 3: the filter 'wordwrap' is not supported");
  CHECK_FAILS(render("{% set s = namespace(on=1) %}{% for i in [1, 2] if s.on %}{% set s.on = 0 %}"
                     "{{ loop.last }}{% endfor %}"),
              "changes what its filter reads");
  CHECK_FAILS(render("{{ ('a' | safe).split() }}"), "of a string marked safe");
  CHECK_FAILS(render("{{ 1\n is callable }}"), "line 2: the test 'callable'");
  CHECK_FAILS(render("{{ [].append(1) }}"), "the method 'append' of a list");
  CHECK_FAILS(render("{{ 1 | tojson(depth=1) }}"), "the argument 'depth'");
  CHECK_FAILS(render("{{ 'ß' | upper }}"), "changing the case of 'ß'");
  CHECK_FAILS(render("{{ 9223372036854775807 + 1 }}"), "past 64 bits");
  CHECK_FAILS(render("{% if 1 %}\n\nx"), "line 3: expected 'endif', but the template ends");
  CHECK_FAILS(render("{% for a in [] %}\n{% endif %}"), "line 2: 'endif' does not belong");
  CHECK_FAILS(render("{% break %}"), "outside a loop");
  CHECK_FAILS(render("\n{{ 'a' + bos_token }}"), "line 2: cannot apply '+' to a string and the undefined 'bos_token'");
  CHECK_FAILS(render("{{ messages[0]['name'].first }}"), "inside the undefined 'name'");
  CHECK_FAILS(render("{{ 1 // 0 }}"), "division by zero");
  CHECK_FAILS(render("{{ raise_exception('No ' ~ 1) }}"), "rejects this conversation: No 1.");
}

TEST_CASE("a template's size, nesting, loops, memory and output are bounded") {
  CHECK_FAILS(render(std::string((1 << 20) + 1, 'a')), "past the limit of 1048576");
  for (const auto* opening : {"(", "[", "not ", "-", "1 + ", "a.", "1 if 1 else "}) {
    CHECK_FAILS(render("{{ " + repeated(opening, 50'000) + "a }}"), "limit of 200 levels");
  }
  CHECK_FAILS(render(repeated("{% if 1 %}", 50'000)), "limit of 200 levels");
  CHECK_FAILS(render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "limit of 200 levels");
  const auto grow = [](const std::string& start, const std::string& step, int times) {
    return tg::concat("{% set n = namespace(x=", start, ") %}{% for i in range(", times, ") %}{% set n.x = ", step,
                      " %}{% endfor %}");
  };
  CHECK_FAILS(render(grow("0", "[n.x]", 1000)), "limit of 200 levels");
  CHECK_FAILS(render(grow("'a'", "n.x + n.x", 99)), "limit of 64 MiB");
  CHECK_FAILS(render(grow("0", "[n.x, n.x]", 99) + "{{ n.x == n.x }}"), "the work passes the limit");
  CHECK_FAILS(render("{{ range(100001) }}"), "limit of 100000 items");
  CHECK_FAILS(render("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"),
              "the work passes the limit");
  CHECK_FAILS(render("{% set a = 'a' * 99999 %}{% for i in range(9999) %}{{ a }}{% endfor %}"), "limit of 64 MiB");
}

TEST_CASE("a malformed message is named") {
  const auto parse = [](const std::string& rest) {
    return tg::parse_messages(R"([{"role": "user", "content": ""},)" + rest + "]", "f");
  };
  CHECK_FAILS(parse(R"("hi")"), "f: message 2 is a JSON string, not an object");
  CHECK_FAILS(parse(R"({"from": "gpt", "value": "hi"})"), "message 2 has no \"role\"");
  CHECK_FAILS(parse(R"({"role": "user", "text": "hi"})"), "message 2 has neither \"content\"");
  CHECK_FAILS(parse(R"({"role": "user", "content": 5})"), "message 2 has a number");
  CHECK_FAILS(parse("{"), "f is not valid JSON");
  CHECK_FAILS(tg::parse_messages("[]", "f"), "f has no messages");
  CHECK_FAILS(tg::parse_messages("{}", "f"), "not a list");
  CHECK_FAILS(tg::ChatTemplate("").render(chat_of({{"user", "a\xff"}})), "UTF-8");
  CHECK(parse(R"({"tool_calls": [], "role": "assistant"})")[1].begin().key() == "tool_calls");
}

TEST_CASE("turns and replies are found without generation tags, however the template walks the messages") {
  const auto messages = chat_of({{"user", "a"}, {"assistant", "b"}, {"user", "c"}, {"assistant", "<t"}});
  const std::string turn = "<{{ m.role }}>{{ m.content }}<end>\n";
  const std::string prompt = "{% if add_generation_prompt %}<assistant><think>{% endif %}";
  const std::string expected = "^|<user>a<end>\n|<assistant>{b<end>}\n|<user>c<end>\n|<assistant>{<t<end>}\n";
  for (const auto& loop : {
           "^{% for m in messages %}" + turn + "{% endfor %}",
           "{% for m in messages %}{{ '^' if loop.first }}" + turn + "{% endfor %}",
           "^{% set m = messages[0] %}" + turn + "{% for m in messages[1:] %}" + turn + "{% endfor %}",
           "^{% for i in range(messages | length) %}{% set m = messages[i] %}" + turn + "{% endfor %}",
           "{% macro all(list) %}{% for m in list %}" + turn + "{% endfor %}{% endmacro %}^{{ all(messages) }}",
           "^{% set n = namespace(all=[]) %}{% for m in messages %}{% set n.all = n.all + [dict(m)] %}{% endfor %}{% "
           "for m in n.all %}" +
               turn + "{% endfor %}",
       }) {
    CAPTURE(loop);
    CHECK(marked(loop + prompt, messages) == expected);
    CHECK(marked(loop + prompt, messages, {.add_generation_prompt = true}) == expected + "|<assistant><think>{}");
  }
}

TEST_CASE("a system message that is folded into the next has an empty turn, and a reply needs no header") {
  const std::string source =
      "^{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content }} {{ m.content }}]{% else %} {{ "
      "m.content }}${% endif %}{% endfor %}";
  CHECK(marked(source, chat_of({{"system", "s"}, {"user", "u"}, {"assistant", "a"}})) == "^||[s u]|{ a$}");
}

TEST_CASE("a generation prompt is found where the template ends otherwise without it") {
  const std::string source =
      "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}{{ '<assistant>' if add_generation_prompt else "
      "'<eos>' }}";
  CHECK(marked(source, chat_of({{"user", "u"}, {"assistant", "a"}}), {.add_generation_prompt = true}) ==
        "|<user>u|<assistant>{a}|<assistant>{}");
}

TEST_CASE("generation tags decide what the assistant wrote") {
  const std::string source =
      "{% for m in messages %}({% if loop.last %}{% generation %}{{ m.content }}{% endgeneration %}{% endif %}){% "
      "endfor %}";
  const auto messages = chat_of({{"user", "u"}, {"assistant", "a"}, {"assistant", "bc"}});
  CHECK(marked(source, messages) == "|()|(){}|({bc})");
  CHECK((tg::ChatTemplate(source).render(messages).assistant == std::vector<tg::ChatRange>{{5, 7}}));
}

TEST_CASE("a template whose turns cannot be found says so, and still renders unmarked") {
  const tg::ChatTemplate joined("{{ messages | join(' ', 'content') }}");
  const auto messages = chat_of({{"user", "u"}, {"assistant", "a"}});
  CHECK_FAILS(joined.render(messages), "Put {% generation %}");
  CHECK(joined.render(messages, {.mark_turns = false}).text == "u a");
}
