"""Texts that try a tokenizer: many scripts, source code, odd white space, and seeded mixtures of them."""

import random

SCRIPTS = {
    "Latin": "She'd said: \"Don't pay $1,234.50!\" I'LL go... Ça coûte cher, Straße, İstanbul, ǅ, Tiếng Việt.",
    "Greek": "Η ΟΔΟΣ είναι κλειστή σήμερα· ἄνθρωπος ᾧ",
    "Cyrillic": "Сегодня идёт дождь, и мы остаёмся дома. Їжак",
    "Armenian": "Այսօր եղանակը լավ է և տաք։",
    "Georgian": "დღეს კარგი ამინდია. ᲓᲦᲔᲡ",
    "Hebrew": "שָׁלוֹם, היום יורד גשם.",
    "Arabic": "الطَّقْسُ جميل اليوم، ١٢٣ ﷺ",
    "Syriac": "ܫܠܡܐ ܥܠܘܟ",
    "Thaana": "ދިވެހި ބަސް",
    "Devanagari": "आज मौसम अच्छा है। क़लम क्षत्रिय १२३",
    "Bengali": "আজ আবহাওয়া ভালো। কোথায়",
    "Gurmukhi": "ਅੱਜ ਮੌਸਮ ਚੰਗਾ ਹੈ",
    "Gujarati": "આજે હવામાન સારું છે",
    "Tamil": "இன்று மழை பெய்கிறது கொ",
    "Telugu": "ఈ రోజు వర్షం పడుతోంది",
    "Kannada": "ಇಂದು ಮಳೆ ಬರುತ್ತಿದೆ",
    "Malayalam": "ഇന്ന് മഴ പെയ്യുന്നു",
    "Sinhala": "අද වැසි ශ්\u200dරී",
    "Thai": "วันนี้ฝนตกน้ำท่วม ๑๒๓",
    "Lao": "ມື້ນີ້ຝົນຕົກ",
    "Tibetan": "བཀྲ་ཤིས་བདེ་ལེགས།",
    "Myanmar": "ဒီနေ့ မိုးရွာတယ်",
    "Khmer": "ថ្ងៃនេះមានភ្លៀង",
    "Ethiopic": "ዛሬ ዝናብ አለ።",
    "Cherokee": "ᎣᏏᏲ ꮳꮃꭹ",
    "Mongolian": "ᠮᠣᠩᠭᠣᠯ\u180eᠠ",
    "Hangul": "오늘은 비가 옵니다. \u1112\u1161\u11ab\u1100\u1173\u11a7 ㅋㅋ",
    "Han": "今天下雨，我们留在家里。𠮷野 \uf900",
    "Kana": "今日は雨です。ｶﾞｷﾞ か\u3099 ラーメン、㍿",
    "Adlam": "𞤀𞤣𞤤𞤢𞥄𞤥",
    "Emoji": "👩\u200d👩\u200d👧 🇬🇷🇫🇮 👍🏽 ❤\ufe0f ½ ² Ⅻ ﬁ ™ 𝐀",
}

CODE = [
    'def f(x):\n\tif x is None:\n\t\treturn {"a": [1, 2.5e-3]}  # why\n\n\n        pass\n',
    "#include <vector>\r\nint main() { return a->b[0]<<=0x1F; } // ==========\r\n",
    "SELECT * FROM t WHERE url LIKE 'https://a.example/%?q=1&r=_';</div>\\n camelCaseHTTPName",
]

SPACES = [
    *" \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff",
    "  ",
    "\r\n",
    " \n ",
    " " * 70,
]

ODDITIES = [
    *"\0\x01\x7f\xad\ufffd\ue000\U0010ffff▁Ġ_'.-/ſK\u0301\u0323\u0345",
    *("'s", "'S", "'ſ", "'re", " n't", "##", "......", "12345678", "<0x41>", "<unk>", "[UNK]", "▁▁", "a" * 130),
]

FIXED = ["", *SCRIPTS.values(), *CODE, *SPACES, *(f"{s}a{s}{s}b {s}1{s}" for s in SPACES), *ODDITIES]


def random_texts(count, extra=(), seed=0):
    """Joins scraps of the samples, any code point, and the strings of `extra`."""
    rng = random.Random(seed)
    long_ones = [*SCRIPTS.values(), *CODE, *[SCRIPTS["Latin"]] * 10]

    def scrap():
        text = rng.choice(long_ones)
        start = rng.randrange(len(text))
        return text[start : start + rng.randint(1, 12)]

    def character():
        code = rng.randrange(rng.choice([0x80, 0x400, 0x3400, 0x20000]))
        return "?" if 0xD800 <= code < 0xE000 else chr(code)

    makers = [scrap, scrap, character, lambda: " ", lambda: rng.choice(SPACES), lambda: rng.choice(ODDITIES)]
    if extra:
        makers.append(lambda: rng.choice(extra))
    return ["".join(rng.choice(makers)() for _ in range(rng.randint(1, 12))) for _ in range(count)]
