// Which jobs a search finds. Each of its terms must match.

import { STATES, nameOf } from "./format.js";

export function wordsOf(job) {
  const { namespace, display_kind: kind, workload, queue, worker, state, reason, message } = job;
  const words = [`${namespace}/${nameOf(job)}`, kind, workload, queue, worker, state, reason];
  return [...words, message].join(" ").toLowerCase();
}

export function matcher(search) {
  const tests = search.toLowerCase().split(/\s+/).filter(Boolean).map(testOf);
  return (job) => tests.every((test) => test(job));
}

function testOf(term) {
  // Messages use these words too, as in "1 Pod is not running".
  const state = STATES.find((each) => each.toLowerCase() === term);
  if (state) return (job) => job.state === state || job.name.includes(term);
  // As kubectl writes it: job/train, jobs/train or job.batch/train.
  const [, kind, name] = /^([a-z]+)[^/]*\/(.*)$/.exec(term) ?? [];
  if (!kind) return (job) => job.words.includes(term);
  const is = (other) => kind === other || kind === `${other}s`;
  return (job) =>
    job.words.includes(term) ||
    (is(job.identity.split(/[/.]/)[1]) && job.name.startsWith(name)) ||
    (is("workload") && job.workload.startsWith(name));
}
