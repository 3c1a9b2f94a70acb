// The list of documents, and how far their embedding has come.

import { call, get } from "./api.js";
import { $, button, count, element, keepFocus, reporting, sleep } from "./dom.js";
import { offerDocuments, offerMetadata } from "./filters.js";
import { learnNames, nameOf } from "./names.js";
import { openDocument } from "./viewer.js";

const ROWS = 50;
const MOST_FAILURES = 10;
export let info = {};
let documents = [];
let first = 0;
let mostPending = 0;
let refreshes = 0;

export async function refresh() {
  const mine = ++refreshes;
  const [facts, listed] = await Promise.all([get("info"), get("documents")]);
  if (mine !== refreshes) return;
  const versions = new Map(listed.map(({ source, version }) => [source, version]));
  const isStale = documents.some(({ source, version }) => versions.get(source) !== version);
  if (!versions.has($("filter").value) && documents.length) $("filter").value = "";
  documents = listed;
  learnNames(documents.map(({ source }) => source));
  offerMetadata(documents);
  summarise(facts);
  showRows();
  if (isStale) document.dispatchEvent(new Event("documents-changed"));
  if (!$("results").children.length && !$("query").value && $("conversation").hidden) invite();
}

export function invite() {
  $("status").textContent = documents.length ? "Ask a question to see the pages that answer it." : "Add a PDF to begin.";
}

// Pages are embedded behind, and a watched folder or another program may add more.
export async function followIndex() {
  for (let second = 1; ; second++) {
    await sleep(1000);
    const pause = info.watch_syncs === null ? 10 : 2;
    if (document.hidden || (!info.pending && second % pause)) continue;
    try {
      const facts = await get("info");
      if (["documents", "pages", "watch_syncs"].every((name) => facts[name] === info[name])) summarise(facts);
      else await refresh();
    } catch (error) {
      $("summary").textContent = error.message;
    }
  }
}

function summarise(facts) {
  info = facts;
  $("summary").textContent = `${count(info.pages, "page")} in ${count(info.documents, "document")}`;
  $("ask").hidden = !info.can_answer;
  $("table").hidden = !info.can_answer || !info.documents;
  mostPending = info.pending && Math.max(mostPending, info.pending);
  $("embedding").hidden = !info.pending;
  $("embedding-note").textContent = `${count(info.pending, "page")} still to embed, and found by text for now.`;
  $("embedding-bar").value = mostPending && 1 - info.pending / mostPending;
  const stopped = info.embedding_error && `Embedding has stopped, and will be tried again. ${info.embedding_error}`;
  const failed = info.watch_failed.slice(0, MOST_FAILURES).map(({ source, reason }) => `${source}: ${reason}`);
  const unlisted = info.watch_failed.length - failed.length;
  if (unlisted) failed.push(`${count(unlisted, "more watched file")} failed. The service's log names them.`);
  const trouble = [stopped, info.watch_error, ...failed].filter(Boolean).join("\n");
  if ($("trouble").textContent !== trouble) $("trouble").textContent = trouble;
}

function showRows() {
  const wanted = $("document-search").value.trim().toLowerCase();
  const matching = documents.filter(({ source }) => source.toLowerCase().includes(wanted));
  if (first >= matching.length) first = 0;
  const rows = matching.slice(first, first + ROWS).map(row);
  const focused = [...$("documents").querySelectorAll("button")].indexOf(document.activeElement);
  $("documents").replaceChildren(...rows);
  const buttons = [...$("documents").querySelectorAll("button")];
  if (focused >= 0) keepFocus(buttons[focused] ?? buttons.at(-1) ?? $("files"));
  if (!rows.length) $("documents").append(element("li", {}, documents.length ? "No name has that." : "None yet."));
  $("document-search").hidden = documents.length < 2 && !wanted;
  $("document-pager").hidden = matching.length <= ROWS;
  const range = [first + 1, first + rows.length, matching.length].map((n) => n.toLocaleString());
  $("document-range").textContent = `${range[0]}–${range[1]} of ${range[2]}`;
  $("documents-previous").disabled = first === 0;
  $("documents-next").disabled = first + ROWS >= matching.length;
  offerDocuments(matching);
}

function row({ source, pages }) {
  const name = nameOf(source);
  const remove = reporting(async () => {
    if (!confirm(`Remove ${name} from the index?`)) return;
    await call("documents", { method: "DELETE", parameters: { source, exact: true, unless_watched: true } });
    await refresh();
  });
  const open = button(name, reporting(() => openDocument(source)), { className: "link", title: source });
  const label = element("span", {}, open, element("small", {}, count(pages, "page")));
  return element("li", {}, label, button("Remove", remove, { ariaLabel: `Remove ${name}` }));
}

function showFrom(at) {
  first = at;
  showRows();
  $("documents").scrollTop = 0;
}

$("document-search").oninput = () => showFrom(0);
$("documents-previous").onclick = () => showFrom(first - ROWS);
$("documents-next").onclick = () => showFrom(first + ROWS);
