// A table from many documents: the fields that the user types, the rows as they arrive, and the download.

import { download, get } from "./api.js";
import { LABELS } from "./citations.js";
import { $, button, count, element, keepFocus, sleep } from "./dom.js";
import { where } from "./filters.js";
import { nameOf } from "./names.js";
import { openPage } from "./viewer.js";

const VERDICTS = {
  found: "It is printed on this page.",
  missing: "It is not printed on the page that the model named. It may be worked out, or wrong.",
  unchecked: "It could not be looked up, since the page has no text or the value is a yes or no.",
};
const MARKS = { found: "✓", missing: "not printed there", unchecked: "not checked", invalid: "no such page" };
// The job and its request are kept for this tab, so that a reload follows on.
let job = JSON.parse(sessionStorage.getItem("table"));

function readFields() {
  const lines = $("fields").value.split("\n").filter((line) => line.trim());
  const fields = lines.map((line) => line.match(/^([^:]*):?(.*)$/).slice(1).map((part) => part.trim()));
  if (new Set(fields.map(([name]) => name)).size < fields.length) throw new Error("Two fields have the same name.");
  return Object.fromEntries(fields);
}

async function start(request) {
  const { id } = await get("extract", { json: request });
  job = { id, request };
  sessionStorage.setItem("table", JSON.stringify(job));
  await follow(job);
}

async function follow(mine) {
  $("table-rows").replaceChildren();
  showButtons("table-stop");
  try {
    for (;;) {
      const now = await get(`jobs/${mine.id}`, { parameters: { after: $("table-rows").children.length } });
      if (job !== mine) return;
      show(now);
      if (now.state === "failed") throw new Error(now.error);
      if (now.state === "done") return showButtons("table-download", now.failed.length && "table-retry");
      await sleep(400);
    }
  } catch (error) {
    if (error.status === 404) job = { request: mine.request }; // The service has restarted.
    showButtons("table-retry");
    throw error;
  }
}

function showButtons(...ids) {
  for (const id of ["table-stop", "table-download", "table-retry"]) $(id).hidden = !ids.includes(id);
  $("table-start").hidden = ids.includes("table-stop");
  keepFocus($(ids[0]));
}

function show({ fields, rows, failed, documents, state, fraction }) {
  $("table-head").replaceChildren(...["Document", ...fields].map((name) => element("th", { scope: "col" }, name)));
  for (const { source, cells } of rows) {
    const name = element("th", { scope: "row", title: source }, nameOf(source));
    $("table-rows").append(element("tr", {}, name, ...fields.map((field) => cell(field, cells[field]))));
  }
  $("table-failed").replaceChildren(
    ...failed.map(({ source, reason }) => element("li", { className: "failed" }, `${nameOf(source)}: ${reason}`)),
  );
  const read = `${$("table-rows").children.length.toLocaleString()} of ${count(documents, "document")} read`;
  const waiting = state === "queued" ? "Waiting for an earlier table. " : "";
  $("table-status").textContent = waiting + read + (failed.length ? `, and ${failed.length} failed` : "");
  $("table-bar").hidden = state === "done";
  $("table-bar").value = fraction;
  $("table-view").hidden = false;
}

function cell(field, { value, status, page_id, boxes }) {
  if (status === "empty") return element("td", {}, element("small", {}, "not found"));
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const evidence = { status, label: LABELS[status], claim: `${field}: ${text}`, verdict: VERDICTS[status], boxes };
  const open = showingErrors(async () => openPage(await get("pages", { parameters: { page_id } }), {}, evidence));
  const badge = element("span", { className: `badge ${status}`, title: LABELS[status] }, MARKS[status]);
  return element("td", {}, page_id ? button(text, open, { className: "link" }) : text, " ", badge);
}

function showingErrors(action) {
  return async (event) => {
    event?.preventDefault();
    $("table-error").textContent = "";
    try {
      await action();
    } catch (error) {
      $("table-error").textContent = error.message;
    }
  };
}

export function resumeTable() {
  if (!job?.id) return;
  $("table").open = true;
  $("fields").value = Object.entries(job.request.fields).map((field) => field.filter(Boolean).join(": ")).join("\n");
  showingErrors(() => follow(job))();
}

$("table-form").onsubmit = showingErrors(() => start({ fields: readFields(), where: where(), mode: $("mode").value }));
$("table-stop").onclick = showingErrors(() => get(`jobs/${job.id}/cancel`, { method: "POST" }));
$("table-download").onclick = showingErrors(() => download(`jobs/${job.id}/csv`));
$("table-retry").onclick = showingErrors(() =>
  start({ ...job.request, resume: job.id }).catch((error) => {
    if (error.status !== 404 || !job.id) throw error;
    return start({ ...job.request, resume: undefined }); // The service has restarted, and lost the replies.
  }),
);
