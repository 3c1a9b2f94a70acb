// What documents are called on the page.

const ABSOLUTE = /^(\/|\\\\|\w+:[/\\])/;
let names = new Map();

// A relative path is shown whole. An absolute one gets as many of its folders as tell it from the rest.
function ending(source, depth) {
  const parts = source.split(/[/\\]/);
  return ABSOLUTE.test(source) && depth < parts.length ? parts.slice(-depth).join("/") : source;
}

export function learnNames(sources) {
  names = new Map(sources.map((source) => [source, ending(source, 1)]));
  for (let depth = 2; ; depth++) {
    const uses = new Map();
    for (const name of names.values()) uses.set(name, (uses.get(name) ?? 0) + 1);
    const alike = sources.filter((source) => uses.get(names.get(source)) > 1 && names.get(source) !== source);
    if (!alike.length) return;
    for (const source of alike) names.set(source, ending(source, depth));
  }
}

export const isIndexed = (source) => names.has(source);
export const nameOf = (source) => names.get(source) ?? source;
export const titleOf = (page) => `${nameOf(page.source)}, page ${page.page_number}`;
