// Questions and their answers. A turn is plain data, so that the browser's history can keep it.

import { call, events } from "./api.js";
import { activateButtons, checkList, MARK, withButtons } from "./citations.js";
import { $, element } from "./dom.js";

const REMEMBERED_TURNS = 10;
const UNFINISHED_MARK = /\[[\d, ]*$/;

export function showTurns(turns) {
  $("turns").replaceChildren();
  for (const turn of turns) conclude(addTurn(turn), turn);
}

// Fills in `turn` as its answer arrives.
export async function answer(turn, earlier, where, signal, onHits) {
  const view = addTurn(turn);
  view.body.ariaBusy = "true";
  view.item.scrollIntoView({ block: "nearest" });
  try {
    const json = { question: turn.query, mode: turn.mode, where, history: messages(earlier) };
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
      view.body.append(...withButtons(ready, turn));
      shown += ready.length;
    }
    throw new Error("The answer broke off before its end. Ask again.");
  } catch (error) {
    turn.failed = error.name !== "AbortError";
    throw error;
  } finally {
    conclude(view, turn);
  }
}

// Without their citations, whose numbers would now mean other pages.
function messages(turns) {
  const complete = turns.filter((turn) => turn.outcome).slice(-REMEMBERED_TURNS);
  return complete.flatMap(({ query, text }) => [
    { role: "user", content: query },
    { role: "assistant", content: text.replace(MARK, "") },
  ]);
}

function addTurn(turn) {
  $("answer")?.removeAttribute("id");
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
}

function notices({ outcome, failed, text }) {
  if (!outcome) {
    const result = text ? "This answer is incomplete, and its citations were not checked." : "There is no answer.";
    return [`${failed ? "It failed." : "Stopped."} ${result}`];
  }
  const found = [...outcome.warnings];
  if (!outcome.citations.length) found.push("This answer cites no page, so nothing in it was checked.");
  if (outcome.pending) found.push("Some pages were not embedded yet, and could be found only by their text.");
  return found;
}
