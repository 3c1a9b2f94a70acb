// The search form. Each search or answer is an entry in the browser's history, so Back and reload return to it.

import { get } from "./api.js";
import { answer, showTurns } from "./conversation.js";
import { $, choose, count, reporting } from "./dom.js";
import { where } from "./filters.js";
import { invite } from "./library.js";
import { nameOf } from "./names.js";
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
const state = () => ({ turns: turns.slice(-50), k, answering: !$("conversation").hidden });

function record() {
  const address = readForm();
  const isRepeat = address === location.hash && $("conversation").hidden && !history.state?.answering;
  history[isRepeat ? "replaceState" : "pushState"](state(), "", address);
}

async function search() {
  const signal = begin();
  $("status").textContent = "Searching…";
  const { hits, pending } = await get("search", { json: { ...asked, k }, signal });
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
  const turn = { query: $("query").value, mode: $("mode").value, text: "", hits: [] };
  turns = [...earlier, turn];
  $("conversation").hidden = false;
  $("stop").hidden = false;
  $("status").textContent = "Searching…";
  $("query").select();
  record();
  try {
    await answer(turn, earlier, asked.where, signal, () => showSources(turn));
  } finally {
    if (running === mine) {
      $("stop").hidden = true;
      showSources(turn);
      history.replaceState(state(), "");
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
  turns = history.state?.turns ?? [];
  k = history.state?.k ?? STEP;
  clearHits();
  showTurns(turns);
  $("conversation").hidden = !history.state?.answering;
  if (history.state?.answering) showSources(turns.at(-1));
  else if (asked.query) await search();
  else invite();
}

$("search").onsubmit = reporting(async (event) => {
  event.preventDefault();
  if (!$("stop").hidden) history.replaceState(state(), "");
  clearHits();
  if (event.submitter === $("ask")) return ask();
  k = STEP;
  $("conversation").hidden = true; // The next answer takes it up again.
  record();
  await search();
});
$("query").onkeydown = (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || $("ask").hidden) return;
  event.preventDefault();
  $("search").requestSubmit($("ask"));
};
for (const id of ["filter", "metadata", "mode"]) {
  $(id).onchange = () => $("query").value && $("search").requestSubmit();
}
$("more").onclick = reporting(async () => {
  const before = $("results").children.length;
  k = Math.min(k + 2 * STEP, MOST_HITS);
  history.replaceState(state(), "");
  await search();
  $("results").children[before]?.firstChild.focus();
});
$("stop").onclick = () => {
  running.abort();
  $("query").focus();
};
$("new-conversation").onclick = reporting(() => {
  history.pushState(null, "", location.pathname);
  $("query").focus();
  return restore();
});
addEventListener("popstate", reporting(restore));
addEventListener("beforeunload", () => history.replaceState(state(), "")); // Keeps what has streamed so far.
document.addEventListener("removed", () => {
  if (!$("conversation").hidden) return;
  clearHits();
  if ($("query").value) $("search").requestSubmit();
});
