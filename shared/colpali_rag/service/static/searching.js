// The search form. Each search or answer is an entry in the browser's history, so Back and reload return to it.

import { get } from "./api.js";
import { answer, showTurns } from "./conversation.js";
import { $, choose, count, explainingDelay, keepFocus, reporting } from "./dom.js";
import { where } from "./filters.js";
import { invite } from "./library.js";
import { nameOf } from "./names.js";
import { onNavigate, push, save, saved } from "./navigation.js";
import { clearHits, showHits } from "./results.js";

const STEP = 6;
const MOST_HITS = 100;
let turns = [];
let k = STEP;
let asked = {}; // What the results on the page answer, whatever has been typed since.
let running = new AbortController();

function begin() {
  running.abort();
  running = new AbortController();
  $("stop").hidden = true;
  return running.signal;
}

function readForm() {
  asked = { query: $("query").value, mode: $("mode").value, where: where() };
  const fields = ["query", "mode", "filter", "metadata"].map((id) => [id, $(id).value]);
  return `#${new URLSearchParams(fields.filter(([, value]) => value))}`;
}

// An answer is kept whole, since asking again would cost money and give another.
const state = () => ({ turns: turns.slice(-50), k, answering: isAnswering() });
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
  if (address === location.hash && !isAnswering() && !saved().answering) save(state());
  else push(state(), address);
}

async function search() {
  const signal = begin();
  $("status").textContent = "Searching…";
  const { hits, pending } = await explainingDelay(explainSearch, get("search", { json: { ...asked, k }, signal }));
  showHits(hits, asked);
  const found = hits.length ? `${count(hits.length, "page")}, best first` : "No pages found.";
  const caveat = pending ? ` (${count(pending, "page")} could be matched only by text so far)` : "";
  $("status").textContent = found + caveat;
  $("more").hidden = hits.length < k || k >= MOST_HITS;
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
  } else if (asked.query) await search();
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
  $(id).onchange = () => !isAnswering() && $("query").value && $("search").requestSubmit();
}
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
    if (isAnswering() || !asked.query) return;
    asked.where = where(); // The document that it was narrowed to may be the one that went.
    clearHits();
    await search();
  }),
);
