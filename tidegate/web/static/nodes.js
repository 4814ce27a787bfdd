import { h } from "./dom.js";
import { COLOURS, USES, card, choices, colour, counted, empty, heading, link, mark, number, query, sentence, swatch, unit, width } from "./parts.js";

const NAMED_UP_TO = 200; // nodes. More are drawn small.
const MOST_IN_LEGEND = 12;
const MARKS = { failing: "!", notReady: "×", terminating: "×", cordoned: "–", maintenance: "–", held: "H", unmanaged: "U" };
const byName = new Intl.Collator("en", { numeric: true }).compare;

let jobColours = new Map();

/** A job keeps its colour while others come and go. A new one gets the one that is used least. */
function colourJobs(jobs) {
  const known = jobColours;
  const uses = Array(COLOURS).fill(0);
  jobColours = new Map(jobs.filter((job) => known.has(job)).map((job) => [job, known.get(job)]));
  for (const index of jobColours.values()) uses[index] += 1;
  for (const job of jobs.filter((each) => !known.has(each))) {
    jobColours.set(job, uses.indexOf(Math.min(...uses)));
    uses[jobColours.get(job)] += 1;
  }
}

function readShares(data, byJob) {
  colourJobs([...new Set(data.shares.filter(([use]) => use === "queue").map(([, , job]) => job))]);
  return data.shares.map(([use, name, job, path]) => {
    const fill = byJob ? `var(--c${jobColours.get(job)})` : colour(name, data.queues);
    const words = use === "queue" ? `${job} (${name})` : [USES[use].toLowerCase(), name].filter(Boolean).join(use === "held" ? " for " : " ");
    return { use, path, job, words, key: byJob ? job : name, fill: use === "queue" ? fill : `var(--${use})` };
  });
}

function cell([name, size, trouble, parts], shares, view) {
  let filled = 0;
  const stops = parts.map(([index, amount]) => `${shares[index].fill} ${width(filled, size)} ${width((filled += amount), size)}`);
  const marked = trouble ?? ["held", "unmanaged"].find((use) => parts.some(([index]) => shares[index].use === use));
  const held = parts.map(([index, amount]) => `${number(amount)} ${shares[index].words}`);
  const label = `${name}${trouble ? ` (${USES[trouble].toLowerCase()}, out of service)` : ""}: ${held.join(", ")}`;
  const entry = view.selected ? name === view.selected : !view.cells;
  view.cells += 1;
  return h(
    "a.node",
    {
      href: view.base + encodeURIComponent(name),
      title: label,
      "aria-label": label,
      "aria-current": name === view.selected && "true",
      "data-mark": MARKS[marked],
      "data-use": marked,
      tabindex: entry ? 0 : -1,
      class: view.find && !`${label} ${trouble ?? ""}`.toLowerCase().includes(view.find) && "dim",
      style: `--fill: linear-gradient(to right, ${stops.join(", ")}); --slots: ${Number.isInteger(size) && size <= 16 ? size : 1}`,
    },
    view.named && h("span", name),
  );
}

function legend(shares) {
  const keys = [...new Map(shares.filter((each) => each.use === "queue").map((each) => [each.key, each.fill]))].sort();
  const uses = Object.keys(USES).filter((use) => use !== "queue" && shares.some((each) => each.use === use));
  const item = (symbol, text, find) => h("li", h("a.plain", { href: link({ find: query().get("find") === find ? "" : find }) }, symbol, text));
  return h(
    "ul.legend",
    keys.slice(0, MOST_IN_LEGEND).map(([name, fill]) => item(swatch(fill), name, name)),
    keys.length > MOST_IN_LEGEND && h("li.faint", `and ${keys.length - MOST_IN_LEGEND} more`),
    uses.map((use) => item(mark(use), MARKS[use] ? `${USES[use]} (${MARKS[use]})` : USES[use], use)),
  );
}

function details(node, shares) {
  const line = (part) => {
    const share = shares.find((each) => each.use === part.use && each.job === (part.job ?? ""));
    const name = part.job ?? part.name;
    return h(
      "li",
      part.use === "queue" ? swatch(share.fill) : mark(part.use),
      h("div", name ? [share.path ? h("a", { href: share.path }, name) : name, h("small", part.use === "queue" ? `queue ${part.name}` : USES[part.use])] : USES[part.use]),
      h("b", number(part.amount)),
    );
  };
  return h(
    "aside.card.details",
    { "aria-label": "The selected node" },
    h("div.head", h("h2", node.name), h("a", { href: link({ node: "" }) }, "Close")),
    h("p.faint", [`pool ${node.pool}`, node.rack, node.trouble ? USES[node.trouble] : "ready"].filter(Boolean).join(" · ")),
    node.message && h("p", sentence(node.message)),
    h("ul.parts", node.parts.map(line)),
  );
}

export function nodes(data) {
  if (data.hidden) return [heading("Nodes"), empty("Not yours to see", sentence(data.hidden))];
  const byJob = query().get("colour") === "job";
  const find = query().get("find") ?? "";
  const shares = readShares(data, byJob);
  const count = (pool) => pool.racks.reduce((sum, [, members]) => sum + members.length, 0);
  const others = link({ node: "" });
  const view = {
    named: data.pools.reduce((sum, pool) => sum + count(pool), 0) <= NAMED_UP_TO,
    selected: data.selected?.name,
    find: find.toLowerCase(),
    base: `${others}${others.includes("?") ? "&" : "?"}node=`,
    cells: 0,
  };
  const rack = ([name, members]) =>
    h("div.rack", name && h("h3", name), h("div.cells", members.sort(([a], [b]) => byName(a, b)).map((node) => cell(node, shares, view))));
  const poolCard = (pool) =>
    card(
      ["Pool ", pool.name, h("small", `${counted(count(pool), "node")} · ${unit(pool.resource)}`)],
      null,
      h("div.racks", { class: view.named ? "named" : "small" }, pool.racks.sort(([a], [b]) => byName(a, b)).map(rack)),
    );
  return [
    heading(
      "Nodes",
      h("form", { role: "search" }, h("input", { type: "search", name: "find", value: find, placeholder: "Find a node, job or queue", "aria-label": "Find a node, job or queue" })),
      choices("Colour", [["By queue", link({ colour: "" }), !byJob], ["By job", link({ colour: "job" }), byJob]]),
    ),
    legend(shares),
    data.pools.length ? h("div", data.pools.map(poolCard)) : empty("This cluster has no GPU nodes"),
    data.selected && details(data.selected, shares),
  ];
}

/** The map is one stop for Tab, and the arrow keys move within it. */
export function moveOnMap(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step || event.altKey || !event.target.matches(".node")) return;
  const cells = [...document.querySelectorAll(".node")];
  const from = event.target.getBoundingClientRect();
  const isNext = (each) => {
    const box = each.getBoundingClientRect();
    return /Left|Right/.test(event.key) || (step * (box.top - from.top) > 2 && Math.abs(box.left - from.left) < from.width / 2);
  };
  const at = cells.indexOf(event.target);
  (step > 0 ? cells.slice(at + 1) : cells.slice(0, at).reverse()).find(isNext)?.focus();
  event.preventDefault();
}
