"""Text files that are not prose. Read as it is, their markup would be learnt."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from tokengraft.corpus.read.records import USUAL
from tokengraft.errors import TokengraftError

CONLLU = re.compile(
    r"\s*(#.*\n\s*)*(1|1-\d+)(\t[^\t\n]+){5}\t(\d+|_)(\t[^\t\n]+){3}$|\s*# ?(sent_id|newdoc id) =", re.M
)
_TOKEN = re.compile(r"(?P<first>\d+)(-(?P<last>\d+)|(?P<empty>\.\d+))?\t(?P<form>[^\t]+)(?P<rest>(\t[^\t]*){8,})")
_NAMED = f'(?i:"?({"|".join(USUAL)})"?)'
_CELL = r'"?[\w.-]*"?'
_SUBTITLES = (
    r"WEBVTT\b",
    r"(\d+\s+)?[\d:]+[,.]\d{3} --> ",  # SubRip
    r"(.*\n){0,5}?((?i:\[(Script Info|Events|V4\+? Styles)\])|Dialogue: [\w=]+,\d+:\d\d:)",  # SubStation
    r"\{\d+\}\{\d+\}",  # MicroDVD
    r"\[INFORMATION\]|\d+:\d\d:\d\d\.\d+,\d+:\d\d:",  # SubViewer, and YouTube's .sbv
)
# How each kind of file begins, with the --data-format that reads it if there is one.
_KINDS = {
    ("JSON", "json"): r'(\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*,\s*"|("[^\n]*\\u[0-9a-f]{4}[^\n]*"\r?\n){2}',
    ("CSV", "csv"): rf"({_CELL}[,;])+{_NAMED}([,;]{_CELL})*\r?\n|{_NAMED}([,;]{_CELL})+\r?\n",
    ("TSV", "tsv"): rf"({_CELL}\t)+{_NAMED}(\t{_CELL})*\r?\n|{_NAMED}(\t{_CELL})+\r?\n",
    ("printed Python records", None): r"\[?\{'\w+': ",
    ("XML or HTML", None): r"(?i:<\?xml\s|<!doctype\s|<(html|tmx|mediawiki|TEI|xliff|tt|sami)[\s>]|<doc id=)",
    ("subtitles", None): "|".join(_SUBTITLES),
    ("tagged words, one a line", None): r"-DOCSTART-|(\S+([ \t]\S+){0,3}[ \t](O|[BI]-[A-Z]+)\s*\n){5}",
    ("a PDF, RTF or WARC file", None): r"%PDF-\d|\{\\rtf\d|WARC/1\.\d",
}
_ANY_KIND = re.compile("|".join(f"(?P<kind{number}>{start})" for number, start in enumerate(_KINDS.values())))


def _tabbed_columns(head: str) -> int:
    """How many cells most lines fill. In code, which tabs indent and align, that number varies."""
    rows = [line.split("\t") for line in head.split("\n") if line.strip()]
    widths = Counter(sum(bool(cell.strip()) for cell in row) for row in rows)
    return next((width for width, count in widths.items() if count > max(1, len(rows) / 2)), 1)


def refuse_markup(head: str, name: str) -> None:
    if found := _ANY_KIND.match(head.lstrip()):
        kind, form = list(_KINDS)[int(str(found.lastgroup).removeprefix("kind"))]
        remedy = f"Give it as '{name}#data_format={form}'" if form else "Extract its text first"
        raise TokengraftError(
            f"{name} looks like {kind}, whose markup would be learnt as words. {remedy}. "
            "To learn it as it is, give --data-format text."
        )
    # Two columns are nearly always a number and a sentence, or a sentence and its translation.
    if (columns := _tabbed_columns(head)) > 2:
        raise TokengraftError(
            f"{name} looks like a table of {columns} tab-separated columns, and does not say which is the text. The "
            "others, such as credits, would be learnt too. Take the text out, as with `cut -f 2`, or add a header that "
            "calls it text and give --data-format tsv. To learn it as it is, give --data-format text."
        )


def conllu_texts(lines: Iterable[str], name: str) -> Iterator[bytes]:
    """Each sentence of a CoNLL-U file: its `# text` comment, or else its words with the spacing that it records."""
    words: list[str] = []
    comment, seen, spelt = "", 0, 0
    for number, line in enumerate(chain(lines, ["#"]), 1):
        token = _TOKEN.fullmatch(line.rstrip("\r\n"))
        # Blank lines are too often added or lost to go by.
        if words and (line.startswith("#") or (token and int(token["first"]) <= seen and not token["empty"])):
            yield (comment or "".join(words)).strip().encode()
            comment, words, seen, spelt = "", [], 0, 0
        if text := re.match(r"#\s*text\s*=(.*)", line):
            comment = text[1]
        elif not token and line.strip() and not line.startswith("#"):
            raise TokengraftError(f"{name}, line {number:,}: a CoNLL-U line has ten fields. Mend or remove it.")
        elif token and not token["empty"]:
            if int(token["first"]) > spelt:  # a range such as 1-2 spells the words within it
                words.append(token["form"] if "SpaceAfter=No" in token["rest"] else token["form"] + " ")
                spelt = int(token["last"] or token["first"])
            seen = seen if token["last"] else int(token["first"])
