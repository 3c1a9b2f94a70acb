// Small helpers for building the page, and for showing errors on it.

export const $ = (id) => document.getElementById(id);
export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Strings become text nodes, and are never parsed as HTML.
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, label);
}

// The option may be missing from a long list, or not be loaded yet.
export function choose(select, value, label = value) {
  if (![...select.options].some((option) => option.value === value)) select.add(new Option(label, value));
  select.value = value;
}

// When the focused control has gone, the keyboard would otherwise start again from the top of the page.
export function keepFocus(successor) {
  const focused = document.activeElement;
  if (focused === document.body || !focused.checkVisibility()) successor.focus({ preventScroll: true });
}

// Says why, if some work takes more than a few seconds.
export async function explainingDelay(explain, work) {
  const timer = setTimeout(explain, 5000);
  try {
    return await work;
  } finally {
    clearTimeout(timer);
  }
}

export function reporting(action) {
  return async (...args) => {
    $("error").hidden = true;
    try {
      await action(...args);
    } catch (error) {
      if (error.name === "AbortError") return;
      $("error").textContent = error.message;
      $("error").hidden = false;
      $("error").scrollIntoView({ block: "nearest" });
      $("status").textContent = "";
    }
  };
}
