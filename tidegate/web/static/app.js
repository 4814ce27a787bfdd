// Shows the view that the address names, and keeps it current. All state is in the address.

import { h, update } from "./dom.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { moveOnMap, nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { empty, link, sentence } from "./parts.js";
import { queues } from "./queues.js";
import { usage } from "./usage.js";

const VIEWS = { "/": overview, "/nodes": nodes, "/queues": queues, "/jobs": jobs, "/usage": usage };
const STATES = { live: "Live", loading: "Loading", stale: "Stale", unreachable: "Unreachable" };
const PAUSE = 2000;
const PATIENCE = 30000;
const TYPING_PAUSE = 150;

const element = (id) => document.getElementById(id);
let turn = 0;
let timer;
let shown = {};

function showStatus({ state, message, cluster, observes }) {
  const say = (id, text) => element(id).textContent === text || (element(id).textContent = text);
  document.body.dataset.state = state;
  say("state", STATES[state] + (observes ? " · observing" : ""));
  say("banner", message ? sentence(message) : "");
  element("banner").hidden = !message;
  if (cluster) say("cluster", cluster);
}

function show(data, state) {
  const { pathname, href } = location;
  const text = JSON.stringify(data ?? state);
  if (shown.href === href && shown.text === text) return;
  const waiting = state === "loading" ? empty("Reading the cluster…") : empty("Nothing to show yet", "This page keeps trying.");
  const content = h("div", data ? (VIEWS[pathname] ?? job)(data) : waiting);
  document.title = [data?.job?.name ?? content.querySelector("h1")?.textContent, "Tidegate"].filter(Boolean).join(" · ");
  if (shown.pathname !== pathname) element("main").replaceChildren();
  update(element("main"), content);
  shown = { pathname, href, text };
}

async function refresh() {
  const own = ++turn;
  const began = performance.now();
  clearTimeout(timer);
  for (const each of document.querySelectorAll("header nav a")) {
    const current = each.pathname.split("/")[1] === location.pathname.split("/")[1];
    current ? each.setAttribute("aria-current", "page") : each.removeAttribute("aria-current");
  }
  let answer;
  try {
    const path = location.pathname === "/" ? "/overview" : location.pathname;
    const response = await fetch(`/api${path}${location.search}`, { signal: AbortSignal.timeout(PATIENCE) });
    answer = await response.json();
  } catch {
    answer = { status: { state: "unreachable", message: "there is no answer from `tidegate web`, so this is out of date; see whether it still runs" } };
  }
  if (own !== turn) return;
  if (!document.hidden) timer = setTimeout(refresh, answer.data === null ? PAUSE / 4 : Math.max(PAUSE, 4 * (performance.now() - began)));
  showStatus(answer.status);
  if (answer.data !== undefined || shown.pathname !== location.pathname) show(answer.data, answer.status.state);
}

async function go(href) {
  const moves = new URL(href, location).pathname !== location.pathname;
  history.pushState(null, "", href);
  await refresh();
  if (moves) {
    element("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a[href^='/']:not([download])");
  if (!anchor || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(anchor.href);
});

document.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", link({ [target.name]: target.value, page: "" }));
  turn += 1;
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_PAUSE);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target !== search) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Escape" && document.querySelector(".details")) go(link({ node: "" }));
  else moveOnMap(event);
});

element("theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.theme = dark ? "light" : "dark";
});

document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", refresh);
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
refresh();
