// Questions and their answers. A turn is plain data, so that the browser's history can keep it.

import { call, events } from "./api.js";
import { activateButtons, checkList, reviseOpenCitation, withButtons, withoutMarks } from "./citations.js";
import { $, button, count, element } from "./dom.js";

const REMEMBERED_TURNS = 10;
const UNFINISHED_MARK = /\[[\d, ]*$/;

export function showTurns(turns) {
  $("turns").replaceChildren();
  for (const turn of turns) conclude(addTurn(turn), turn);
}

// Fills in `turn` as its answer arrives.
export async function answer(turn, earlier, signal, onHits) {
  const view = addTurn(turn);
  const slow = setTimeout(() => view.body.classList.add("slow"), 10_000);
  view.body.ariaBusy = "true";
  view.item.scrollIntoView({ block: "start" });
  try {
    const json = { question: turn.query, mode: turn.mode, where: turn.where, history: messages(earlier) };
    let shown = 0;
    for await (const [name, data] of events(await call("ask", { json, signal }))) {
      if (name === "error") throw new Error(data);
      if (name === "done") {
        turn.outcome = data;
        return;
      }
      if (name === "pages") {
        turn.hits = data;
        onHits();
        continue;
      }
      // Only appended to, since a button that is replaced under the pointer loses its click.
      turn.text += data;
      const ready = turn.text.slice(shown).replace(UNFINISHED_MARK, "");
      view.body.append(...withButtons(ready, turn, shown));
      shown += ready.length;
    }
    throw new Error("The answer broke off before its end. Ask again.");
  } catch (error) {
    turn.failed = error.name !== "AbortError";
    throw error;
  } finally {
    clearTimeout(slow);
    conclude(view, turn);
    if (turn.outcome) reviseOpenCitation(turn);
  }
}

// Without their citations, whose numbers would now mean other pages.
function messages(turns) {
  const complete = turns.filter((turn) => turn.outcome).slice(-REMEMBERED_TURNS);
  return complete.flatMap((turn) => [
    { role: "user", content: turn.query },
    { role: "assistant", content: withoutMarks(turn) },
  ]);
}

function addTurn(turn) {
  $("answer")?.removeAttribute("id");
  $("retry")?.remove();
  const body = element("section", { id: "answer", className: "answer plain", ariaLabel: "Answer" });
  const item = element("li", {}, element("h2", {}, turn.query), body);
  $("turns").append(item);
  return { item, body };
}

function conclude({ item, body }, turn) {
  const focused = [...body.querySelectorAll("button")].indexOf(document.activeElement);
  body.ariaBusy = "false";
  body.hidden = !turn.text;
  if (turn.outcome) {
    // The one place where HTML is parsed. The service has escaped all that the model wrote.
    body.innerHTML = turn.outcome.html;
    body.classList.remove("plain");
    activateButtons(body, turn);
  } else {
    body.replaceChildren(...withButtons(turn.text, turn));
  }
  body.querySelectorAll("button")[focused]?.focus();
  item.append(...notices(turn).map((text) => element("p", { className: "notice" }, text)));
  if (turn.outcome?.citations.length) item.append(checkList(turn));
  if (turn.outcome?.coverage) item.append(element("small", { className: "coverage" }, covered(turn.outcome.coverage)));
  if (turn.failed) item.append(button("Retry", () => document.dispatchEvent(new Event("retry")), { id: "retry" }));
}

function covered({ pages_read, documents_read, documents_in_scope }) {
  const read = `Read ${count(pages_read, "page")} from ${documents_read} of ${count(documents_in_scope, "document")}.`;
  return documents_read < documents_in_scope ? `${read} For a total or a list across all of them, make a table.` : read;
}

function notices({ outcome, failed, text }) {
  if (!outcome) {
    const result = text ? "This answer is incomplete, and its citations were not checked." : "There is no answer.";
    return [`${failed ? "It failed." : "Stopped."} ${result}`];
  }
  const found = [...outcome.warnings];
  if (outcome.unsupported?.length) found.push(`Not printed on its pages: ${outcome.unsupported.join("; ")}`);
  if (!outcome.citations.length) found.push("This answer cites no page.");
  if (outcome.pending) found.push("Some pages were not embedded yet, and could be found only by their text.");
  return found;
}
