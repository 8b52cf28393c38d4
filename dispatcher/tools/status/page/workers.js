// A card for each worker.

import { badge, bar, byId, element, redraw, span } from "./dom.js";
import { amount, count } from "./format.js";

const NEARLY_FULL = 0.9;
const ORDER = ["Inactive", "Stopped", "Full", "Active"];

export function drawWorkers(workers) {
  const none = element("p", { className: "muted" }, "No workers to show.");
  const list = byId("workers");
  const former = new Map([...list.children].map((node) => [node.ariaLabel, node]));
  const cards = workers.map(
    ({ name }) => former.get(name) ?? element("article", { className: "panel", ariaLabel: name }),
  );
  redraw(list, workers.map(({ name }) => name), () => (cards.length ? cards : [none]));
  for (const [index, card] of cards.entries()) {
    const scrolled = card.querySelector(".queues")?.scrollTop;
    redraw(card, workers[index], () => content(workers[index]));
    if (scrolled) card.querySelector(".queues")?.scrollTo(0, scrolled);
  }
}

function content(worker) {
  const labels = Object.entries(worker.labels).map(([key, value]) => `${key}=${value}`);
  return [
    element(
      "div",
      { className: "title" },
      element("h3", {}, worker.name),
      worker.cordoned && badge(worker.cordon.drain_deadline ? "Draining" : "Cordoned"),
      badge(worker.health),
    ),
    element(
      "p",
      { className: "muted" },
      `${count(worker.running)} running · ${count(worker.waiting)} waiting`,
    ),
    worker.problem && element("p", { className: "problem" }, worker.problem),
    worker.cordon?.message && element("p", { className: "cordon" }, worker.cordon.message),
    ...worker.reservations.map(({ message }) =>
      element("p", { className: "reservation" }, `Reserves ${message}`),
    ),
    worker.queues.length ? queues(worker) : element("div", {}, ...quotas(worker.quota)),
    element(
      "div",
      { className: "tags" },
      ...labels.map((label) => span("tag", label)),
      ...worker.taints.map((taint) => span("tag taint", taint)),
    ),
  ];
}

// A long list scrolls, so the queues that take no jobs come first.
function queues({ name, queues, reservations }) {
  const sorted = queues.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
  const properties = { className: "queues", role: "group", ariaLabel: `Queues of ${name}` };
  const within = (each) => reservations.filter((reservation) => reservation.queue === each.name);
  return element("div", properties, ...sorted.map((each) => queue(each, within(each))));
}

function queue({ name, local_queues: localQueues, state, message, quota }, reservations) {
  const isClosed = state === "Stopped" || state === "Inactive";
  const title = `LocalQueues: ${localQueues.join(", ")}`;
  return element(
    "div",
    { className: `queue ${isClosed ? "closed" : ""}` },
    element(
      "div",
      { className: "title" },
      element("h4", { title }, `Queue ${name}`),
      state !== "Active" && badge(state),
    ),
    isClosed && element("p", { className: "problem" }, message),
    ...quotas(quota, reservations),
  );
}

function quotas(usage, reservations = []) {
  const needed = (name) => reservations.reduce((sum, each) => sum + (each.resources[name] ?? 0), 0);
  return Object.entries(usage).map(([resource, each]) => quota(resource, each, needed(resource)));
}

// What waiting jobs need is reserved as it comes free.
function quota(resource, { used, capacity }, needed) {
  const isKnown = capacity !== null;
  const share = capacity ? used / capacity : Math.sign(used);
  const limit = isKnown ? amount(resource, capacity) : "unknown";
  const reserved = Math.max(Math.min(needed, capacity - used), 0);
  const className = share >= NEARLY_FULL ? "full" : "";
  const note = reserved > 0 && span("reserved", ` · ${amount(resource, reserved)} reserved`);
  return element(
    "div",
    { className: "quota" },
    span("", resource, note),
    span("figures", amount(resource, used), span("muted", ` of ${limit}`)),
    isKnown && bar(share, `${resource} in use`, className, reserved / capacity),
  );
}
