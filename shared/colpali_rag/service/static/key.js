// The API key, which is kept for this tab only.

import { $, keepFocus } from "./dom.js";

let asking = null;

export const storedKey = () => sessionStorage.getItem("key") ?? "";

// A header holds bytes, and the service compares those of UTF-8.
export const authorization = (key) => `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;

// Resolves when there is another key to try. Requests that were refused together share one dialog.
export async function replaceKey(refused) {
  if (!asking && refused !== storedKey()) return;
  asking ??= new Promise((resolve) => {
    sessionStorage.removeItem("key");
    $("login-error").textContent = refused ? "Wrong key. Try again." : "";
    $("key").value = "";
    $("login").onclose = () => {
      sessionStorage.setItem("key", $("key").value.trim());
      asking = null;
      keepFocus($("query"));
      resolve();
    };
    $("login").showModal();
  });
  await asking;
}
