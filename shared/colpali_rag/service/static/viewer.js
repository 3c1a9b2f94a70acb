// One page, large: with a citation's evidence or a heat map on it, and its document to page through.

import { download, get, showImage } from "./api.js";
import { $, button, count, element, keepFocus } from "./dom.js";
import { titleOf } from "./names.js";
import { cover } from "./navigation.js";

const ZOOMS = [0.5, 0.75, 1, 1.5, 2, 3, 4]; // 1 fits the width.
const image = $("viewer-image");
let opened; // The page that it was opened at, with the search and the citation that led there.
let page;
let wanted; // The number of the page that is shown or on its way.
let numbers = [];
let zoom = 1;
let heat = null; // The heat map's parameters, if one is shown.
let arrived = false; // Whether the wanted page's picture has been shown.
let loading = new AbortController();
let running = Promise.resolve(); // Settles when the picture has stopped changing.

// Each action cancels the one before, so that a slow reply never overwrites a newer one.
function act(action) {
  loading.abort();
  loading = new AbortController();
  running = action(loading.signal).catch(note);
  return running;
}

export async function openDocument(source) {
  const [first] = await get("documents/pages", { parameters: { source } });
  openPage(await get("pages", { parameters: { page_id: `${source}#page=${first}` } }));
}

export async function openPage(hit, search = {}, citation = null) {
  const mine = { hit, search, citation };
  opened = mine;
  numbers = [];
  arrived = false;
  heat = null;
  setZoom(1);
  image.hidden = true;
  $("words").replaceChildren();
  $("viewer-find").value = "";
  cover();
  $("viewer").showModal();
  const shown = act((signal) => show(hit, signal));
  const listed = await get("documents/pages", { parameters: { source: hit.source } }).catch(() => []);
  if (opened !== mine) return;
  numbers = listed;
  showPaging();
  await shown;
  if (hit.has_image && search.query && search.mode !== "text") await offerHeatMaps(mine);
}

// `revise` gives the checked form of the open citation, if that belongs to this answer.
export function reviseCitation(turn, revise) {
  const citation = opened?.search === turn && opened.citation && revise(opened.citation);
  if (!citation) return;
  opened.citation = citation;
  showCitation();
}

function showCitation() {
  const citation = page.page_id === opened.hit.page_id ? opened.citation : null;
  describe(citation);
  if (citation) mark(citation.boxes, page.text.trim() ? "" : "region");
}

async function show(next, signal) {
  page = next;
  wanted = page.page_number;
  image.alt = titleOf(page);
  $("viewer-title").textContent = image.alt;
  $("viewer-text").textContent = page.has_image ? "" : page.text;
  $("sheet").hidden = !page.has_image;
  showPaging();
  mark([]);
  $("download").hidden = !page.has_original;
  describe(page.page_id === opened.hit.page_id ? opened.citation : null);
  await draw(signal);
  arrived = true;
  $("stage").scrollTo(0, 0);
  showCitation();
  await sharpen(signal);
}

async function showWanted(signal) {
  const parameters = { page_id: `${page.source}#page=${wanted}` };
  await show(await get("pages", { parameters, signal }), signal);
}

async function redraw(signal) {
  await draw(signal);
  await sharpen(signal);
}

const fetchImage = (signal, size = {}) =>
  showImage(image, heat ? "pages/heatmap" : "pages/image", { page_id: page.page_id, ...heat, ...size }, signal);

async function draw(signal) {
  $("viewer-note").textContent = page.has_image ? "Loading…" : "";
  if (!page.has_image) return;
  await fetchImage(signal);
  image.hidden = false;
  $("viewer-note").textContent = heat ? "Orange marks where the model found its match." : "";
}

// The service draws a larger picture from the original, if it has that.
async function sharpen(signal) {
  const scale = (image.clientWidth * devicePixelRatio) / image.naturalWidth;
  if (!page.has_original || !(scale > 1.05)) return;
  const size = Math.ceil(scale * Math.max(image.naturalWidth, image.naturalHeight));
  await fetchImage(signal, { size });
}

function describe(citation) {
  $("evidence").hidden = !citation;
  if (!citation) return;
  let verdict = citation.verdict;
  if (citation.boxes.length && !page.text.trim()) verdict += " The marks show what matched the question best.";
  $("evidence").replaceChildren(
    element("span", { className: `badge ${citation.status}` }, citation.label),
    element("q", { hidden: !citation.claim }, citation.claim),
    element("small", {}, verdict),
  );
}

