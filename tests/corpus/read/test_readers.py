"""Every form gives the same lines, and every fault is named by file and position."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokengraft import PreTokenizer, TokengraftError
from tokengraft.corpus.read import streams
from tokengraft.corpus.read.readers import read_lines
from tokengraft.corpus.read.records import json_records
from tokengraft.corpus.stages import download_text, list_terms, stored_lines
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.store import Store


def read(*sources, **options):
    return list(read_lines(sources, ReadOptions(**options)))


def refusal(*sources, **options):
    with pytest.raises(TokengraftError) as caught:
        read(*sources, **options)
    return str(caught.value)


def records(lines):
    """Documents of three lines, between other columns."""
    texts = ["\n".join(lines[start : start + 3]) for start in range(0, len(lines), 3)]
    return [{"id": number, "text": text, "url": f"page{number}"} for number, text in enumerate(texts)]


def separated(lines, separator):
    writer = csv.DictWriter(file := io.StringIO(), ["id", "text", "url"], delimiter=separator)
    writer.writeheader()
    writer.writerows(records(lines))
    return file.getvalue().encode()


def parquet(table):
    pq.write_table(table, file := io.BytesIO(), row_group_size=70)
    return file.getvalue()


def arrow(table, new=pa.ipc.new_file):
    with new(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 70)
    return file.getvalue()


FORMS = {
    "txt": lambda lines: "\n".join(lines).encode(),
    "jsonl": lambda lines: "".join(json.dumps(record) + "\n" for record in records(lines)).encode(),
    "json": lambda lines: json.dumps(records(lines), ensure_ascii=False).encode(),
    "indented.json": lambda lines: json.dumps({"version": 1, "data": records(lines)}, indent=2).encode(),
    "strings.json": lambda lines: json.dumps(lines).encode(),
    "csv": lambda lines: separated(lines, ","),
    "semicolons.CSV": lambda lines: separated(lines, ";"),
    "tsv": lambda lines: separated(lines, "\t"),
    "parquet": lambda lines: parquet(pa.Table.from_pylist(records(lines))),
    "arrow": lambda lines: arrow(pa.Table.from_pylist(records(lines))),
    "stream.arrow": lambda lines: arrow(pa.Table.from_pylist(records(lines)), pa.ipc.new_stream),
}
CODECS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_lines(form, codec, lines, write, cramped):
    path = write(f"corpus.{form}{codec}", CODECS[codec](FORMS[form](lines)))
    options = {"text_column": "data.text"} if form == "indented.json" else {}
    assert read(path, **options) == lines
    cramped()
    assert read(path, **options) == lines


@pytest.mark.parametrize("form", ["txt", "jsonl", "indented.json", "csv", "tsv"])
@pytest.mark.parametrize("newline", [b"\r\n", b"\r", b"\n\n"])
def test_byte_order_mark_and_line_ends_change_nothing(form, newline, lines, write, cramped):
    cramped()
    content = b"\xef\xbb\xbf" + FORMS[form](lines).replace(b"\r\n", b"\n").replace(b"\n", newline)
    assert read(write(f"a.{form}", content), text_column="data.text" if "." in form else None) == lines


@pytest.mark.parametrize("codec", list(CODECS)[1:])
def test_joined_archives_are_read_to_the_end_whatever_their_name(codec, write):
    assert read(write("corpus", CODECS[codec](b"one\n") + CODECS[codec](b"two\n"))) == ["one", "two"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "cp1256"])
@pytest.mark.parametrize("form", ["txt", "json", "csv"])
def test_another_encoding_must_be_named(form, encoding, write):
    text = ["مرحبا بالعالم", "سطر آخر"]
    path = write(f"a.{form}", FORMS[form](text).decode().encode(encoding))
    assert read(path, encoding=encoding) == read(f"{path}#encoding={encoding}") == text
    assert "--encoding" in refusal(path)


@pytest.mark.parametrize("text", ["مرحبا بالعالم من هنا", "\ufeffyö"])
def test_utf8_is_not_garbled_by_an_encoding_meant_for_another_source(text, write):
    assert "#encoding=utf-8" in refusal(write("a.txt", text), encoding="cp1256")
    assert read(write("b.txt", "plain"), encoding="cp1256") == ["plain"]


def test_a_named_format_overrides_the_suffix(write):
    record = '{"text": "one"}'
    assert read(write("a.txt", record), data_format="json") == ["one"]
    assert read(write("a.txt", record), write("a.json", record), data_format="text") == [record, record]
    assert read(write("a.dat", "id\ttext\n1\tone\n") + "#data_format=tsv") == ["one"]


def test_utf16_that_would_pass_for_utf8_is_refused(write):
    assert "utf-16" in refusal(write("a.txt", "مرحبا بالعالم من هنا\n".encode("utf-16-le")))


def test_lines_are_kept_as_they_are(write):
    assert read(write("a.py", "  indented\t \n\u3000\n \nnul\0 and\u2028more")) == [
        "  indented\t ",
        "nul\0 and\u2028more",
    ]


@pytest.mark.parametrize(
    ("name", "content", "column", "expected"),
    [
        ("a.csv", "Export of May\n\nID,Text\n1,one\n,\n2,two\n", None, ["one", "two"]),
        ("a.csv", "sep=;\nid; text ;;\n1;one, two;;\n", None, ["one, two"]),
        ("a.csv", ",stars,review\n0,4.5,good\n1,1,bad\n", None, ["good", "bad"]),
        ("a.csv", 'id, text\n1, "one, two"\n', None, ["one, two"]),
        ("a.csv", "label,sentence\nyes,one\n", None, ["one"]),
        ("a.csv", "النص\nواحد, اثنان\nثلاثة\n", None, ["واحد, اثنان", "ثلاثة"]),
        ("a.csv", "العنوان;النص\nأ;واحد\n", None, ["واحد"]),
        ("a.csv", "الرقم,المقالة\n1,واحد\n", None, ["واحد"]),
        ("a.csv", "समीक्षा\nयह एक बहुत लंबा वाक्य है\n", None, ["यह एक बहुत लंबा वाक्य है"]),
        ("a.csv", "apple\npear\n", None, ["apple", "pear"]),
        ("a.csv", "这个很好\n不好。\n", None, ["这个很好", "不好。"]),
        ("a.csv", '"One, and\ntwo"\nthree\n', None, ["One, and", "two", "three"]),
        ("a.csv", "a,b\nx,y\n", "B", ["y"]),
        ("a.tsv", 'id\ttext\n1\t"Go," he said\n2\t"Open\n3\tend\n', None, ['"Go," he said', '"Open', "end"]),
        ("a.tsv", 'id\ttext\n1\t"Never closed\n2\tend\n', None, ['"Never closed', "end"]),
        ("a.tsv", 'id\ttext\n1\t"Open\n2\tshut"\n', None, ['"Open', 'shut"']),
        ("a.csv", 'text\none, two\n"three; four"\n', None, ["one, two", "three; four"]),
        ("a.csv", "May report\ntext\none\n", None, ["one"]),
        ("a.csv", "May report\nid,review\n1,one\n", None, ["one"]),
        ("a.csv", "Exported on May 1, 2024\nid;text;url\n1;one;a\n", None, ["one"]),
        ("a.csv", "id,my review\n1,one\n2,yes;no\n", "my review", ["one", "yes;no"]),
        ("a.csv", "Author,Me\n\nid,text\n1,one\n", None, ["one"]),
        ("a.csv", "kind,review\narticle,one\ntext,two\n", "review", ["one", "two"]),
        ("a.json", '{"id": {"0": "a", "1": "b"}, "text": {"0": "one", "1": "two"}}', None, ["one", "two"]),
        ("a.jsonl", '{"text": null}\n{"text": NaN, "n": 1}\n{"text": "one"}', None, ["one"]),
        ("a.jsonl", '{"id": 1, "review": "one"}', None, ["one"]),
        ("a.jsonl", '{"translation": {"en": "one", "fi": "yksi"}}', "translation.fi", ["yksi"]),
        ("a.jsonl", '{"chat": [{"role": "a", "say": "hi"}, {"role": "b", "say": "ho"}]}', "chat.say", ["hi", "ho"]),
        ("a.json", '{"version": "1", "data": [{"id": "a", "text": "one"}]}', None, ["one"]),
        ("a.jsonl", '{"id": "a", "meta": {"text": "label"}, "content": "one"}', None, ["one"]),
    ],
)  # fmt: skip
def test_the_text_column_is_found(name, content, column, expected, write):
    assert read(write(name, content), text_column=column) == expected


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.csv", "layernorm\nscaled dot product attention\ntext\n", None),
        ("a.csv", "\ufefflayernorm\r\n\r\nscaled dot product attention\r\ntext", "body"),
        ("a.csv", "scaled dot product attention\ntext\nlayernorm\n", None),
        ("a.csv", "Term\nlayernorm\nscaled dot product attention\ntext\n", None),
        ("a.csv", "My list\n\nterm\nlayernorm\nscaled dot product attention\ntext\n", None),
        ("a.csv", "sep=,\n# Exported today\nlayernorm\nscaled dot product attention\ntext\n", None),
        ("a.csv", "name\nlayernorm\nscaled dot product attention\ntext\n", "name"),
        ("a.tsv", "why\tterm\na\tlayernorm\nb\tscaled dot product attention\nc\ttext\n", None),
        ("a.csv", "term,en\na,layernorm\nb,scaled dot product attention\nc,text\n", "en"),
        ("a.json", '[{"a": "x", "b": ["layernorm", "scaled dot product attention", "text"]}]', "b"),
        ("a.txt", "layernorm\nscaled dot product attention\ntext\n", "body"),
    ],
)
def test_a_list_of_terms_loses_none(name, content, column, write, tmp_path):
    store, reading = Store(str(tmp_path / "store")), ReadOptions(text_column=column, data_format="json")
    terms = store.read(download_text(store, list_terms(store, write(name, content), reading))).decode().split("\n")
    assert sorted(terms) == ["layernorm", "scaled dot product attention", "text"]


def conllu(*rows):
    return "".join("\t".join([*row.split()[:2], *"_______", (*row.split(), "_")[2]]) + "\n" for row in rows)


@pytest.mark.parametrize("name", ["a.conllu", "a.txt"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\n"])
def test_a_treebank_gives_its_sentences(name, newline, write):
    first = "# sent_id = 1\n# text = Él, sí\n# text_en = no\n" + conllu("1 El", "2 si")
    second = conllu("1-2 Al", "1 A", "2 el", "3 mar SpaceAfter=No", "3.1 gap", "4 .")
    path = write(name, "\n".join([first, second, conllu("1 Ya"), conllu("1 No")]).replace("\n", newline))
    assert read(path) == ["Él, sí", "Al mar.", "Ya", "No"]
    assert PreTokenizer().count_file(path).total() == 6


@pytest.mark.parametrize(
    ("content", "readable"),
    [
        ('{"content": "one"}\n', True),
        ('\ufeff\n{"meta": {"id": 1}, "body": "one"}\n', True),
        ('[\n  {\n    "review": "one"\n  }\n]', True),
        ("id,Text\n1,one\n", True),
        ("sentence\tlabel\r\none\t1\r\n", True),
        ("{'text': 'one'}\n", False),
        ('<?xml version="1.0"?>\n<a>one</a>', False),
        ('<doc id="1" title="a">\none\n</doc>', False),
        ("<!DOCTYPE html>\n<p>one</p>", False),
        ("1\n00:00:01,000 --> 00:00:02,000\none\n", False),
        ("[Script Info]\r\nTitle: One\r\n\r\n[Events]\r\n", False),
        ("; Made by hand\n\n[Script Info]\nTitle: One\n", False),
        ("Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,one\\Ndie\n", False),
        ("{25}{50}one|two\n", False),
        ("0:00:01.000,0:00:02.000\none\n", False),
        ("Go.\tMene.\tCC-BY 2.0 #1 (anna)\nHi.\tHei.\tCC-BY 2.0 #2 (bo)\n", False),
        ("Pairs\r\n\r\n" + "Go.\t\tMene.\tCC-BY 2.0 #1 (anna)\t\r\n" * 400, False),
        ("Anna B-PER\nsang O\nin O\nOulu B-LOC\n\nYes O\n", False),
        ("%PDF-1.4\n", False),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_markup_in_a_text_file_is_refused_with_a_remedy_that_works(content, readable, encoding, write):
    message = refusal(path := write("a.txt", content.encode(encoding)), encoding=encoding)
    assert "--data-format text" in message
    assert read(path, encoding=encoding, data_format="text")
    assert [read(source, encoding=encoding) for source in re.findall("as '(.*)'", message)] == [["one"]] * readable


@pytest.mark.parametrize(
    "line",
    [
        '"Yes," she said',
        "[1] A note",
        "{braces} and more",
        "<b>bold</b>",
        "# Title",
        "Text, and more",
        "1",
        "Dialogue: a play",
        "1\tA sentence.",
        "\t\treturn\t1;",
    ],
)
def test_prose_that_only_resembles_markup_is_read(line, write):
    assert read(write("a.txt", [line] * 6)) == [line] * 6


CHATS = [
    [{"role": "user", "content": [{"type": "text", "text": "one"}, {"type": "image_url", "image_url": {"url": "a"}}]}],
    [{"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": "{}"}}]}],
    [{"role": "assistant", "content": [{"type": "text", "text": "two"}]}],
]


@pytest.mark.parametrize("column", ["messages.content", "messages.content.text"])
def test_a_chat_log_gives_the_text_of_its_turns_in_any_form(column, write):
    chats = [{"messages": turns} for turns in CHATS]
    for path in write("a.jsonl", list(map(json.dumps, chats))), write("a.pq", parquet(pa.Table.from_pylist(chats))):
        assert read(path, text_column=column) == ["one", "two"]


def test_a_chat_log_may_mix_strings_and_parts_but_not_lose_a_turn(write):
    result = {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "four"}]}]}
    chats = [json.dumps({"messages": turns}) for turns in (*CHATS, [{"role": "tool", "content": "three"}, result])]
    assert read(write("a.jsonl", chats), text_column="messages.content") == ["one", "two", "three", "four"]
    lost = json.dumps({"messages": [{"role": "user", "type": "message", "value": "lost"}]})
    assert "line 5: the record has no text" in refusal(write("b.jsonl", [*chats, lost]), text_column="messages.content")


def test_nested_null_and_dictionary_columns_of_a_table(write):
    table = pa.table(
        {
            "pair": [{"en": "one", "fi": ["yksi", None]}, None, {"en": None, "fi": ["kaksi"]}],
            "content": pa.array(["a", None, "a"]).dictionary_encode(),
        }
    )
    for path in write("a.parquet", parquet(table)), write("a.arrow", arrow(table)):
        assert read(path, text_column="pair.fi") == ["yksi", "kaksi"]
        assert read(path) == ["a", "a"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "question,answer\nwhy,because\n"),
        ("a.jsonl", '{"question": "why", "answer": "because"}'),
        ("a.parquet", parquet(pa.table({"question": ["why"], "answer": ["because"]}))),
    ],
    ids=["csv", "jsonl", "parquet"],
)
@pytest.mark.parametrize("column", [None, "absent"])
def test_an_unclear_column_lists_the_choices(name, content, column, write):
    message = refusal(write(name, content), text_column=column)
    assert all(part in message for part in (name, "'question', 'answer'", "--text-column"))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", b"good\n" * 300 + b"b\xffd\n", "line 301, byte offset 1,501: cannot decode 0xff"),
        ("a.txt.gz", gzip.compress(b"good\n" * 300 + b"\xd8"), "line 301, byte offset 1,500"),
        ("a.jsonl", b'"good"\n' * 300 + b'"\xff"', "line 301, byte offset 2,101"),
        ("a.jsonl", '{"text": "good"}\n' * 300 + '{"text": oops}\n{"text": "good"}', "line 301: broken JSON"),
        ("a.jsonl", '{"text": "good"}\n{"text": "cut', "line 2: broken JSON"),
        ("a.jsonl", '{"text": "cut\n"}\n', "line 1: broken JSON"),
        ("a.json", '[{"text": "one"},\n{"text": "two"}', "line 2, record 2: broken JSON"),
        ("a.json", '[{"text": "one"},', "record 2: broken JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", '{"text": "good"}\n\n{"body": "lost"}', "line 3: the record has no text in 'text'"),
        ("a.jsonl", '{"text": "good"}\n{"text": 5}', "line 2: the record has no text"),
        ("a.jsonl", '{"text": "good"}\n{"text": "\\ud83d"}', "line 2: the text has half a surrogate"),
        ("a.csv", 'id,text\n1,"two\nlines"\n2,a, b\n', "line 4: broken record (3 fields, where the header has 2)"),
        ("a.csv", "id,text\n1,one\n2\n", "line 3: broken record"),
        ("a.csv", 'id,text\n1,"cut\n', "line 2: broken record"),
        ("a.tsv", 'id\ttext\n1\t"two\nlines"\n2\t"cut\n', "line 4: broken record"),
        ("a.csv", "1,The first sentence\n2,The second\n", "--text-column"),
        ("a.csv", "kind,review\narticle,one two\nblog,three\n", "'kind', 'review'"),
        ("a.csv", "May report\nmy id;my review\n1;one\n", "--text-column"),
        ("a.csv", "id\n1\n2\n", "--text-column"),
        ("a.csv", "Report\nid,review\n1,one\n", "line 2: broken record"),
        ("a.conllu", "# text = one\n1\tone\n", "line 2: a CoNLL-U line"),
        ("a.jsonl", '{"doc_id": "a", "input_ids": [1, 2]}', "--text-column"),
        ("a.jsonl", '{"author": "a", "text": [1, 2]}', "--text-column"),
        ("wiki_00", '{"id": "1", "text": "one"}\n', "--data-format"),
        ("a.csv", "text,text\none,two\n", "--text-column"),
        ("a.parquet", "id,text\n", "does not begin as Parquet"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.txt.gz", "", "cut short"),
        ("a.txt", " \n\n", "There is no text"),
        ("a.csv", "id,text\n", "There is no text"),
        ("a.json", "[]", "There is no text"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_fault_is_named_by_file_and_position(name, content, expected, write, cramped):
    cramped()
    message = refusal(write(name, content))
    assert name in message
    assert expected in message


@pytest.mark.parametrize("form", ["txt.gz", "txt.bz2", "txt.xz", "txt.zst", "parquet", "arrow", "stream.arrow"])
@pytest.mark.parametrize("lost", [1, 8, 5000])
def test_a_cut_file_is_refused(form, lost, lines, write):
    content = CODECS[form[3:]](FORMS["txt"](lines)) if form.startswith("txt") else FORMS[form](lines)
    assert f"a.{form} is cut short or damaged at" in refusal(write(f"a.{form}", content[:-lost]))


@pytest.mark.parametrize("codec", list(CODECS)[1:])
def test_text_appended_to_an_archive_is_not_skipped(codec, write):
    assert "damaged" in refusal(write(f"a{codec}", CODECS[codec](b"one\n") + b"a second line, not compressed\n"))


def test_archives_of_files_are_not_taken_for_text(write, tmp_path):
    text = write("a.txt", "one\n")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar, zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        tar.add(text)
        zipped.write(text)
    assert all("Unpack it" in refusal(str(tmp_path / name)) for name in ("a.tar.gz", "a.zip"))


@pytest.mark.parametrize("form", ["txt", "jsonl", "csv", "parquet"])
def test_a_record_past_the_limit_is_refused(form, write, monkeypatch, cramped):
    cramped()
    monkeypatch.setattr(streams, "MAX_RECORD", 5000)
    assert read(write(f"fits.{form}", FORMS[form](["x" * 4000] * 1))) == ["x" * 4000]
    assert "longer than the limit" in refusal(write(f"a.{form}", FORMS[form](["x" * 9000])))


def test_a_decompression_bomb_is_refused_early(write):
    bomb = write("a.txt.zst", pa.compress((b"x" * 1023 + b"\n") * 16384, "zstd", asbytes=True) * 6400)  # 100 GB
    read_so_far = 0
    with pytest.raises(TokengraftError, match="expands more than 500 times"):
        for line in read_lines([bomb], ReadOptions()):
            read_so_far += len(line)
    assert read_so_far < 600 << 20


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.fixed_dictionaries({"v": VALUES}), max_size=4), st.integers(1, 9), st.booleans())
def test_json_is_parsed_alike_wherever_chunks_end(values, size, as_array):
    text = json.dumps(values, indent=1) if as_array else "\n".join(map(json.dumps, values))
    chunks = (text[start : start + size] for start in range(0, len(text), size))
    assert [record for _, record in json_records(chunks, "a.json")] == values


@pytest.mark.parametrize("word", ["كلمة ", "ภาษา"])
def test_one_long_line_comes_in_passages_and_a_keep_text_loses_no_word_at_their_cuts(word, write, tmp_path):
    line, store = "".join(f"{word}{n}," for n in range(40_000)), Store(str(tmp_path / "store"))
    passages, stored = read(write("a.txt", line)), store.put(line.encode())
    assert "".join(passages) == line and max(map(len, passages)) < 40_000
    assert list(stored_lines(store, stored)) == passages
    kept = {whole for text in stored_lines(store, stored, seams=True) for whole in re.findall(f"{word}\\d+,", text)}
    assert len(kept) == 40_000
