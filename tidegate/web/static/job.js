import { h } from "./dom.js";
import { badge, card, clock, duration, empty, heading, link, number, queueLink, sentence, startsBy, table } from "./parts.js";

const SHOWN_ELSEWHERE = ["job", "user", "pods", "events"];
const tile = (value, label) => h("div.tile", h("strong", value), label);

function chart(sizes, now, finished) {
  const [from] = sizes[0];
  const [last] = sizes.at(-1);
  const until = Math.max(from + 1, finished ? last + (last - from) / 20 : now);
  const most = sizes.reduce((top, [, size]) => Math.max(top, size), 0);
  if (!most) return empty("No size to show", "It has not run, or neither Events nor usage records that you may read tell of it.");
  const x = (moment) => ((1000 * (moment - from)) / (until - from)).toFixed(1);
  const y = (size) => (100 - (100 * size) / most).toFixed(1);
  const steps = `M0 100${sizes.map(([moment, size]) => `H${x(moment)}V${y(size)}`).join("")}H1000`;
  const words = sizes.slice(-12).map(([moment, size]) => `${number(size)} from ${clock(1000 * moment, true)}`);
  return h(
    "div.chart",
    h("div.y", [most, most / 2, 0].map((size) => h("span", number(size)))),
    h(
      "svg",
      { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": `GPUs: ${words.join("; ")}` },
      [0, 50, 100].map((level) => h("line", { x1: 0, x2: 1000, y1: level, y2: level })),
      h("path.area", { d: `${steps}V100Z` }),
      h("path.steps", { d: steps }),
    ),
    h("div.x", [from, (from + until) / 2, until].map((moment) => h("span", clock(1000 * moment, until - from < 900)))),
  );
}

function explanation(sections) {
  const title = (name) => name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  const shown = Object.entries(sections).filter(([name]) => !SHOWN_ELSEWHERE.includes(name));
  return h("dl", shown.map(([name, lines]) => [h("dt", title(name)), h("dd", lines.map((line) => h("p", line)))]));
}

const PODS = [
  ["Pod", (pod) => [pod.name, h("small", pod.role)]],
  ["Node", (pod) => pod.node && h("a", { href: link({ node: pod.node }, "/nodes") }, pod.node)],
  ["State", (pod) => pod.doing],
];
const EVENTS = [
  ["When", (event) => clock(1000 * event.at, true), "tight"],
  ["What", (event) => [h("span.badge", { class: event.type === "Warning" && "waits" }, event.reason), h("small", event.message)], "grows"],
];

export function job(data) {
  if (data.hidden) return [heading("Job"), empty("No such job", sentence(data.hidden))];
  const it = data.job;
  const onMap = link({ colour: "job", find: data.explanation.job[0] }, "/nodes");
  return [
    heading([it.name, badge(it)], h("p.faint", `${it.kind} in ${it.namespace} · `, it.user && `by ${it.user} · `, queueLink(it.queue, data.queues))),
    h(
      "div.tiles",
      it.gpus !== null && tile(number(it.gpus), it.state === "Admitted" ? "GPUs now" : "GPUs to start"),
      it.state === "Queued" && [tile(it.position ?? "–", "place in line"), tile(startsBy(it), "starts by")],
      it.waitSeconds !== null && tile(duration(it.waitSeconds), "waited"),
      it.runSeconds > 0 && [tile(duration(it.runSeconds), it.timeLimitSeconds ? `run, of ${duration(it.timeLimitSeconds)}` : "run"), tile(number(it.gpuSeconds / 3600), "GPU hours")],
    ),
    card("Explanation", null, explanation(data.explanation)),
    card("GPUs over time", null, chart(data.sizes, data.now, it.state === "Finished")),
    h(
      "div.columns",
      card(
        "Pods",
        data.pods.length > 0 && h("a", { href: onMap }, "Show on the map"),
        data.pods.length ? table(PODS, data.pods) : empty("No pods"),
        data.morePods > 0 && h("p.faint", `and ${number(data.morePods)} more`),
      ),
      card("Events", null, data.events?.length ? table(EVENTS, data.events) : empty(data.events ? "No recent Events" : "Its Events could not be read")),
    ),
  ];
}
