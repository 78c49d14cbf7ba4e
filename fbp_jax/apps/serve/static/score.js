// Sends photos one at a time, and shows the card that the server makes for each.

import { byId, post } from "./common.js";

const picker = byId("files");
const waiting = [];
const lines = []; // of the CSV file
let scored = 0;
let failed = 0;
let working = false;

function showProgress() {
  const total = scored + failed + waiting.length;
  Object.assign(byId("progress"), { max: total, value: scored + failed });
  byId("status").textContent = `Scored ${scored} of ${total}` + (failed ? `; ${failed} failed` : "");
  byId("work").hidden = false;
}

async function scoreOne(file) {
  const query = new URLSearchParams({ name: file.name, size: file.size });
  const tooLarge = file.size > Number(picker.dataset.mostBytes);
  const content = tooLarge ? "" : await file.arrayBuffer().catch(() => {
    throw new Error("It is a folder, or cannot be read.");
  });
  const result = await post(`score/photo?${query}`, content);
  byId("results").insertAdjacentHTML("beforeend", result.card); // The server has escaped the names in it.
  lines.push(result.csv);
  return result.scored;
}

/** A card for a file that the server never saw. */
function showFailure(file, error) {
  const make = (tag, className, textContent) => Object.assign(document.createElement(tag), { className, textContent });
  const card = make("article", "item", "");
  card.append(make("h3", "", file.name), make("p", "caution wide", `Not scored: ${error.message}`));
  byId("results").append(card);
  return false;
}

async function add(files) {
  if (!files.length) return;
  waiting.push(...files);
  showProgress();
  if (working) return;
  working = true;
  while (waiting.length) {
    const file = waiting[0];
    if (await scoreOne(file).catch((error) => showFailure(file, error))) scored += 1;
    else failed += 1;
    waiting.shift();
    showProgress();
  }
  working = false;
}

picker.addEventListener("change", () => {
  add([...picker.files]);
  picker.value = ""; // so that the same file can be picked again
});

// The whole page takes a drop. Otherwise a near miss would open the photo in place of the results.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") add([...event.dataTransfer.files]);
  });
}

byId("download").addEventListener("click", ({ target }) => {
  const href = URL.createObjectURL(new Blob([target.dataset.heading, ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "scores.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});
