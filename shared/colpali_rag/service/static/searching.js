// The search form. Each search or answer is an entry in the browser's history, so Back and reload return to it.

import { get } from "./api.js";
import { answer, showTurns } from "./conversation.js";
import { $, choose, count, element, explainingDelay, keepFocus, reporting } from "./dom.js";
import { where } from "./filters.js";
import { invite } from "./library.js";
import { nameOf } from "./names.js";
import { onNavigate, push, save, saved } from "./navigation.js";
import { clearHits, showHits } from "./results.js";

const STEP = 6;
const MOST_HITS = 100;
const LONGEST_EDGE = 2048;
let turns = [];
let k = STEP;
let asked = {}; // What the results on the page answer, whatever has been typed since.
let pictured = null; // While the query is a page or a picture: its `like` or `image`, and its `name`.
let running = new AbortController();

function begin() {
  running.abort();
  running = new AbortController();
  $("stop").hidden = true;
  return running.signal;
}

function readForm() {
  pictured = null;
  asked = { query: $("query").value, mode: $("mode").value, where: where() };
  const fields = ["query", "mode", "filter", "metadata"].map((id) => [id, $(id).value]);
  return `#${new URLSearchParams(fields.filter(([, value]) => value))}`;
}

// An answer is kept whole, since asking again would cost money and give another.
const state = () => ({ turns: turns.slice(-50), k, answering: isAnswering(), pictured });
const isAnswering = () => !$("conversation").hidden;

// In a conversation, Enter asks a follow-up.
function setAnswering(answering) {
  $("conversation").hidden = !answering;
  document.body.classList.toggle("answering", answering);
  $("ask").classList.toggle("primary", answering);
  $("find-pages").classList.toggle("primary", !answering);
  $("query").placeholder = answering ? "Ask a follow-up" : "Ask about your documents";
}

function explainSearch() {
  if ($("status").textContent !== "Searching…") return;
  $("status").textContent = "Still searching. The first search loads the model, which can take a minute or more.";
}

function record() {
  const address = readForm();
  if (address === location.hash && !isAnswering() && !saved().answering && !saved().pictured) save(state());
  else push(state(), address);
}

async function search() {
  const signal = begin();
  $("status").textContent = "Searching…";
  const { hits, pending } = await explainingDelay(explainSearch, get("search", { json: { ...asked, k }, signal }));
  showHits(hits, asked);
  const found = hits.length ? `${count(hits.length, "page")}${pictured ? ` like ${pictured.name}` : ""}, best first` : "No pages found.";
  const caveat = pending ? ` (${count(pending, "page")} could be matched only by text so far)` : "";
  $("status").textContent = found + caveat;
  $("more").hidden = hits.length < k || k >= MOST_HITS;
}

function searchByPicture(picture) {
  pictured = picture;
  asked = { like: picture.like, image: picture.image, where: where() };
  $("query").value = "";
  return search();
}

function beginWithPicture(picture) {
  save(state());
  k = STEP;
  clearHits();
  setAnswering(false);
  const address = readForm();
  pictured = picture;
  push(state(), address);
  return searchByPicture(picture);
}

// A photo may be far larger than a request may be, or than the model sees.
async function asBase64(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not a picture that this browser can read.`);
  });
  const scale = Math.min(1, LONGEST_EDGE / Math.max(bitmap.width, bitmap.height));
  const canvas = element("canvas", { width: Math.ceil(bitmap.width * scale), height: Math.ceil(bitmap.height * scale) });
  const context = canvas.getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", 0.9).split(",")[1];
}

function showSources(turn) {
  showHits(turn.hits, turn);
  $("status").textContent = turn.hits.length ? `The model was shown ${count(turn.hits.length, "page")}` : "";
}

async function ask() {
  const signal = begin();
  const mine = running;
  const earlier = turns;
  const turn = { query: $("query").value, mode: $("mode").value, where: where(), text: "", hits: [] };
  turns = [...earlier, turn];
  setAnswering(true);
  $("stop").hidden = false;
  $("status").textContent = "Searching…";
  record();
  $("query").value = "";
  $("query").focus({ preventScroll: true });
  try {
    await explainingDelay(explainSearch, answer(turn, earlier, signal, () => showSources(turn)));
  } finally {
    if (running === mine) {
      $("stop").hidden = true;
      keepFocus($("query"));
      showSources(turn);
      save(state());
    }
  }
}

export async function restore() {
  begin();
  $("viewer").close();
  const fields = new URLSearchParams(location.hash.slice(1));
  $("query").value = fields.get("query") ?? "";
  $("mode").value = fields.get("mode") ?? "visual";
  choose($("filter"), fields.get("filter") ?? "", nameOf(fields.get("filter")));
  choose($("metadata"), fields.get("metadata") ?? "");
  $("metadata-label").hidden = $("metadata").length === 1;
  readForm();
  turns = saved().turns ?? [];
  k = saved().k ?? STEP;
  clearHits();
  showTurns(turns);
  setAnswering(Boolean(saved().answering));
  if (isAnswering()) {
    $("query").value = "";
    showSources(turns.at(-1));
  } else if (saved().pictured) await searchByPicture(saved().pictured);
  else if (asked.query) await search();
  else invite();
}

$("search").onsubmit = reporting(async (event) => {
  event.preventDefault();
  if (!$("stop").hidden) save(state());
  clearHits();
  if (event.submitter === $("ask")) return ask();
  k = STEP;
  setAnswering(false); // The next answer takes it up again.
  record();
  await search();
});
$("query").onkeydown = (event) => {
  const asks = event.ctrlKey || event.metaKey || isAnswering();
  if (event.key !== "Enter" || event.isComposing || !asks || $("ask").hidden) return;
  event.preventDefault();
  $("search").requestSubmit($("ask"));
};
for (const id of ["filter", "metadata", "mode"]) {
  // In a conversation, it holds from the next question on.
  $(id).onchange = reporting(async () => {
    if (isAnswering()) return;
    if ($("query").value) $("search").requestSubmit();
    else if (pictured) await beginWithPicture(pictured);
  });
}
document.addEventListener("more-like", reporting(async (event) => beginWithPicture(event.detail)));
$("by-image").onclick = () => $("query-image").click();
$("query-image").onchange = reporting(async () => {
  const [file] = $("query-image").files;
  $("query-image").value = "";
  if (file) await beginWithPicture({ image: await asBase64(file), name: file.name });
});
$("more").onclick = reporting(async () => {
  const before = $("results").children.length;
  k = Math.min(k + 2 * STEP, MOST_HITS);
  save(state());
  await search();
  $("results").children[before]?.firstChild.focus();
});
$("stop").onclick = () => {
  running.abort();
  $("query").focus();
};
$("new-conversation").onclick = reporting(() => {
  push({}, location.pathname);
  $("query").focus();
  return restore();
});
onNavigate(reporting(restore));
addEventListener("beforeunload", () => save(state())); // Keeps what has streamed so far.
document.addEventListener("retry", () => {
  $("query").value = turns.at(-1).query;
  turns = turns.slice(0, -1);
  showTurns(turns);
  $("search").requestSubmit($("ask"));
});
document.addEventListener(
  "documents-changed",
  reporting(async () => {
    if (isAnswering() || !(asked.query || pictured)) return;
    asked.where = where(); // The document that it was narrowed to may be the one that went.
    clearHits();
    await search();
  }),
);
