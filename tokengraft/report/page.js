"use strict";
const PAGE = 200;
const fold = (text) => text.toLowerCase().replaceAll("▁", " ");
// A piece may be nothing but a character that has no shape.
const visible = (text) =>
  text.replace(/[\p{Cc}\p{Cf}]/gu, (char) => `⟨${char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`);

for (const box of document.querySelectorAll(".searchable")) {
  const [input, count, body, more, data] = ["input", "output", "tbody", "button", "script"].map((tag) => box.querySelector(tag));
  const rows = JSON.parse(data.textContent);
  const keys = rows.map((row) => fold(row.join("\n")));
  let found = rows;

  const showMore = () => {
    for (const row of found.slice(body.rows.length, body.rows.length + PAGE)) {
      const line = body.insertRow();
      for (const cell of row) line.insertCell().appendChild(document.createElement("bdi")).textContent = visible(cell);
    }
    more.hidden = body.rows.length === found.length;
  };
  const search = () => {
    const query = fold(input.value);
    found = rows.filter((_, i) => keys[i].includes(query));
    count.value = `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    body.replaceChildren();
    showMore();
  };
  input.addEventListener("input", search);
  more.addEventListener("click", showMore);
  search();
}
