// The jobs and their filters. However many there are, one page of them is in the document.

import { fragmentOf, findJob, identityOf, readFilters, writeFilters } from "./address.js";
import { byId, element, redraw, span, stateBadge } from "./dom.js";
import { STATES, age, count, nameOf } from "./format.js";
import { Places } from "./places.js";
import { matcher, wordsOf } from "./search.js";

const PAGE_SIZE = 50;
const TROUBLE = "In trouble";
const CHIPS = ["All", TROUBLE, ...STATES];
const ALWAYS_OFFERED = ["All", "Waiting", "Running"];

export class JobTable {
  #jobs = new Map();
  #places = new Places();
  #sorted = [];
  #withSiblings = new Set();
  #workers = [];
  #rows = new Map();
  #chips = new Map();
  #state = "All";
  #page = 0;
  #chosen = "";
  #body = byId("jobs").tBodies[0];

  constructor() {
    for (const state of CHIPS) {
      const onclick = () => this.#filter(state);
      const className = state === TROUBLE ? "trouble" : "";
      this.#chips.set(state, element("button", { type: "button", className, onclick }));
    }
    byId("states").append(...this.#chips.values());
    byId("search").oninput = byId("worker").onchange = () => this.#filter(this.#state);
    byId("previous").onclick = () => this.#movePage(-1);
    byId("next").onclick = () => this.#movePage(1);
    this.#body.onkeydown = (event) => this.#moveFocus(event);
  }

  find(path) {
    return findJob(this.#sorted, path);
  }

  update(fleet) {
    const { complete, jobs, workers } = fleet;
    this.#places.update(fleet);
    const changes = Object.entries(jobs);
    if (complete) this.#jobs.clear();
    for (const [key, job] of changes) {
      const derived = job && { key, identity: identityOf(job), words: wordsOf(job) };
      if (job) this.#jobs.set(key, Object.assign(job, derived));
      else this.#jobs.delete(key);
    }
    if (complete || changes.length) {
      for (const job of this.#jobs.values()) job.place = this.#places.of(job.key);
      this.#sorted = [...this.#jobs.values()].sort(byListingOrder);
      this.#withSiblings = repeated(this.#sorted.map((job) => job.identity));
    }
    this.#workers = workers.map((worker) => worker.name);
    offerWorkers(this.#workers, byId("worker").value);
    this.#draw();
  }

  // Takes the filters from the page's address.
  restore() {
    const { q = "", state, worker = "" } = readFilters();
    this.#state = CHIPS.includes(state) ? state : "All";
    byId("search").value = q;
    offerWorkers(this.#workers, worker);
    this.#draw();
  }

  choose(key) {
    if (key === this.#chosen) return;
    this.#chosen = key;
    this.#draw();
  }

  focusChosen() {
    (this.#rows.get(this.#chosen)?.querySelector("a") ?? byId("jobs")).focus();
  }

  #filter(state) {
    this.#state = state;
    this.#page = 0;
    this.#draw();
    const [q, worker] = [byId("search").value, byId("worker").value];
    writeFilters({ q, state: state === "All" ? "" : state, worker });
  }

  #movePage(pages) {
    this.#page += pages;
    this.#draw();
  }

  #moveFocus(event) {
    const row = event.target.closest("tr");
    const next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.querySelector("a").focus();
  }

  #draw() {
    const matches = matcher(byId("search").value);
    const worker = byId("worker").value;
    const found = this.#sorted.filter(
      (job) => matches(job) && (!worker || job.worker === worker || job.nominees.includes(worker)),
    );
    const inState = (state) =>
      state === TROUBLE
        ? found.filter(isInTrouble)
        : found.filter((job) => state === "All" || job.state === state);
    for (const [state, chip] of this.#chips) {
      const total = inState(state).length;
      chip.ariaPressed = state === this.#state;
      chip.hidden = !(total || state === this.#state || ALWAYS_OFFERED.includes(state));
      redraw(chip, total, () => [state, " ", span("muted", count(total))]);
    }
    this.#drawPage(inState(this.#state));
  }

  #drawPage(jobs) {
    const lastPage = Math.max(Math.ceil(jobs.length / PAGE_SIZE) - 1, 0);
    this.#page = Math.max(Math.min(this.#page, lastPage), 0);
    const first = this.#page * PAGE_SIZE;
    const shown = jobs.slice(first, first + PAGE_SIZE);
    const none = this.#jobs.size ? "No job matches." : "No jobs to show.";
    const range = `${count(first + 1)}–${count(first + shown.length)} of ${count(jobs.length)}`;
    byId("range").textContent = shown.length ? range : none;
    // Not `disabled`, which would drop the focus.
    byId("previous").ariaDisabled = this.#page === 0;
    byId("next").ariaDisabled = this.#page === lastPage;
    byId("previous").hidden = byId("next").hidden = lastPage === 0;

    const focused = document.activeElement;
    this.#rows = new Map(shown.map((job) => [job.key, this.#row(job)]));
    const rows = [...this.#rows.values()];
    const current = this.#body.rows;
    if (rows.length !== current.length || rows.some((row, index) => row !== current[index])) {
      this.#body.replaceChildren(...rows);
      if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    }
  }

  #row(job) {
    const row = this.#rows.get(job.key) ?? newRow();
    const [name, state, worker, created, why] = row.cells;
    const message = job.reason === "Running" ? "" : job.message;
    row.ariaCurrent = job.key === this.#chosen;
    row.className = job.warning ? "trouble" : "";
    name.firstChild.href = fragmentOf(job, this.#withSiblings.has(job.identity));
    redraw(name.firstChild, nameOf(job), () => [nameOf(job)]);
    redraw(name.lastChild, job.display_kind, () => [`${job.display_kind} · ${job.namespace}`]);
    const reason = job.warning && job.reason !== job.state ? job.reason : "";
    const place = this.#places.describe(job.key);
    redraw(state, [job.state, job.warning, reason, place], () => [
      stateBadge(job),
      place && element("small", { className: "place" }, place),
      reason && element("small", { title: reason }, reason),
    ]);
    redraw(worker, job.worker, () => [job.worker || span("muted", "–")]);
    redraw(created, age(job.created), () => [age(job.created)]);
    redraw(why, message, () => [element("div", { title: message }, message)]);
    return row;
  }
}

function newRow() {
  const link = element("a", {});
  const onclick = (event) => {
    if (event.target !== link && getSelection().isCollapsed) link.click();
  };
  const name = element("td", {}, link, element("small", { className: "muted" }));
  const cells = ["state", "worker", "age", "why"].map((className) => element("td", { className }));
  return element("tr", { onclick }, name, ...cells);
}

function offerWorkers(names, chosen) {
  const select = byId("worker");
  const offered = [...new Set([...names, chosen])].filter(Boolean);
  redraw(select, offered, () => [
    new Option("Any worker", ""),
    ...offered.map((name) => new Option(name, name)),
  ]);
  if (select.value !== chosen) select.value = chosen;
}

function repeated(items) {
  const [seen, again] = [new Set(), new Set()];
  for (const item of items) (seen.has(item) ? again : seen).add(item);
  return again;
}

// Failed jobs pile up, and have a filter of their own.
const isInTrouble = (job) => Boolean(job.warning) && job.state !== "Failed";

// Jobs in trouble first. Waiting jobs by place, or else by priority and then oldest first. The
// others newest first.
function byListingOrder(a, b) {
  const order = (x, y) => (x > y) - (x < y);
  const byTime = order(a.created, b.created);
  return (
    isInTrouble(b) - isInTrouble(a) ||
    STATES.indexOf(a.state) - STATES.indexOf(b.state) ||
    order(a.place, b.place) ||
    (a.state === "Waiting" ? b.priority - a.priority || byTime : -byTime) ||
    order(a.key, b.key)
  );
}
