// Builds elements. A string only ever becomes a text node, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const span = (className, ...children) => element("span", { className }, ...children);

export const badge = (word) => span(`badge ${word.toLowerCase()}`, word);

// A job that is in trouble does not get the calm colour of its state.
export const stateBadge = ({ state, warning }) =>
  span(`badge ${state.toLowerCase()} ${warning ? "trouble" : ""}`, state);

// `reserved` is a further share, drawn after the first.
export function bar(share, label, className = "", reserved = 0) {
  const percent = Math.round(100 * Math.min(share, 1));
  const fill = element("div", {});
  fill.style.width = `${percent}%`;
  const kept = reserved > 0 && element("span", {});
  if (kept) kept.style.width = `${100 * reserved}%`;
  const meter = { role: "meter", ariaLabel: label, ariaValueNow: percent };
  return element("div", { className: `bar ${className}`, ...meter }, fill, kept);
}

const drawn = new WeakMap();

// Leaves the node alone while its data are the same, so that focus and selected text stay.
export function redraw(node, data, children) {
  const signature = JSON.stringify(data);
  if (drawn.get(node) === signature) return;
  drawn.set(node, signature);
  node.replaceChildren(...children().filter(Boolean));
}
