// The browser's history. Each search or answer is an entry, and the open viewer is one more, on top of that.

import { $ } from "./dom.js";

const latest = new Map(); // An entry's state, which may have changed while the viewer's entry covered it.
const newId = () => `${Date.now()}-${Math.random()}`;
if (!history.state?.id) history.replaceState({ ...history.state, id: newId() }, "");
let current = history.state.id;

export const saved = () => latest.get(current) ?? history.state ?? {};

export function save(state) {
  latest.set(current, state);
  history.replaceState({ ...state, id: current, covers: history.state?.covers }, "");
}

export function push(state, address) {
  current = newId();
  history[history.state?.covers ? "replaceState" : "pushState"]({ ...state, id: current }, "", address);
}

// Closing the viewer leaves its entry there. Going back is not immediate, and would race with the user's next step.
export function cover() {
  if (!history.state?.covers) history.pushState({ ...saved(), id: current, covers: true }, "");
}

export function onNavigate(restore) {
  addEventListener("popstate", () => {
    if (history.state?.id !== current) {
      current = history.state?.id ?? newId();
      save(saved());
      restore();
    } else if (!history.state.covers) {
      save(saved());
      if ($("viewer").open) $("viewer").close();
      else history.back(); // The viewer's entry was spent, so this Back has shown nothing yet.
    }
  });
}
