// The choices that narrow a search: one document, and one value of the documents' metadata.

import { $, choose, element } from "./dom.js";
import { nameOf } from "./names.js";

const MOST_DOCUMENTS = 200;
const MOST_VALUES = 50;
const MOST_FIELDS = 20;

export function offerDocuments(documents) {
  const chosen = $("filter").value;
  const options = documents.slice(0, MOST_DOCUMENTS).map(({ source }) => new Option(nameOf(source), source));
  if (documents.length > MOST_DOCUMENTS) {
    options.push(element("option", { disabled: true }, "For others, search the list of documents"));
  }
  $("filter").replaceChildren(new Option("all documents", ""), ...options);
  choose($("filter"), chosen, nameOf(chosen));
}

export function offerMetadata(documents) {
  const fields = new Map();
  for (const { metadata } of documents) {
    for (const [field, values] of Object.entries(metadata)) {
      for (const value of [values].flat().filter((each) => typeof each !== "object")) {
        fields.set(field, (fields.get(field) ?? new Set()).add(value));
      }
    }
  }
  // A field with very many values is an identifier, which nobody picks from a list.
  const useful = [...fields].filter(([, values]) => values.size <= MOST_VALUES).slice(0, MOST_FIELDS);
  const options = useful.flatMap(([field, values]) =>
    [...values].sort().map((value) => new Option(`${field}: ${value}`, JSON.stringify({ [field]: value }))),
  );
  const chosen = $("metadata").value;
  $("metadata").replaceChildren(new Option("any metadata", ""), ...options);
  choose($("metadata"), chosen);
  $("metadata-label").hidden = $("metadata").length === 1;
}

export function where() {
  const filter = JSON.parse($("metadata").value || "{}");
  return $("filter").value ? { ...filter, source: $("filter").value } : filter;
}
