// One job: its state, its Pods and what to do. Then its history, and how it was placed.

import { bar, byId, element, redraw, span, stateBadge } from "./dom.js";
import { amount, nameOf } from "./format.js";

const GONE = "There is no such job now. If it is submitted again, it shows here.";

// `details` is null until they have come.
export function drawDetails(job, details) {
  const gone = element("p", { className: "muted" }, GONE);
  redraw(byId("job-details"), [job, details], () => (job ? content(job, details) : [gone]));
}

function content(job, details) {
  return [
    element("div", { className: "title" }, element("h3", {}, nameOf(job)), stateBadge(job)),
    element("p", { className: "muted" }, `${job.display_kind} · ${job.namespace}`),
    element("p", { className: `message ${job.warning ? "trouble" : ""}` }, job.message),
    details?.drain && element("p", { className: "cordon" }, details.drain),
    job.advice && element("p", { className: "advice" }, job.advice),
    job.command && element("code", {}, job.command),
    ...(details ? sections(job, details) : []),
  ];
}

function sections(job, details) {
  const { problems, logs, answers, scores, refusals, ignored, evictions, history } = details;
  const pods = [
    job.pods && element("p", {}, job.pods),
    ...problems.map((each) => problem(each, job)),
  ];
  const best = Math.max(...scores.map((each) => each.total), 1);
  const caveat = scores.some((each) => each.note) ? " (room comes first)" : "";
  const facts = [
    ["Name", job.workload],
    ["Queue", `${job.queue}, at priority ${job.priority}`],
    ["Requests", listed(job.requests, (name, value) => `${name} ${amount(name, value)}`)],
    ["Evictions", listed(evictions, (reason, times) => `${times} (${reason})`)],
  ];
  return [
    section("In the queue", "dl", details.queued ? pairs(queued(details.queued)) : []),
    section("Pods", "div", pods.filter(Boolean)),
    section("Logs", "code", logs ? [logs] : []),
    section("Offered to", "dl", pairs(Object.entries(answers))),
    section("Ruled out", "dl", pairs(refusals.map(refusal))),
    section("History", "ol", history.map(step)),
    section(`Placement scores${caveat}`, "div", scores.map((each) => score(each, best))),
    section("Plugins passed over", "p", ignored ? [ignored] : []),
    section("Workload", "dl", job.workload ? pairs(facts.filter(([, value]) => value)) : []),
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

function queued(job) {
  const where = ({ worker, message }) => `${worker} reserves ${message}.`;
  const when = job.start_by ? `By ${new Date(job.start_by).toLocaleString()}. ` : "";
  const others = [...job.reserved_for_others.map(where), job.others_note].filter(Boolean);
  return [
    ["Place", job.place_note],
    ["Reserved", job.reservation && where(job.reservation)],
    ["Start", when + job.start_note],
    ...others.map((line, index) => [index ? "" : "For others", line]),
  ].filter(([, value]) => value);
}

function problem({ reason, count, pod, container, exit_code: exitCode, message }, job) {
  const isNew = !job.message.includes(message.replace(/[. ]+$/, ""));
  const facts = [
    count > 1 ? `${count} Pods${pod && `, such as ${pod}`}` : pod,
    container && `container ${container}`,
    Number.isInteger(exitCode) && `exit code ${exitCode}`,
  ];
  return element(
    "div",
    { className: "pod-problem" },
    element("strong", {}, reason),
    element("div", { className: "muted" }, facts.filter(Boolean).join(" · ")),
    isNew && element("div", {}, message),
  );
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
