import { h } from "./dom.js";
import { badge, choices, counted, duration, empty, heading, jobName, link, note, number, query, queueLink, table } from "./parts.js";

const STATES = { Admitted: "Running", Queued: "Waiting" };

function select(name, values) {
  const chosen = query().get(name) ?? "";
  const options = [...new Set([...values, chosen])].filter(Boolean);
  return h(
    "select",
    { name, "aria-label": name },
    h("option", { value: "" }, `Any ${name}`),
    options.map((value) => h("option", { value, selected: value === chosen }, value)),
  );
}

export function jobs(data) {
  const state = query().get("state");
  const filtered = ["q", "queue", "user", "namespace", "state"].some((name) => query().get(name));
  const all = data.states.reduce((sum, [, count]) => sum + count, 0);
  const choice = (name, text, count) => [[text, h("span.count", number(count))], link({ state: name, page: "" }), (state ?? "") === name];
  const columns = [
    ["Job", jobName],
    ["State", (job) => [badge(job), job.position && h("small", `place ${job.position} in line`)]],
    ["Queue", (job) => (job.queue ? queueLink(job.queue, data.queues) : null), "wide"],
    ["User", (job) => job.user, "wide"],
    ["GPUs", (job) => (job.gpus ? [number(job.gpus), job.range && h("small", "elastic")] : null), "number"],
    ["Waited", (job) => duration(job.waitSeconds), "number wide"],
    ["Ran", (job) => duration(job.runSeconds || null), "number wide"],
    ["Age", (job) => duration(job.ageSeconds), "number wide"],
    ["Details", (job) => h("small.clamp", { title: job.message }, job.message), "why wide"],
  ];
  const none = filtered ? empty("No job matches", h("a", { href: "/jobs" }, "Clear the filters")) : empty("There are no jobs yet", "Give a job the label tidegate.io/queue to queue it.");
  return [
    heading(
      "Jobs",
      h(
        "form",
        { role: "search" },
        h("input", { type: "search", name: "q", value: query().get("q") ?? "", placeholder: "Search jobs", "aria-label": "Search jobs" }),
        Object.entries(data.choices).map(([name, values]) => select(name, values)),
      ),
    ),
    choices("State", [choice("", "All", all), ...data.states.map(([name, count]) => choice(name, STATES[name] ?? name, count))]),
    note(data.hiddenJobs),
    h("section.card", data.total ? table(columns, data.jobs) : none),
    data.pages > 1 &&
      h(
        "nav.pages",
        { "aria-label": "Pages" },
        h("a", { href: data.page > 1 && link({ page: data.page - 1 }) }, "Previous"),
        h("span.faint", `Page ${data.page} of ${data.pages} · ${counted(data.total, "job")}`),
        h("a", { href: data.page < data.pages && link({ page: data.page + 1 }) }, "Next"),
      ),
  ];
}
