// Names, amounts and ages, spelled as the commands spell them.

const IN_BYTES = /^(memory|ephemeral-storage|hugepages-)/;
const SUFFIXES = ["", "Ki", "Mi", "Gi", "Ti", "Pi"];
const UNITS = [["d", 86400], ["h", 3600], ["m", 60]];

export const STATES = ["Waiting", "Starting", "Running", "Stopped", "Failed", "Succeeded"];

export const nameOf = (job) => (job.part ? `${job.name} (${job.part})` : job.name);

export const count = (number) => number.toLocaleString("en");

export function amount(resource, value) {
  if (!IN_BYTES.test(resource) || value < 1024) return String(Number(value.toFixed(3)));
  const power = SUFFIXES.findLastIndex((_, each) => value >= 1024 ** each);
  return Number((value / 1024 ** power).toFixed(1)) + SUFFIXES[power];
}

export function age(time) {
  const seconds = Math.max(Math.floor((Date.now() - Date.parse(time)) / 1000), 0);
  const [unit, length] = UNITS.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return Math.floor(seconds / length) + unit;
}
