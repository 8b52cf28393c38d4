// The jobs and their filters. However many there are, one page of them is in the document.

import { badge, byId, element, redraw, span } from "./dom.js";
import { age, count, nameOf } from "./format.js";

const PAGE_SIZE = 50;
const STATES = ["Waiting", "Starting", "Running", "Stopped", "Failed", "Succeeded"];
const ALWAYS_OFFERED = ["All", "Waiting", "Running"];

export class JobTable {
  #jobs = new Map();
  #sorted = [];
  #rows = new Map();
  #chips = new Map();
  #state = "All";
  #page = 0;
  #chosen = "";
  #body = byId("jobs").tBodies[0];

  constructor() {
    for (const state of ["All", ...STATES]) {
      const onclick = () => this.#filter(state);
      this.#chips.set(state, element("button", { type: "button", onclick }));
    }
    byId("states").append(...this.#chips.values());
    byId("search").oninput = byId("worker").onchange = () => this.#filter(this.#state);
    byId("previous").onclick = () => this.#movePage(-1);
    byId("next").onclick = () => this.#movePage(1);
    this.#body.onkeydown = (event) => this.#moveFocus(event);
  }

  get(key) {
    return this.#jobs.get(key);
  }

  update({ complete, jobs, workers }) {
    const changes = Object.entries(jobs);
    if (complete) this.#jobs.clear();
    for (const [key, job] of changes) {
      if (job) this.#jobs.set(key, { ...job, key, words: wordsOf(job) });
      else this.#jobs.delete(key);
    }
    if (complete || changes.length) this.#sorted = [...this.#jobs.values()].sort(byListingOrder);
    offerWorkers(workers.map((worker) => worker.name));
    this.#draw();
  }

  choose(key) {
    this.#chosen = key;
    this.#draw();
  }

  focus(key) {
    (this.#rows.get(key)?.querySelector("a") ?? byId("search")).focus();
  }

  #filter(state) {
    this.#state = state;
    this.#page = 0;
    this.#draw();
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
    const terms = byId("search").value.toLowerCase().split(/\s+/);
    const worker = byId("worker").value;
    const found = this.#sorted.filter(
      (job) =>
        terms.every((term) => job.words.includes(term)) &&
        (!worker || job.worker === worker || job.nominees.includes(worker)),
    );
    const inState = (state) => found.filter((job) => state === "All" || job.state === state);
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
    const row = this.#rows.get(job.key) ?? newRow(job.key);
    const [name, state, worker, created, why] = row.cells;
    const message = job.reason === "Running" ? "" : job.message;
    row.ariaCurrent = job.key === this.#chosen;
    redraw(name.firstChild, nameOf(job), () => [nameOf(job)]);
    redraw(name.lastChild, job.kind, () => [`${job.kind} · ${job.namespace}`]);
    redraw(state, job.state, () => [badge(job.state)]);
    redraw(worker, job.worker, () => [job.worker || span("muted", "–")]);
    redraw(created, age(job.created), () => [age(job.created)]);
    redraw(why, message, () => [element("div", { title: message }, message)]);
    return row;
  }
}

function newRow(key) {
  const link = element("a", { href: `#${key}` });
  const onclick = (event) => {
    if (event.target !== link && getSelection().isCollapsed) link.click();
  };
  const name = element("td", {}, link, element("small", { className: "muted" }));
  const cells = ["state", "worker", "age", "why"].map((className) => element("td", { className }));
  return element("tr", { onclick }, name, ...cells);
}

function offerWorkers(names) {
  const select = byId("worker");
  const chosen = select.value;
  const offered = [...new Set([...names, chosen])].filter(Boolean);
  redraw(select, offered, () => [
    new Option("Any worker", ""),
    ...offered.map((name) => new Option(name, name, false, name === chosen)),
  ]);
}

function wordsOf(job) {
  const { namespace, kind, queue, worker, reason, message } = job;
  const words = [`${namespace}/${nameOf(job)}`, kind, queue, worker, reason, message];
  return words.join(" ").toLowerCase();
}

// Waiting jobs by priority and then oldest first, and the others newest first.
function byListingOrder(a, b) {
  const order = (x, y) => (x > y) - (x < y);
  const byTime = order(a.created, b.created);
  return (
    STATES.indexOf(a.state) - STATES.indexOf(b.state) ||
    (a.state === "Waiting" ? b.priority - a.priority || byTime : -byTime) ||
    order(a.key, b.key)
  );
}
