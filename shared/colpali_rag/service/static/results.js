// The pages that a search found, or that an answer was made from.

import { showImage } from "./api.js";
import { $, element } from "./dom.js";
import { nameOf } from "./names.js";
import { openPage } from "./viewer.js";

let loading = new AbortController();

export function clearHits() {
  loading.abort();
  loading = new AbortController();
  $("results").replaceChildren();
  $("more").hidden = true;
}

// Cards that stay in their place are kept, so that asking for more does not load them again.
export function showHits(hits, search) {
  const old = [...$("results").children];
  const cards = hits.map((hit, at) => (old[at]?.dataset.page === hit.page_id ? old[at] : card(hit, at, search)));
  $("results").replaceChildren(...cards);
}

function card(hit, at, search) {
  const preview = hit.has_image ? thumbnail(hit) : element("span", { className: "excerpt" }, hit.text.slice(0, 400));
  const title = element("strong", { title: hit.source }, `[${at + 1}] ${nameOf(hit.source)}`);
  const details = element("small", {}, `Page ${hit.page_number} · score ${hit.score.toFixed(2)}`);
  const item = element("li", {}, element("button", { onclick: () => openPage(hit, search) }, preview, title, details));
  if (hit.has_image) item.append(moreLikeThis(hit));
  item.dataset.page = hit.page_id;
  return item;
}

function moreLikeThis(hit) {
  const name = `${nameOf(hit.source)}, page ${hit.page_number}`;
  const onclick = () => document.dispatchEvent(new CustomEvent("more-like", { detail: { like: hit.page_id, name } }));
  return element("button", { className: "like", title: `Find pages like ${name}`, onclick }, "More like this");
}

function thumbnail(hit) {
  const image = element("img", { alt: "" });
  showImage(image, "pages/image", { page_id: hit.page_id, size: 560 }, loading.signal).catch(() => {
    image.alt = "The image could not be loaded.";
  });
  return image;
}
