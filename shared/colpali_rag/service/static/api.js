// Requests to the service.

import { authorization, replaceKey, storedKey } from "./key.js";

// An error's `status` is the HTTP status, or 0 if nothing answered.
export async function call(path, { json, parameters, ...options } = {}) {
  const url = parameters ? `${path}?${new URLSearchParams(parameters)}` : path;
  const headers = {};
  if (json) {
    headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body: JSON.stringify(json) });
  }
  for (;;) {
    const key = storedKey();
    if (key) headers.Authorization = authorization(key);
    const response = await fetch(url, { ...options, headers }).catch(lost);
    if (response.ok) return response;
    if (response.status !== 401) throw failure(response.status, await reason(response));
    await replaceKey(key);
  }
}

const failure = (status, message) => Object.assign(new Error(message), { status });

function lost(error) {
  throw error.name === "AbortError" ? error : failure(0, "The service does not answer. Is it still running?");
}

async function reason(response) {
  const { detail } = await response.json().catch(() => ({}));
  if (Array.isArray(detail)) return detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}.`).join(" ");
  return detail ?? `The service answered ${response.status}.`;
}

export const get = async (path, options) => (await call(path, options)).json().catch(lost);

// Fetched and not linked, since an <img> cannot send the API key.
export async function showImage(image, path, parameters, signal) {
  const blob = await (await call(path, { parameters, signal })).blob().catch(lost);
  const url = URL.createObjectURL(blob);
  await new Promise((resolve) => {
    for (const name of ["load", "error"]) image.addEventListener(name, resolve, { once: true });
    image.src = url;
  });
  URL.revokeObjectURL(url);
  signal?.throwIfAborted();
}

export async function download(path, parameters) {
  const response = await call(path, { parameters });
  const link = document.createElement("a");
  link.download = decodeURIComponent(response.headers.get("Content-Disposition").split("UTF-8''").pop());
  link.href = URL.createObjectURL(await response.blob().catch(lost));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// The name and data of each server-sent event.
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  const read = () => reader.read().catch(lost);
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/);
      yield [name, JSON.parse(data)];
    }
  }
}
