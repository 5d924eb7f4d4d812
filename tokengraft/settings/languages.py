"""The language names that users may give, and the Unicode scripts that they stand for."""

import difflib
import re
from collections.abc import Iterable

from tokengraft.errors import TokengraftError

SCRIPTS = tuple(
    """Adlam Ahom Anatolian_Hieroglyphs Arabic Armenian Avestan Balinese Bamum Bassa_Vah Batak Bengali Beria_Erfe
    Bhaiksuki Bopomofo Brahmi Braille Buginese Buhid Canadian_Aboriginal Carian Caucasian_Albanian Chakma Cham Cherokee
    Chorasmian Coptic Cuneiform Cypriot Cypro_Minoan Cyrillic Deseret Devanagari Dives_Akuru Dogra Duployan
    Egyptian_Hieroglyphs Elbasan Elymaic Ethiopic Garay Georgian Glagolitic Gothic Grantha Greek Gujarati Gunjala_Gondi
    Gurmukhi Gurung_Khema Han Hangul Hanifi_Rohingya Hanunoo Hatran Hebrew Hiragana Imperial_Aramaic
    Inscriptional_Pahlavi Inscriptional_Parthian Javanese Jurchen Kaithi Kannada Katakana Kawi Kayah_Li Kharoshthi
    Khitan_Small_Script Khmer Khojki Khudawadi Kirat_Rai Lao Latin Lepcha Limbu Linear_A Linear_B Lisu Lycian Lydian
    Mahajani Makasar Malayalam Mandaic Manichaean Marchen Masaram_Gondi Medefaidrin Meetei_Mayek Mende_Kikakui
    Meroitic_Cursive Meroitic_Hieroglyphs Miao Modi Mongolian Mro Multani Myanmar Nabataean Nag_Mundari Nandinagari
    New_Tai_Lue Newa Nko Nushu Nyiakeng_Puachue_Hmong Ogham Ol_Chiki Ol_Onal Old_Hungarian Old_Italic Old_North_Arabian
    Old_Permic Old_Persian Old_Sogdian Old_South_Arabian Old_Turkic Old_Uyghur Oriya Osage Osmanya Pahawh_Hmong
    Palmyrene Pau_Cin_Hau Phags_Pa Phoenician Proto_Cuneiform Psalter_Pahlavi Rejang Runic Samaritan Saurashtra Seal
    Sharada Shavian Siddham Sidetic SignWriting Sinhala Sogdian Sora_Sompeng Soyombo Sundanese Sunuwar Syloti_Nagri
    Syriac Tagalog Tagbanwa Tai_Le Tai_Tham Tai_Viet Tai_Yo Takri Tamil Tangsa Tangut Telugu Thaana Thai Tibetan
    Tifinagh Tirhuta Todhri Tolong_Siki Toto Tulu_Tigalari Ugaritic Vai Vithkuqi Wancho Warang_Citi Yezidi Yi
    Zanabazar_Square""".split()  # noqa: SIM905
)
ALIASES = {
    "CJK_merged": "Han",
    "Arabic_merged": "Arabic",
    "Greek_merged": "Greek",
    "Latin_merged": "Latin",
    "Hangul Syllables": "Hangul",
}
AUTO = "auto"
PLACEHOLDERS = "placeholders"
NAMES = (*ALIASES, *SCRIPTS)

# Only for suggestions: a language is not a script, and replacing one replaces all that share it.
_WRITTEN_IN = {
    "chinese": "CJK_merged", "cjk": "CJK_merged", "kanji": "CJK_merged", "japanese": "CJK_merged Hiragana Katakana",
    "korean": "Hangul", "russian": "Cyrillic", "ukrainian": "Cyrillic", "hindi": "Devanagari", "amharic": "Ethiopic",
    "persian": "Arabic", "urdu": "Arabic", "english": "Latin", "finnish": "Latin", "burmese": "Myanmar",
}  # fmt: skip


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def parse_languages(given: Iterable[str], also: Iterable[str] = ()) -> list[str]:
    """The known spelling of each name, given in any letter case and separated by spaces or commas."""
    known = {_fold(name): name for name in (*also, *NAMES)}
    words = [word for text in given for word in re.split(r"[\s,]+", text) if word]
    names = []
    while words:
        # Some names are several words long, so take the longest that is known.
        size = next((n for n in (3, 2, 1) if _fold("".join(words[:n])) in known), 0)
        if not size:
            near = [known[match] for match in difflib.get_close_matches(_fold(words[0]), known, 1, 0.5)]
            guess = _WRITTEN_IN.get(_fold(words[0])) or "".join(near)
            raise TokengraftError(
                f"Unknown language {words[0]!r}."
                + (f" Did you mean {guess}?" if guess else "")
                + " Languages are named by script; `tokenizer analyze BASE` lists those of a base."
            )
        names.append(known[_fold("".join(words[:size]))])
        del words[:size]
    return list(dict.fromkeys(names))


def scripts_named(names: Iterable[str]) -> list[str]:
    """The scripts behind parsed names, sorted. `auto` and `placeholders` pass through."""
    return sorted({ALIASES.get(name, name) for name in names})


def language_name(script: str) -> str:
    return next((alias for alias, named in ALIASES.items() if named == script), script)
