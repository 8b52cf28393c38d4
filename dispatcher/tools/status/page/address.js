// The page's address has the filters in its query and the chosen job in its fragment, so that a
// reload or a bookmark keeps both. A job is named as in #team/job/train, and not by its Workload,
// which gets another name each time the job is submitted.

const WORKLOAD_HASH = /-[0-9a-f]{5}$/;

export const identityOf = ({ namespace, display_kind: kind, name }) =>
  `${namespace}/${kind.toLowerCase().replaceAll(" ", "")}/${name}`;

// The Workload is added only to tell apart the parts of one job.
export const fragmentOf = (job, hasSiblings) =>
  `#${job.identity}${hasSiblings ? `/${job.workload}` : ""}`;

export const chosenPath = () => location.hash.slice(1);

// A path may also be NAMESPACE/WORKLOAD. If its Workload is gone, the job's newest stands in.
export function findJob(jobs, path) {
  const [namespace, ...rest] = path.split("/");
  const identity = [namespace, ...rest.slice(0, 2)].join("/");
  const stem = rest[0]?.replace(WORKLOAD_HASH, "");
  const found = jobs.filter((job) =>
    rest.length > 1
      ? job.identity === identity
      : job.namespace === namespace && job.workload.replace(WORKLOAD_HASH, "") === stem,
  );
  const newest = found.reduce((a, b) => (b.created > a.created ? b : a), found[0]);
  return (rest.length !== 2 && found.find((job) => job.workload === rest.at(-1))) || newest;
}

export const readFilters = () => Object.fromEntries(new URLSearchParams(location.search));

export function writeFilters(filters) {
  const address = new URL(location);
  address.search = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  history.replaceState(null, "", address);
}

export function forgetChoice() {
  history.pushState(null, "", location.pathname + location.search); // "#" would scroll to the top
}
