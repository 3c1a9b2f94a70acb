// Send files, and follow their jobs. Each file has one row, which says how it stands.

import { get } from "./api.js";
import { $, button, count, element, keepFocus, sleep } from "./dom.js";
import { info, refresh } from "./library.js";
import { isIndexed } from "./names.js";

const LOCKED = /^The (PDF needs a password|password is wrong)/;
const RAISE_A_LIMIT = /raise (?:it with )?Limits\(.*?\) or (--[\w-]+)/gi;
const accepted = new Map(JSON.parse(sessionStorage.getItem("jobs"))); // Each job's path, so that a reload follows on.
const rows = new Set();
let sending = Promise.resolve();
let following = Promise.resolve();

// `state` is "asking" or "sending" while only this tab has the file, then "accepted", then "noted" or "failed".
function show(row, state, text, ...controls) {
  row.state = state;
  row.node.className = state;
  passingFocusOn(row, () => row.node.replaceChildren(element("span", {}, `${row.path}: ${text}`), ...controls));
}

function passingFocusOn(row, change) {
  const hadFocus = row.node.contains(document.activeElement);
  change();
  if (hadFocus) keepFocus($("jobs").querySelector("input, button") ?? $("files"));
}

function newRow(path, file) {
  for (const old of rows) if (old.path === path && !isBusy(old)) drop(old);
  const row = { path, file, node: element("li") };
  rows.add(row);
  $("jobs").append(row.node);
  return row;
}

const isBusy = (row) => row.state === "sending" || row.state === "accepted";
const isTaken = (path) => isIndexed(path) || [...rows].some((row) => row.path === path && isBusy(row));
const bar = (row, properties) => element("progress", { ariaLabel: row.path, ...properties });
const dismiss = (row, label = "Dismiss") => button(label, () => drop(row));
const remember = () => sessionStorage.setItem("jobs", JSON.stringify([...accepted]));

function drop(row) {
  rows.delete(row);
  passingFocusOn(row, () => row.node.remove());
}

async function isOnItsWay(path, file) {
  for (const row of rows) {
    if (row.path !== path || !isBusy(row) || row.file?.size !== file.size) continue;
    // This compares two buffers, which no other built-in does.
    if (indexedDB.cmp(await row.file.arrayBuffer(), await file.arrayBuffer()) === 0) return true;
  }
  return false;
}

export async function upload(files) {
  for (const [path, file] of files) {
    if (await isOnItsWay(path, file)) continue;
    const row = newRow(path, file);
    if (file.size > info.max_upload_mb * 2 ** 20) fail(row, tooLarge());
    else if (isTaken(path)) askToReplace(row);
    else send(row);
  }
}

export function resumeUploads() {
  for (const [id, path] of accepted) follow(newRow(path), id);
}

function tooLarge() {
  const advice = "Split the file, or restart the service with a higher --max-upload-mb.";
  return `It is over the limit of ${info.max_upload_mb} MB. ${advice}`;
}

function askToReplace(row) {
  const keepBoth = () => {
    const original = row.path;
    for (let n = 2; isTaken(row.path); n++) row.path = original.replace(/(\.[^./]*)?$/, ` (${n})$1`);
    send(row);
  };
  const choices = [button("Replace", () => send(row)), button("Keep both", keepBoth), dismiss(row, "Cancel")];
  show(row, "asking", "A document of this name exists. Should it be replaced?", ...choices);
  row.node.scrollIntoView({ block: "nearest" });
}

function askForPassword(row, problem) {
  const input = element("input", { type: "password", required: true, autocomplete: "off", placeholder: "Password" });
  input.ariaLabel = `Password for ${row.path}`;
  const form = element("form", {}, input, element("button", {}, "Unlock"), dismiss(row, "Cancel"));
  form.onsubmit = (event) => {
    event.preventDefault();
    send(row, input.value);
  };
  show(row, "asking", `${problem}.`, form);
  if (document.activeElement === document.body) input.focus();
}

// It does not wait for earlier jobs, since a file is safe from a reload only once the service has it.
function send(row, password = "") {
  show(row, "sending", "uploading", bar(row));
  sending = sending.then(async () => {
    const body = new FormData();
    body.append("files", row.file, row.path);
    body.append("wait", "false");
    body.append("password", password);
    try {
      const job = await patiently([429], () => get("documents", { method: "POST", body }));
      accepted.set(job.id, row.path);
      remember();
      follow(row, job.id);
    } catch (error) {
      const text = error.status === 413 ? tooLarge() : error.message;
      show(row, "failed", text, button("Try again", () => send(row, password)), dismiss(row));
    }
  });
}

async function patiently(statuses, request) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (!statuses.includes(error.status)) throw error;
      await sleep(1000);
    }
  }
}

// Jobs run in order, so one is watched at a time. Only a job itself can say that it failed.
function follow(row, id) {
  show(row, "accepted", "waiting", bar(row));
  following = following.then(async () => {
    try {
      for (;;) {
        const job = await patiently([0, 429, 502, 503, 504], () => get(`jobs/${id}`));
        if (job.state === "done" || job.state === "failed") return await finish(row, job);
        row.node.firstChild.textContent = `${row.path}: ${count(job.pages_done, "page")} read`;
        row.node.lastChild.value = job.fraction;
        await sleep(300);
      }
    } catch (error) {
      show(row, "noted", `Look under Documents to see whether it was added. ${error.message}`, dismiss(row));
    } finally {
      accepted.delete(id);
      remember();
    }
  });
}

async function finish(row, { state, error, report }) {
  if (state === "failed") return fail(row, error ?? report.failed[0].reason);
  // In a run of uploads only the last fetches the list, which may be long. `followIndex` makes up for the others.
  if (accepted.size === 1) await refresh().catch(() => {});
  const notes = [...report.added, ...report.skipped, ...report.warnings].map(({ reason }) => reason).filter(Boolean);
  if (report.unchanged.length) notes.unshift("It was already indexed, and has not changed.");
  if (notes.length) show(row, "noted", notes.join("\n"), dismiss(row));
  else drop(row);
}

// The library's advice names Python's arguments, which are of no use here.
function fail(row, reason) {
  const [problem] = reason.match(LOCKED) ?? [];
  if (problem && row.file) return askForPassword(row, problem);
  const advice = reason.replace(RAISE_A_LIMIT, (said, flag) => `${said[0]}estart the service with a higher ${flag}`);
  show(row, "failed", problem ? `${problem}. Add it again, and you will be asked.` : advice, dismiss(row));
}

addEventListener("beforeunload", (event) => {
  if ([...rows].some(({ state }) => state === "sending" || state === "asking")) event.preventDefault();
});
