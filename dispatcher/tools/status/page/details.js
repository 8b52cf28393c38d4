// One job: where it is or why it waits, how it was placed, and its history.

import { badge, bar, byId, element, redraw, span } from "./dom.js";
import { amount, nameOf } from "./format.js";

// `details` is null until they have come.
export function drawDetails(job, details) {
  const gone = element("p", { className: "muted" }, "There is no such job any more.");
  redraw(byId("job-details"), [job, details], () => (job ? content(job, details) : [gone]));
}

function content(job, details) {
  return [
    element("div", { className: "title" }, element("h3", {}, nameOf(job)), badge(job.state)),
    element("p", { className: "muted" }, `${job.kind} · ${job.namespace}`),
    element("p", { className: "message" }, job.message),
    job.advice && element("p", { className: "muted" }, job.advice),
    ...(details ? sections(job, details) : []),
  ];
}

function sections(job, { answers, scores, refusals, ignored, evictions, history }) {
  const best = Math.max(...scores.map((each) => each.total), 1);
  const caveat = scores.some((each) => each.note) ? " (room comes first)" : "";
  const facts = [
    ["Name", job.workload],
    ["Queue", `${job.queue}, at priority ${job.priority}`],
    ["Requests", listed(job.requests, (name, value) => `${name} ${amount(name, value)}`)],
    ["Evictions", listed(evictions, (reason, times) => `${times} (${reason})`)],
  ];
  return [
    section("Offered to", "dl", pairs(Object.entries(answers))),
    section(`Placement scores${caveat}`, "div", scores.map((each) => score(each, best))),
    section("Ruled out", "dl", pairs(refusals.map(refusal))),
    section("Plugins passed over", "p", ignored ? [ignored] : []),
    section("History", "ol", history.map(step)),
    section("Workload", "dl", pairs(facts.filter(([, value]) => value))),
  ];
}

function section(heading, tag, children) {
  if (!children.length) return null;
  return element("section", {}, element("h4", {}, heading), element(tag, {}, ...children));
}

function pairs(entries) {
  return entries.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
}

function listed(object, spell) {
  return Object.entries(object).map(([key, value]) => spell(key, value)).join(", ");
}

function score({ worker, total, plugins, note }, best) {
  const parts = listed(plugins, (plugin, points) => `${plugin} ${points}`);
  return element(
    "div",
    { className: "quota score" },
    span("", worker, " ", element("small", { className: "muted" }, parts, note && `; ${note}`)),
    span("figures", total),
    bar(total / best, `Score of ${worker}`, note ? "idle" : ""),
  );
}

function refusal({ reason, count, workers }) {
  const rest = count - workers.length;
  return [[...workers, ...(rest ? [`${rest} more`] : [])].join(", "), reason];
}

function step({ time, reason, message, warning, count }) {
  const moment = new Date(time);
  const isToday = moment.toDateString() === new Date().toDateString();
  const when = isToday ? moment.toLocaleTimeString() : moment.toLocaleString();
  return element(
    "li",
    { className: warning ? "warning" : "" },
    element("time", { className: "muted", dateTime: time }, when),
    element("strong", {}, reason),
    element("div", { className: "muted" }, message, count > 1 && ` (${count} times)`),
  );
}
