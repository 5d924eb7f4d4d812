"use strict";
const PAGE = 200;
const spaced = (text) => text.replaceAll("▁", " ").replace(/^##(?=.)/, "");
const fold = (text) => spaced(text).normalize("NFKC").toLowerCase();
const number = (n) => n.toLocaleString("en");
// A piece may be nothing but a character that has no shape.
const visible = (text) =>
  text.replace(/[\p{Cc}\p{Cf}]/gu, (char) => `⟨${char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`)
    .replace(/^\p{M}/u, "◌$&");

const hex = (bytes) => Array.from(bytes, (byte) => `%${byte.toString(16).padStart(2, "0")}`).join("");
// The bytes of a piece as it is shown, with \xe4 for a part of a character.
const bytesOf = (text) =>
  text.replace(/\\x([0-9a-f]{2})|./gsu, (char, byte) => (byte ? `%${byte}` : hex(new TextEncoder().encode(char))));

// Byte-level BPE spells the printable bytes as themselves, and the others as the characters from U+0100 on.
const BYTES = new Map();
for (let byte = 0, spare = 256; byte < 256; byte++) {
  const printable = (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  BYTES.set(String.fromCharCode(printable ? byte : spare++), byte);
}
const readable = (piece) => {
  if (/^[!-~Ġ]*$/.test(piece)) return piece.replaceAll("Ġ", "▁"); // most pieces, so the first search is quick
  const bytes = Array.from(piece, (char) => BYTES.get(char));
  if (bytes.includes(undefined)) return piece;
  return hex(bytes).replace(/%[cd].%[89ab].|%e.(%[89ab].){2}|%f.(%[89ab].){3}|%../g, (char) => {
    try {
      return decodeURIComponent(char).replace(" ", "▁");
    } catch {
      return char.replaceAll("%", "\\x");
    }
  });
};

const entry = (cells, kept = false) => ({ cells, kept, keys: (kept ? cells.slice(0, 2) : cells).map(fold) });

// The rows that hold one of the queries, equal ones first. If none is equal, those that hold a part of the first follow.
const matches = (entries, queries) => {
  const wanted = queries.map(fold);
  const having = (test) => entries.filter(({ keys }) => keys.some((key) => wanted.some((query) => test(key, query))));
  const equal = having((key, query) => key.trim() === query.trim());
  const whole = new Set([...equal, ...having((key, query) => key.includes(query))]);
  if (equal.length) return [[...whole], []];

  const [word, bytes] = [` ${wanted[0]}`, bytesOf(` ${spaced(queries[0])}`)];
  const share = (cell, key) => {
    if (cell.includes("\\x")) return bytes.includes(bytesOf(spaced(cell))) ? bytesOf(spaced(cell)).length / bytes.length : 0;
    return key.trim() && word.includes(key) ? bytesOf(key).length / bytes.length : 0;
  };
  const parts = entries.map((one) => [one, Math.max(share(one.cells[1], one.keys[1]), share(one.cells[2], one.keys[2] ?? ""))]);
  return [[...whole], parts.filter(([one, size]) => size && !whole.has(one)).sort((a, b) => b[1] - a[1]).map(([one]) => one)];
};

for (const box of document.querySelectorAll(".searchable")) {
  const selectors = ["input", "output", "tbody", "button", "script", ".vocabulary"];
  const [input, count, body, more, data, vocabulary] = selectors.map((selector) => box.querySelector(selector));
  const listed = JSON.parse(data.textContent).map((cells) => entry(cells));
  const holdsPieces = box.closest("#replaced, #changed");
  let [found, all, spelled] = [listed, null, false];

  const withKept = () => {
    const { pieces, bytes } = vocabulary ? JSON.parse(vocabulary.textContent) : { pieces: [] };
    const changed = new Set(listed.map(({ cells }) => Number(cells[0])));
    const kept = (piece, i) => entry([String(i), bytes ? readable(piece) : piece, "(kept)"], true);
    spelled = bytes;
    return listed.concat(pieces.flatMap((piece, i) => (piece === null || changed.has(i) ? [] : [kept(piece, i)])));
  };
  const showMore = () => {
    for (const { cells } of found.slice(body.rows.length, body.rows.length + PAGE)) {
      const line = body.insertRow();
      for (const cell of cells) line.insertCell().appendChild(document.createElement("bdi")).textContent = visible(cell);
    }
    more.hidden = body.rows.length === found.length;
  };
  const search = () => {
    const query = input.value;
    if (query.trim()) all ??= withKept();
    // A piece may also be pasted as the tokenizer's files spell it.
    const [whole, parts] = query.trim() ? matches(all, spelled ? [query, readable(query)] : [query]) : [listed, []];
    found = holdsPieces ? whole.concat(parts) : whole;
    const kept = whole.filter((one) => one.kept).length;
    count.value = [
      `${number(whole.length - kept)} of ${number(listed.length)}`,
      kept && `${number(kept)} kept`,
      found.length > whole.length && `${number(parts.length)} that are parts of it`,
    ].filter(Boolean).join(", and ");
    body.replaceChildren();
    showMore();
  };
  input.addEventListener("input", search);
  more.addEventListener("click", showMore);
  search();
}
