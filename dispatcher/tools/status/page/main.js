// Asks each second for what has changed, and says so when it cannot. The address's fragment names
// the chosen job, so that it can be linked to.

import { drawDetails } from "./details.js";
import { byId, element, redraw } from "./dom.js";
import { JobTable } from "./jobs.js";
import { drawWorkers } from "./workers.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const KEY = /^#([a-z0-9][a-z0-9-]*\/[a-z0-9][a-z0-9.-]*)$/;

const table = new JobTable();
let cursor = "";
let freshAt = null;
let chosen = "";

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function poll() {
  try {
    const fleet = await get(`api/fleet?cursor=${cursor}`).catch(() => null);
    if (fleet) show(fleet);
    showStaleness(fleet ? fleet.stale : "the command dispatcher dashboard does not answer");
    if (fleet) await refreshDetails();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

function show(fleet) {
  cursor = fleet.cursor;
  const scope = fleet.namespace ? `namespace ${fleet.namespace}` : "all namespaces";
  redraw(byId("scope"), [fleet.manager, scope], () => [`${fleet.manager} · ${scope}`]);
  redraw(byId("hidden"), fleet.hidden, () => fleet.hidden.map((note) => element("li", {}, note)));
  drawWorkers(fleet.workers);
  table.update(fleet);
}

function showStaleness(cause) {
  if (!cause) freshAt = new Date();
  const since = freshAt ? ` since ${freshAt.toLocaleTimeString()}` : "";
  const word = cause ? "Stale" : "Live";
  byId("stale").hidden = !cause;
  redraw(byId("stale"), cause, () => [`Not updated${since}: ${cause}. Still trying.`]);
  byId("liveness").className = `badge ${word.toLowerCase()}`;
  redraw(byId("liveness"), word, () => [word]);
}

async function refreshDetails() {
  const key = chosen;
  if (!key || !cursor) return;
  const details = await get(`api/jobs/${key}`).catch(() => null);
  if (key === chosen) drawDetails(table.get(key), details);
}

function followFragment() {
  const former = chosen;
  chosen = KEY.exec(location.hash)?.[1] ?? "";
  byId("details").hidden = !chosen;
  table.choose(chosen);
  if (chosen) {
    if (cursor) drawDetails(table.get(chosen), null);
    byId("details").focus();
    refreshDetails();
  } else if (former) {
    table.focus(former);
  }
}

function closeDetails() {
  history.pushState(null, "", location.pathname); // an empty fragment would scroll to the top
  followFragment();
}

byId("close").onclick = closeDetails;
addEventListener("hashchange", followFragment);
addEventListener("keydown", (event) => {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape" && chosen) closeDetails();
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  }
});
followFragment();
poll();
