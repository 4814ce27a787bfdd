// What several views share.

import { h } from "./dom.js";

const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const SMALL = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const LARGE = new Intl.NumberFormat("en", { notation: "compact" });
export const COLOURS = 10;

export const USES = {
  queue: "Queues",
  unmanaged: "Unmanaged",
  held: "Held",
  fragmented: "Fragmented",
  unsuitable: "Unsuitable",
  cordoned: "Cordoned",
  failing: "Failing",
  notReady: "Not ready",
  maintenance: "Maintenance",
  terminating: "Terminating",
  free: "Free",
};

export const number = (value) => (value >= 1e7 ? LARGE : value < 1 ? SMALL : PLAIN).format(value);
export const percent = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;
export const width = (part, whole) => `${Math.min(100, (100 * part) / (whole || 1)).toFixed(2)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const unit = (resource) => (/gpu$/.test(resource) ? "GPUs" : resource);
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

export function duration(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (!minutes) return `${Math.max(0, Math.floor(seconds))}s`;
  if (!hours) return `${minutes}m`;
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

export function clock(moment, seconds = false) {
  const date = new Date(moment);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: seconds ? "2-digit" : undefined });
}

export const query = () => new URLSearchParams(location.search);

/** A link to a view. On the present one, the other parameters stay. */
export function link(changes, path) {
  const parameters = path ? new URLSearchParams() : query();
  for (const [name, value] of Object.entries(changes)) value ? parameters.set(name, value) : parameters.delete(name);
  return `${path ?? location.pathname}${parameters.size ? `?${parameters}` : ""}`;
}

/** By its place among `names`, so that few of them never share a colour. */
export function colour(name, names) {
  let index = names.indexOf(name);
  if (index < 0) index = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 9973, 7);
  return `var(--c${index % COLOURS})`;
}

export const swatch = (fill) => h("span.swatch", { style: `background: ${fill}` });
export const mark = (use) => h("span.swatch", { class: use });
export const empty = (title, text) => h("div.empty", h("strong", title), text && h("p", text));
export const note = (text) => text && h("p.note", sentence(text));
export const heading = (title, ...more) => h("div.heading", h("h1", title), more);
export const card = (title, aside, ...body) => h("section.card", h("div.head", h("h2", title), aside), body);

export const choices = (label, options) =>
  h(
    "div.choices",
    { role: "group", "aria-label": label },
    options.map(([text, href, current]) => h("a", { href, "aria-current": current && "true" }, text)),
  );

/** Each column is a heading, a function of the row, and perhaps a class. */
export const table = (columns, rows) =>
  h(
    "div.scroll",
    h(
      "table",
      h("thead", h("tr", columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title)))),
      h("tbody", rows.map((row) => h("tr", columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row) ?? "–"))))),
    ),
  );

export function badge(job) {
  const ended = job.outcome === "Failed" ? "bad" : "done";
  const stuck = ["NeverFits", "Invalid", "QueueNotFound", "NamespaceNotAllowed", "QueueHasChildren"].includes(job.reason);
  const tones = { Admitted: job.reason === "Running" ? "good" : "busy", Queued: stuck ? "bad" : "waits", Finished: ended };
  const words = { Unmanaged: `Unmanaged, ${job.reason.toLowerCase()}` }[job.state] ?? job.outcome ?? job.reason;
  return h("span.badge", { class: tones[job.state] }, words);
}

export const queueLink = (name, names) => h("a.plain", { href: link({ queue: name }, "/queues") }, swatch(colour(name, names)), name);

export const jobName = (job) => [
  h("a.name", { href: job.path ?? link({ find: `${job.namespace}/${job.kind}/${job.name}` }, "/nodes") }, job.name),
  h("small", `${job.namespace} · ${job.kind}`),
];

export const startsBy = (job) =>
  h("span", { title: job.startsByNote, class: !job.startsBy && "faint" }, job.startsBy ? clock(job.startsBy) : "no estimate");

export const waitingTable = (jobs, queues) =>
  table(
    [
      ["Place", (job) => job.position, "number wide"],
      ["Job", jobName],
      ["Queue", (job) => queueLink(job.queue, queues), "wide"],
      ["User", (job) => job.user, "wide"],
      ["GPUs", (job) => number(job.gpus), "number wide"],
      ["Waited", (job) => duration(job.waitSeconds), "number wide"],
      ["Why", (job) => [badge(job), h("small.clamp", { title: job.message }, job.message)], "why"],
      ["Starts by", startsBy, "tight"],
    ],
    jobs,
  );
