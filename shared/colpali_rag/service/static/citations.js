// Citations: their buttons, and their status in words.

import { button, element } from "./dom.js";
import { titleOf } from "./names.js";
import { openPage, reviseCitation } from "./viewer.js";

const MARK = /(\[\d+(?:, ?\d+)*\])/g;
export const LABELS = {
  found: "Printed there",
  missing: "Not printed there",
  unchecked: "Not checked",
  invalid: "No such page",
};

const labelled = (citation) => ({ ...citation, label: LABELS[citation.status] });

function open(turn, citation) {
  const hit = turn.hits[citation.number - 1];
  if (hit) openPage(hit, turn, labelled(citation));
}

// A citation that was opened while its answer streamed gets its status and its marks.
export function reviseOpenCitation(turn) {
  reviseCitation(turn, ({ number, offset }) => {
    const alike = turn.outcome.citations.filter((citation) => citation.number === number);
    const found = alike.find(({ span }) => span[1] > offset) ?? alike.at(-1);
    return found && labelled(found);
  });
}

// The service counts places in characters, and a string here does not.
export function withoutMarks({ text, outcome }) {
  const letters = [...text];
  for (const { span } of outcome.citations) letters.fill("", ...span);
  return letters.join("");
}

// Text that has not been rendered or checked, since the answer has not ended.
export function withButtons(text, turn, start = 0) {
  let next = [...turn.text.slice(0, start)].length;
  return text.split(MARK).flatMap((part, at) => {
    const offset = next;
    next += [...part].length;
    const numbers = at % 2 ? part.match(/\d+/g).map(Number) : [];
    if (!numbers.length || !numbers.every((number) => turn.hits[number - 1])) return [part];
    return numbers.map((number) => {
      const verdict = "Citations are checked once an answer is complete.";
      const citation = { number, offset, status: "unchecked", verdict, claim: "", boxes: [] };
      return button(`[${number}]`, () => open(turn, citation), { title: titleOf(turn.hits[number - 1]) });
    });
  });
}

export function activateButtons(body, turn) {
  for (const mark of body.querySelectorAll("[data-citation]")) {
    const citation = turn.outcome.citations[mark.dataset.citation];
    mark.className = citation.status;
    mark.title = `${LABELS[citation.status]}. ${citation.verdict}`;
    mark.disabled = citation.status === "invalid";
    mark.onclick = () => open(turn, citation);
  }
}

// One line for each thing there is to say, so that no status rests on a colour or a tooltip.
export function checkList(turn) {
  const lines = new Map();
  for (const citation of turn.outcome.citations) {
    const key = `${citation.number} ${citation.verdict}`;
    lines.set(key, [...(lines.get(key) ?? []), citation]);
  }
  const items = [...lines.values()].map((alike) => {
    const claim = [...new Set(alike.map((each) => each.claim))].join(" … ");
    const citation = { ...alike[0], claim, boxes: alike.flatMap((each) => each.boxes) };
    const hit = turn.hits[citation.number - 1];
    const mark = `[${citation.number}]`;
    const page = hit ? button(`${mark} ${titleOf(hit)}`, () => open(turn, citation), { className: "link" }) : mark;
    const badge = element("span", { className: `badge ${citation.status}` }, LABELS[citation.status]);
    return element("li", {}, badge, page, element("small", {}, citation.verdict));
  });
  return element("ul", { className: "checks", ariaLabel: "Citations" }, ...items);
}