function mark(boxes, className = "") {
  const marks = [...new Map(boxes.map((box) => [String(box), box])).values()].map(([left, top, right, bottom]) => {
    const node = element("mark", { className });
    node.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    return node;
  });
  $("marks").replaceChildren(...marks);
  marks[0]?.scrollIntoView({ block: "center", inline: "center" });
}

async function offerHeatMaps(mine) {
  const { query } = mine.search;
  const words = await get("model/words", { json: { query } }).catch(() => []); // Some models have no heat maps.
  if (!words.length || opened !== mine) return;
  const choice = (label, parameters) => {
    const node = button(label, () => {
      heat = parameters;
      for (const other of $("words").children) other.ariaPressed = other === node;
      act(arrived ? redraw : showWanted);
    });
    node.ariaPressed = !parameters;
    $("words").append(node);
    return node;
  };
  choice("Page only", null);
  const whole = choice("Whole query", { query });
  for (const word of new Set(words.map(([text]) => text))) choice(word, { query, word });
  if (!mine.citation && wanted === mine.hit.page_number && zoom === 1) whole.click();
}

function showPaging() {
  const at = numbers.indexOf(wanted);
  $("page-number").value = wanted;
  $("page-count").textContent = numbers.length ? `of ${numbers.at(-1).toLocaleString()}` : "";
  // Not `disabled`, which would throw the keyboard's focus out of the dialog.
  $("page-previous").ariaDisabled = at <= 0;
  $("page-next").ariaDisabled = at === numbers.length - 1;
}

function goTo(number) {
  if (numbers.includes(number) && number !== wanted) {
    wanted = number;
    arrived = false;
    act(showWanted);
  }
  showPaging();
}

const turn = (step) => goTo(numbers[numbers.indexOf(wanted) + step]);

// What is in the middle of the view stays there.
function setZoom(next) {
  const stage = $("stage");
  const factor = next / zoom;
  const left = (stage.scrollLeft + stage.clientWidth / 2) * factor - stage.clientWidth / 2;
  const top = (stage.scrollTop + stage.clientHeight / 2) * factor - stage.clientHeight / 2;
  zoom = next;
  $("sheet").style.width = `${100 * zoom}%`;
  $("zoom-fit").textContent = `${100 * zoom}%`;
  stage.scrollTo(left, top);
}

function zoomTo(next) {
  if (!next) return;
  setZoom(next);
  $("marks").firstChild?.scrollIntoView({ block: "center", inline: "center" });
  // It waits its turn, since a picture has no size while it loads, and cancelling one would leave the last page shown.
  const { signal } = loading;
  running = running.then(() => sharpen(signal)).catch(note);
}

const zoomBy = (step) => zoomTo(ZOOMS[ZOOMS.indexOf(zoom) + step]);

async function find(event) {
  event.preventDefault();
  await running; // A page that is on its way is the one that is meant.
  const { page_id } = page;
  const boxes = await get("pages/find", { parameters: { page_id, text: $("viewer-find").value } });
  if (page.page_id !== page_id) return;
  mark(boxes);
  const none = page.text.trim() ? "Nothing to mark on this page." : "This page has no text to look in.";
  $("viewer-note").textContent = boxes.length ? `${count(boxes.length, "place")} marked.` : none;
}

function note(error) {
  if (error.name !== "AbortError") $("viewer-note").textContent = error.message;
}

$("page-previous").onclick = () => turn(-1);
$("page-next").onclick = () => turn(1);
$("page-number").onchange = ({ target }) => goTo(target.valueAsNumber);
$("zoom-out").onclick = () => zoomBy(-1);
$("zoom-in").onclick = () => zoomBy(1);
$("zoom-fit").onclick = () => zoomTo(1);
$("download").onclick = () => download("documents/original", { source: page.source }).catch(note);
$("find").onsubmit = (event) => find(event).catch(note);
$("viewer").onclose = () => {
  if ($("viewer").open) return; // The event comes late, and it has been opened again.
  loading.abort();
  // What opened it may have been drawn again since.
  keepFocus((opened?.citation && $("answer")?.querySelector("button")) || $("query"));
  opened = null;
};
$("viewer").onkeydown = (event) => {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const paging = zoom > 1 ? {} : { ArrowLeft: () => turn(-1), ArrowRight: () => turn(1) }; // Otherwise they scroll.
  const action = { ...paging, "+": () => zoomBy(1), "=": () => zoomBy(1), "-": () => zoomBy(-1) }[event.key];
  action?.();
};
