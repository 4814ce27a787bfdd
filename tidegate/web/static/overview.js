import { h } from "./dom.js";
import { USES, card, colour, counted, duration, empty, heading, link, mark, note, number, percent, swatch, table, unit, waitingTable, width } from "./parts.js";

const inUse = (part) => part.use === "queue" || part.use === "unmanaged";
const fill = (part, queues) => (part.name ? colour(part.name, queues) : "var(--accent)");
const tile = (value, label, href, tone) => h("a.tile", { href, class: tone }, h("strong", value), label);
const count = (value = 0, noun, ...rest) => tile(number(value), noun.replace("(s)", value === 1 ? "" : "s"), ...rest);

function title(part) {
  if (part.more) return part.use === "queue" ? `${part.more} more queues` : `${USES[part.use]}: ${part.more} more`;
  if (part.use === "queue") return part.name;
  return part.use === "held" ? `Held for ${part.name}` : (part.name ?? USES[part.use]);
}

function line(part, pool, queues) {
  const remark = part.use === "unmanaged" ? "unmanaged" : part.why;
  return h(
    "li",
    part.use === "queue" ? swatch(fill(part, queues)) : mark(part.use),
    h(
      "div",
      h("a.plain", { href: link({ find: part.name ?? part.use }, "/nodes") }, title(part)),
      remark && h("small", `${counted(part.nodes, "node")} · ${remark}`),
    ),
    h("b", number(part.amount)),
    h("span.faint", percent(part.amount, pool.capacity)),
  );
}

function poolCard(pool, queues) {
  const list = (name, amount, parts, nothing) =>
    h(
      "div",
      h("h3", name, h("span", `${number(amount)} ${unit(pool.resource)}`)),
      parts.length ? h("ul.parts", parts.map((part) => line(part, pool, queues))) : h("p.faint", nothing),
    );
  const segment = (part) =>
    h("span", {
      class: part.use,
      title: `${title(part)}: ${number(part.amount)}`,
      style: `width: ${width(part.amount, pool.capacity)}; ${part.use === "queue" ? `background: ${fill(part, queues)}` : ""}`,
    });
  const facts = [
    `${number(pool.capacity)} ${unit(pool.resource)} on ${counted(pool.nodes, "node")}`,
    pool.waitingUnmanaged && `${counted(pool.waitingUnmanaged, "unmanaged workload")} waiting`,
    pool.maxNodes !== null && `may grow to ${pool.maxNodes}`,
    pool.requestedNodes && `${pool.requestedNodes} asked for`,
  ];
  const full = percent(pool.used, pool.capacity);
  return card(
    ["Pool ", pool.name, h("small", facts.filter(Boolean).join(" · "))],
    h("p.figure", h("strong", full), " in use"),
    h("div.stack", { role: "img", "aria-label": `${full} in use` }, pool.parts.map(segment)),
    h(
      "div.columns",
      list("In use", pool.used, pool.parts.filter(inUse), "Nothing runs here."),
      list("Idle, and why", pool.idle, pool.parts.filter((part) => !inUse(part)), "Nothing is idle."),
    ),
  );
}

const REPORTED = [
  ["Pool", (pool) => pool.name],
  ["Nodes", (pool) => pool.nodes, "number"],
  ["Capacity", (pool) => pool.capacity, "number"],
  ["Free", (pool) => pool.free, "number"],
  ["Waiting", (pool) => pool.waiting, "number"],
];

export function overview(data) {
  const jobs = (state) => link({ state }, "/jobs");
  const noNodes = "No node offers nvidia.com/gpu. For another resource, create a CapacityPool.";
  return [
    heading("Overview"),
    h(
      "div.tiles",
      count(data.states.Admitted, "job(s) running", jobs("Admitted")),
      count(data.states.Queued, "job(s) waiting", jobs("Queued")),
      tile(duration(data.longestWaits[0]?.waitSeconds), "longest wait", "/queues"),
      count(data.unmanaged, "unmanaged workload(s)", jobs("Unmanaged")),
      !data.hidden && count(data.troubledNodes, "node(s) out of service", "/nodes?find=out+of+service", data.troubledNodes > 0 && "bad"),
    ),
    note(data.hiddenJobs),
    note(data.hidden),
    data.reportedPools.length > 0 && card("Pools", null, table(REPORTED, data.reportedPools)),
    !data.hidden && !data.pools.length && empty("This cluster has no GPU nodes", noNodes),
    data.pools.map((pool) => poolCard(pool, data.queues)),
    data.longestWaits.length > 0 &&
      card("Longest waits", h("a", { href: "/queues" }, "All who wait"), waitingTable(data.longestWaits, data.queues)),
  ];
}
