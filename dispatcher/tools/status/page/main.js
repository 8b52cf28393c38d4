// Asks each second for what has changed, and says so when it cannot, or nothing updates the data.

import { chosenPath, forgetChoice } from "./address.js";
import { drawDetails } from "./details.js";
import { byId, element, redraw } from "./dom.js";
import { JobTable } from "./jobs.js";
import { drawWorkers } from "./workers.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;

const table = new JobTable();
let cursor = "";
let freshAt = null;
let chosen = ""; // a path, as in the address
let shown = null; // so that a start time can be taken back when no answer stands behind it

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function poll() {
  try {
    const fleet = await get(`api/fleet?cursor=${cursor}`).catch(() => null);
    const isFirst = !cursor;
    if (fleet) show(fleet);
    showStaleness(fleet ?? { stale: "the command dispatcher dashboard does not answer" });
    if (fleet) await refreshDetails();
    else if (shown) showDetails(shown.job, shown.details && { ...shown.details, queued: null });
    // The workers that were just drawn may have pushed it off the screen.
    if (fleet && isFirst && chosen) byId("details").scrollIntoView({ block: "nearest" });
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

function show(fleet) {
  cursor = fleet.cursor;
  const scope = fleet.namespace ? `namespace ${fleet.namespace}` : "all namespaces";
  redraw(byId("scope"), [fleet.manager, scope], () => [`${scope} · ${fleet.manager}`]);
  const isUnsure = fleet.dispatcher.state === "Unknown" && !fleet.stale;
  const notes = isUnsure ? [fleet.dispatcher.message, ...fleet.hidden] : fleet.hidden;
  redraw(byId("hidden"), notes, () => notes.map((note) => element("li", {}, note)));
  const fences = fleet.fences.map(({ namespace, message }) => `Fence of ${namespace}: ${message}`);
  redraw(byId("fences"), fences, () => fences.map((fence) => element("li", {}, fence)));
  drawWorkers(fleet.workers);
  table.update(fleet);
}

function showStaleness({ stale, dispatcher }) {
  if (!stale) freshAt = new Date();
  const since = freshAt ? ` since ${freshAt.toLocaleTimeString()}` : "";
  const isDown = dispatcher?.state === "Down";
  const banner = isDown ? dispatcher.message : `Not updated${since}: ${stale}. Still trying.`;
  const word = stale ? "Stale" : dispatcher.state === "Running" ? "Live" : "Unconfirmed";
  byId("stale").hidden = !stale;
  redraw(byId("stale"), stale && banner, () => [stale && banner]);
  Object.assign(byId("liveness"), {
    className: `badge ${word.toLowerCase()}`,
    title: stale ? banner : dispatcher.message,
  });
  redraw(byId("liveness"), word, () => [word]);
}

async function refreshDetails() {
  const path = chosen;
  if (!path || !cursor) return;
  const job = table.find(path);
  table.choose(job?.key ?? "");
  const details = job && (await get(`api/jobs/${job.key}`).catch(() => null));
  if (path === chosen) showDetails(job, details);
}

function showDetails(job, details) {
  shown = { job, details };
  drawDetails(job, details);
}

function followAddress() {
  const former = chosen;
  chosen = chosenPath();
  table.restore();
  byId("details").hidden = !chosen;
  if (chosen) {
    if (cursor) showDetails(table.find(chosen), null);
    byId("details").focus();
    refreshDetails();
  } else if (former) {
    table.focusChosen();
    table.choose("");
  }
}

function closeDetails() {
  forgetChoice();
  followAddress();
}

byId("close").onclick = closeDetails;
addEventListener("popstate", followAddress); // also when a link changes the fragment
addEventListener("keydown", (event) => {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape" && chosen) closeDetails();
  if (event.key === "/") {
    event.preventDefault();
    if (!byId("search").checkVisibility()) closeDetails();
    byId("search").focus();
  }
});
followAddress();
poll();
