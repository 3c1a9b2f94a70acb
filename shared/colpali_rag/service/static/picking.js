// Files that are chosen or dropped, each with its relative path.

import { $, reporting } from "./dom.js";

const chosen = (files) => [...files].map((file) => [file.webkitRelativePath || file.name, file]);

async function filesIn(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]];
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    const batch = await new Promise((...ends) => reader.readEntries(...ends));
    if (!batch.length) return found;
    for (const child of batch) if (!child.name.startsWith(".")) found.push(...(await filesIn(child)));
  }
}

async function dropped({ items, files }) {
  const entries = [...items].map((item) => item.webkitGetAsEntry?.()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(filesIn))).flat() : chosen(files);
}

export function onFiles(take) {
  $("files").onchange = ({ target }) => {
    take(chosen(target.files));
    target.value = "";
  };
  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", name === "dragover");
      if (name === "drop") reporting(async () => take(await dropped(event.dataTransfer)))();
    });
  }
}
