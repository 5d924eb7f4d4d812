"""The language names that users may give, and the Unicode scripts that they stand for."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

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

# Languages only lead to their script's name: replacing or learning one does so for all that share the script.
_LANGUAGES = {
    "Arabic": "Kurdish Pashto Persian Sindhi Urdu Uyghur",
    "Bengali": "Assamese Bangla",
    "CJK_merged": "Cantonese Chinese CJK Kanji Mandarin",
    "CJK_merged Hiragana Katakana": "Japanese",
    "Canadian_Aboriginal": "Cree Inuktitut",
    "Cyrillic": "Belarusian Bulgarian Kazakh Kyrgyz Macedonian Russian Serbian Tajik Tatar Ukrainian",
    "Devanagari": "Bhojpuri Hindi Maithili Marathi Nepali Sanskrit",
    "Ethiopic": "Amharic Tigrinya",
    "Gurmukhi": "Punjabi",
    "Hangul": "Korean",
    "Hebrew": "Yiddish",
    "Latin": "Afrikaans Albanian Azerbaijani Basque Catalan Croatian Czech Danish Dutch English Estonian Filipino "
    "Finnish French German Hausa Hungarian Icelandic Igbo Indonesian Irish Italian Latvian Lithuanian Malay Maltese "
    "Norwegian Oromo Polish Portuguese Romanian Slovak Slovene Somali Spanish Swahili Swedish Turkish Uzbek Vietnamese "
    "Welsh Xhosa Yoruba Zulu",
    "Myanmar": "Burmese Shan",
    "Ol_Chiki": "Santali",
    "Oriya": "Odia",
    "Thaana": "Dhivehi",
    "Tibetan": "Dzongkha",
    "Tifinagh": "Tamazight",
}
_WRITTEN_IN = {language.lower(): script for script, languages in _LANGUAGES.items() for language in languages.split()}
# For the form's picker, which can then be searched by language.
BY_LANGUAGE = [f"{script} ({language})" for script, languages in _LANGUAGES.items() for language in languages.split()]
Replaceable = Annotated[str, Field(json_schema_extra={"enum": [AUTO, PLACEHOLDERS, *NAMES]})]
Learnable = Annotated[str, Field(json_schema_extra={"enum": [*NAMES]})]


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def parse_languages(given: Iterable[str], also: Iterable[str] = ()) -> list[str]:
    """The known spelling of each name, given in any letter case and separated by spaces or commas.

    A language in brackets, as the form's picker gives it, is only a label.
    """
    known = {_fold(name): name for name in (*also, *NAMES)}
    words = [word for text in given for word in re.split(r"[\s,]+|\(\w+\)", text) if word]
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
