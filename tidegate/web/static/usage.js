import { h } from "./dom.js";
import { card, choices, empty, heading, link, note, number, sentence, table, width } from "./parts.js";

const PERIODS = { "24h": "24 hours", "7d": "7 days", "30d": "30 days", "90d": "90 days" };

function hours({ rows, total }, by, since) {
  const most = Math.max(...rows.map((row) => row.hours));
  const pools = new Set(rows.map((row) => row.pool)).size > 1;
  const managed = (value) => (row) => (row.unmanaged ? null : number(value(row)));
  const bar = (row) =>
    h(
      "div.meter.bare",
      { "aria-hidden": "true" },
      row.unmanaged
        ? h("span.unmanaged", { style: `width: ${width(row.hours, most)}` })
        : [h("span.solid", { style: `width: ${width(row.guaranteedHours, most)}` }), h("span.borrowed", { style: `width: ${width(row.borrowedHours, most)}` })],
    );
  const columns = [
    [by === "queue" ? "Queue" : "User", (row) => [row.name, pools && h("small", `${row.pool} · ${row.resource}`)], "label"],
    [h("span.unseen", "Share"), bar, "grows"],
    ["Hours", (row) => h("b", number(row.hours)), "number"],
    ["Guaranteed", managed((row) => row.guaranteedHours), "number wide"],
    ["Borrowed", managed((row) => row.borrowedHours), "number wide"],
    ["Lost", managed((row) => row.evictedHours + row.failedStartHours), "number wide"],
    ["Jobs", (row) => (row.jobs ? number(row.jobs) : null), "number wide"],
  ];
  return card(`By ${by}`, download(by, since, "Download CSV"), table(columns, rows), total > rows.length && h("p.faint", `The CSV has all ${number(total)}.`));
}

const download = (by, since, text) => h("a.button", { href: link({ by, since }, "/usage.csv"), download: true }, text);

export function usage(data) {
  const head = heading("GPU hours", choices("Period", Object.entries(PERIODS).map(([since, text]) => [text, link({ since }), since === data.since])));
  if (data.hidden) return [head, empty("No usage to show", sentence(data.hidden))];
  if (!data.queue.total) return [head, empty("Nothing is recorded for this period", "The controller writes a record every 15 s while any GPU is held.")];
  const key = (kind, text) => h("li", h("span.swatch", { class: kind }), text);
  return [
    head,
    h("ul.legend", key("solid", "Guaranteed"), key("borrowed", "Borrowed"), key("unmanaged", "Unmanaged"), h("li.faint", "Lost hours went on evictions and failed starts.")),
    data.problems.map(note),
    ["queue", "user"].map((by) => hours(data[by], by, data.since)),
    h("p.more", download("namespace", data.since, "CSV by namespace"), download("job", data.since, "CSV by job")),
  ];
}
