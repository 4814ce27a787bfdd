import { h } from "./dom.js";
import { card, colour, empty, heading, link, note, number, query, sentence, swatch, table, unit, waitingTable, width } from "./parts.js";

function meter(pool, fill, many) {
  const whole = Math.max(pool.used, pool.guaranteed, pool.limit);
  const within = Math.min(pool.used, pool.guaranteed);
  const words = `${number(pool.used)} ${unit(pool.resource)} used · ${number(pool.guaranteed)} guaranteed · limit ${number(pool.limit)}`;
  return [
    h(
      "div.meter",
      { style: `--fill: ${fill}`, "aria-hidden": "true" },
      h("span.solid", { style: `width: ${width(within, whole)}` }),
      h("span.borrowed", { style: `width: ${width(pool.used - within, whole)}` }),
      pool.guaranteed > 0 && h("i", { style: `left: ${width(pool.guaranteed, whole)}` }),
    ),
    h("small", many ? `${pool.pool}: ${words}` : words),
  ];
}

function tree(data, chosen) {
  const many = new Set(data.tree.flatMap((queue) => queue.pools.map((pool) => pool.pool))).size > 1;
  const fill = (queue) => (data.queues.includes(queue.name) ? colour(queue.name, data.queues) : "var(--parent)");
  const name = (queue) =>
    h(
      "a.name.branch",
      { href: link({ queue: queue.name === chosen ? "" : queue.name }), "aria-current": queue.name === chosen && "true", style: `--depth: ${queue.depth}`, class: queue.depth > 0 && "child" },
      swatch(fill(queue)),
      queue.name,
    );
  const use = (queue) => [
    queue.kueueLocalQueue ? `Kueue: ${queue.kueueLocalQueue}` : queue.pools.map((pool) => meter(pool, fill(queue), many)),
    queue.problems.map((problem) => h("small.problem", `${problem.reason}: ${problem.message}`)),
  ];
  const count = (field, state) => (queue) =>
    queue[field] ? h("a", { href: link({ queue: queue.name, state }, "/jobs") }, queue[field]) : queue[field];
  return card(
    "Use against guarantees",
    h("ul.legend", h("li", h("span.swatch.solid"), "Guaranteed"), h("li", h("span.swatch.borrowed"), "Borrowed"), h("li", h("span.tick"), "Guarantee")),
    table(
      [["Queue", name, "tight"], ["Use, up to its limit", use, "grows"], ["Running", count("admitted", "Admitted"), "number wide"], ["Waiting", count("waiting", "Queued"), "number"]],
      data.tree,
    ),
  );
}

export function queues(data) {
  const chosen = query().get("queue");
  const none = data.hidden ? empty("Not yours to see", sentence(data.hidden)) : empty("There are no queues yet", "An administrator makes one by creating a QueuePolicy.");
  const all = link({ state: "Queued", queue: chosen }, "/jobs");
  return [
    heading("Queues"),
    data.tree.length ? tree(data, chosen) : none,
    card(
      chosen ? `Who waits in ${chosen}` : "Who waits",
      h("span", chosen && h("a", { href: "/queues" }, "Show every queue")),
      note(data.hiddenJobs),
      data.total ? waitingTable(data.waiting, data.queues) : empty("Nobody waits"),
      data.total > data.waiting.length && h("p", h("a", { href: all }, `All ${number(data.total)}`)),
    ),
  ];
}
