// A card for each worker.

import { badge, bar, byId, element, redraw, span } from "./dom.js";
import { amount, count } from "./format.js";

const NEARLY_FULL = 0.9;

export function drawWorkers(workers) {
  const none = element("p", { className: "muted" }, "No workers to show.");
  redraw(byId("workers"), workers, () => (workers.length ? workers.map(card) : [none]));
}

function card(worker) {
  const labels = Object.entries(worker.labels).map(([key, value]) => `${key}=${value}`);
  return element(
    "article",
    { className: "panel" },
    element(
      "div",
      { className: "title" },
      element("h3", {}, worker.name),
      worker.cordoned && badge("Cordoned"),
      badge(worker.health),
    ),
    element(
      "p",
      { className: "muted" },
      `${count(worker.running)} running · ${count(worker.waiting)} waiting`,
    ),
    worker.problem && element("p", { className: "problem" }, worker.problem),
    ...Object.entries(worker.quota).map(([resource, each]) => quota(resource, each)),
    element(
      "div",
      { className: "tags" },
      ...labels.map((label) => span("tag", label)),
      ...worker.taints.map((taint) => span("tag taint", taint)),
    ),
  );
}

function quota(resource, { used, capacity }) {
  const isKnown = capacity !== null;
  const share = capacity ? used / capacity : Math.sign(used);
  const limit = isKnown ? amount(resource, capacity) : "unknown";
  return element(
    "div",
    { className: "quota" },
    span("", resource),
    span("figures", amount(resource, used), span("muted", ` of ${limit}`)),
    isKnown && bar(share, `${resource} in use`, share >= NEARLY_FULL ? "full" : ""),
  );
}
