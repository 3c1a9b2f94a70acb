const $ = (id) => document.getElementById(id);
const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
let searching, viewing; // An AbortController each, so that a slow reply never overwrites a newer one.

// Strings become text nodes. Nothing on this page is ever parsed as HTML.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(path, { json, ...options } = {}) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (json) {
    headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body: JSON.stringify(json) });
  }
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The service does not answer. Is it still running?");
  });
  if (response.ok) return response;
  if (response.status === 401 && !$("login").open) $("login").showModal();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The service answered ${response.status}.`);
}

const get = async (path, options) => (await call(path, options)).json();

// Fetched and not linked, since an <img> cannot send the API key.
async function showImage(image, path, parameters, signal) {
  const blob = await (await call(`${path}?${new URLSearchParams(parameters)}`, { signal })).blob();
  image.onload = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
}

function reporting(action) {
  return async (...args) => {
    $("error").hidden = true;
    try {
      await action(...args);
    } catch (error) {
      if (error.name === "AbortError") return;
      Object.assign($("error"), { textContent: error.message, hidden: false });
      $("status").textContent = "";
    }
  };
}

let summarising;

function summarise(info) {
  const state = info.embedding_error ? `embedding has stopped: ${info.embedding_error}` : "found by text for now";
  const pending = info.pending ? `, ${info.pending.toLocaleString()} pending (${state})` : "";
  $("summary").textContent = `${count(info.pages, "page")} in ${count(info.documents, "document")}${pending}`;
  clearTimeout(summarising);
  if (info.pending) summarising = setTimeout(() => get("info").then(summarise, () => {}), 5000);
}

async function refresh() {
  const [info, documents] = await Promise.all([get("info"), get("documents")]);
  // A relative path is shown whole, since it may be all that tells two documents apart.
  const name = (source) => (/^(\/|\\\\|\w+:[/\\])/.test(source) ? source.split(/[/\\]/).pop() : source);
  summarise(info);
  $("ask").hidden = !info.can_answer;
  const selected = $("filter").value;
  $("filter").replaceChildren(
    new Option("all documents", ""),
    ...documents.map(({ source }) => new Option(name(source), source, false, source === selected)),
  );
  const rows = documents.map(({ source, pages }) => {
    const onclick = reporting(async () => {
      if (!confirm(`Remove ${name(source)} from the index?`)) return;
      await call(`documents?${new URLSearchParams({ source })}`, { method: "DELETE" });
      $("results").replaceChildren();
      $("answer").hidden = true;
      await refresh();
    });
    const label = element("span", { title: source }, name(source), element("small", {}, count(pages, "page")));
    return element("li", {}, label, element("button", { onclick, ariaLabel: `Remove ${name(source)}` }, "Remove"));
  });
  $("documents").replaceChildren(...(rows.length ? rows : [element("li", {}, "None yet.")]));
  if (!$("results").children.length) {
    $("status").textContent = rows.length ? "Ask a question to see the pages that answer it." : "Add a PDF to begin.";
  }
}

const chosen = (files) => [...files].map((file) => [file.webkitRelativePath || file.name, file]);

// Each file in a dropped file or folder, with its path.
async function filesIn(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]];
  const reader = entry.createReader();
  const found = [];
  for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    for (const child of batch) if (!child.name.startsWith(".")) found.push(...(await filesIn(child)));
  }
  return found;
}

async function dropped({ items, files }) {
  const entries = [...items].map((item) => item.webkitGetAsEntry?.()).filter(Boolean);
  await upload(entries.length ? (await Promise.all(entries.map(filesIn))).flat() : chosen(files));
}

async function upload(files) {
  for (const [path, file] of files) {
    const label = element("span", {}, `${path}: uploading`);
    const bar = element("progress", { ariaLabel: path });
    const row = element("li", {}, label, bar);
    $("jobs").append(row);
    try {
      const body = new FormData();
      body.append("files", file, path);
      let job = await get("documents", { method: "POST", body });
      while (job.state === "queued" || job.state === "running") {
        label.textContent = `${path}: ${count(job.pages_done, "page")} read`;
        bar.value = job.fraction;
        await new Promise((resolve) => setTimeout(resolve, 400));
        job = await get(`jobs/${job.id}`);
      }
      if (job.state === "failed") throw new Error(job.error ?? job.report.failed[0].reason);
      await refresh();
      const notes = [...job.report.added, ...job.report.warnings].map(({ reason }) => reason).filter(Boolean);
      if (notes.length) row.replaceChildren(`${path}: ${notes.join("\n")}`);
      else row.remove();
    } catch (error) {
      row.className = "failed";
      row.replaceChildren(`${path}: ${error.message}`);
    }
  }
}

function showHits(hits, query, signal) {
  $("status").textContent = hits.length ? `${count(hits.length, "page")}, best first` : "No pages found.";
  const cards = hits.map((hit, at) => {
    let preview = element("span", { className: "excerpt" }, hit.text.slice(0, 400));
    if (hit.has_image) {
      const image = (preview = element("img", { alt: "" }));
      showImage(image, "pages/image", { page_id: hit.page_id, size: 560 }, signal).catch(() => {
        image.alt = "The image could not be loaded.";
      });
    }
    const title = element("strong", {}, `[${at + 1}] ${hit.file_name}`);
    const details = element("small", {}, `Page ${hit.page_number} · score ${hit.score.toFixed(2)}`);
    return element("li", {}, element("button", { onclick: () => openPage(hit, query) }, preview, title, details));
  });
  $("results").replaceChildren(...cards);
}

async function openPage(hit, query) {
  const image = $("viewer-image");
  $("viewer-title").textContent = image.alt = `${hit.file_name}, page ${hit.page_number}`;
  $("viewer-note").textContent = hit.has_image ? "" : hit.text;
  $("words").replaceChildren();
  image.hidden = true;
  $("viewer").showModal();
  if (!hit.has_image) return;

  const view = (label, path, parameters) => {
    const onclick = async () => {
      viewing?.abort();
      viewing = new AbortController();
      for (const other of $("words").children) other.ariaPressed = other === button;
      $("viewer-note").textContent = "Loading…";
      try {
        await showImage(image, path, { page_id: hit.page_id, ...parameters }, viewing.signal);
        image.hidden = false;
        $("viewer-note").textContent = parameters ? "Orange marks where the model found its match." : "";
      } catch (error) {
        if (error.name !== "AbortError") $("viewer-note").textContent = error.message;
      }
    };
    const button = element("button", { onclick }, label);
    $("words").append(button);
    return onclick;
  };
  await view("Page only", "pages/image")();
  const words = await get("model/words", { json: { query }, signal: viewing.signal }).catch(() => []);
  if (!words.length || $("words").children.length > 1) return;
  const whole = view("Whole query", "pages/heatmap", { query });
  for (const word of new Set(words.map(([text]) => text))) view(word, "pages/heatmap", { query, word });
  await whole();
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/);
      yield [name, JSON.parse(data)];
    }
  }
}

async function answer(question, options, signal) {
  let text = "";
  let hits = [];
  for await (const [name, data] of events(await call("ask", { json: { question, ...options }, signal }))) {
    if (name === "done") return;
    if (name === "error") {
      $("answer").hidden = !text;
      throw new Error(data);
    }
    if (name === "pages") showHits((hits = data), question, signal);
    else text += data;
    const parts = text.split(/(\[\d+(?:, ?\d+)*\])/).flatMap((part, at) => {
      if (at % 2 === 0) return [part];
      return part.match(/\d+/g).map((number) => {
        const hit = hits[number - 1];
        if (!hit) return `[${number}]`;
        const title = `${hit.file_name}, page ${hit.page_number}`;
        return element("button", { title, onclick: () => openPage(hit, question) }, `[${number}]`);
      });
    });
    $("answer").replaceChildren(...(text ? parts : ["Reading the pages…"]));
    $("answer").hidden = false;
  }
  throw new Error("The answer broke off before its end. Ask again.");
}

$("search").onsubmit = reporting(async (event) => {
  event.preventDefault();
  searching?.abort();
  const { signal } = (searching = new AbortController());
  const query = $("query").value;
  const options = { mode: $("mode").value, where: $("filter").value ? { source: $("filter").value } : null };
  $("answer").hidden = true;
  $("results").replaceChildren();
  $("status").textContent = "Searching…";
  if (event.submitter === $("ask")) await answer(query, options, signal);
  else showHits((await get("search", { json: { query, k: 6, ...options }, signal })).hits, query, signal);
});
$("filter").onchange = $("mode").onchange = () => $("query").value && $("search").requestSubmit();
$("viewer").onclose = () => viewing?.abort();
$("files").onchange = ({ target }) => {
  upload(chosen(target.files));
  target.value = "";
};
$("login").onclose = reporting(() => {
  sessionStorage.setItem("key", $("key").value.trim());
  return refresh();
});
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") reporting(dropped)(event.dataTransfer);
  });
}
reporting(refresh)();
