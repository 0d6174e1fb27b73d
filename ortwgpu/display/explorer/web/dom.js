/** @import { Badge } from "./types.js" */
/** @typedef {Node | string | null | undefined | false} Child */

/**
 * Makes an element. Strings become text, never markup, so names from a model are safe.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, any>} [properties] Those with a dash in their name, and `style`, are attributes.
 * @param {...Child} children
 */
export function make(tag, properties = {}, ...children) {
  const element = fill(document.createElement(tag), ...children);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "style") element.setAttribute(name, value);
    else Reflect.set(element, name, value);
  }
  return element;
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return parent;
}

/**
 * Fills a parent again. What the reader had unfolded stays so, and the focus goes back to the control with the same
 * label, or else to the parent.
 * @param {HTMLElement} parent
 * @param {...Child} children
 */
export function refill(parent, ...children) {
  const label = (/** @type {Element} */ control) => control.ariaLabel ?? control.textContent;
  const focused = parent.querySelector(":focus");
  // A heading's counts may have changed.
  const topic = (/** @type {Element} */ fold) => fold.querySelector("summary")?.textContent.match(/[a-z][a-z ]*/i)?.[0];
  const wasOpen = new Map([...parent.querySelectorAll("details")].map((fold) => [topic(fold), fold.open]));
  fill(parent, ...children);
  for (const fold of parent.querySelectorAll("details")) fold.open = wasOpen.get(topic(fold)) ?? fold.open;
  if (!focused) return;
  const controls = /** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll(":enabled"));
  parent.tabIndex = -1;
  ([...controls].find((control) => label(control) === label(focused)) ?? parent).focus({ preventScroll: true });
}

/** @param {string} html Markup from Python's templates, which have escaped every name. */
export function fromPython(html) {
  const element = make("div", { innerHTML: html });
  for (const code of element.querySelectorAll("pre")) {
    code.before(make("div", { className: "copy" }, copyButton("Copy", () => code.textContent)));
  }
  return element;
}

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const element = button(label, () => {
    const put = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text());
      event.preventDefault();
      event.stopPropagation();
    };
    // navigator.clipboard is missing on a hub without HTTPS.
    window.addEventListener("copy", put, { capture: true });
    element.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    window.removeEventListener("copy", put, { capture: true });
    setTimeout(() => (element.textContent = label), 1500);
  });
  return element;
}

/**
 * @param {Child} content
 * @param {() => void} onclick
 * @param {Record<string, any>} [properties]
 */
export const button = (content, onclick, properties = {}) =>
  make("button", { type: "button", onclick, ...properties }, content);

/** @param {Badge} badge */
export const badge = ({ label, colour }) => make("span", { className: "badge", style: `--colour:${colour}` }, label);

/** @param {...Child} content */
export const muted = (...content) => make("span", { className: "muted" }, ...content);

/** @param {number} microseconds */
export function duration(microseconds) {
  const [size, unit] = microseconds >= 999500 ? [1e6, "s"] : microseconds >= 999.5 ? [1e3, "ms"] : [1, "µs"];
  return `${Number((microseconds / size).toPrecision(3))} ${unit}`;
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => Iterable<string>} keysOf An item joins the group of each of its keys.
 */
export function grouped(items, keysOf) {
  /** @type {Map<string, Item[]>} */
  const groups = new Map();
  for (const item of items) {
    for (const key of keysOf(item)) {
      const group = groups.get(key);
      if (group) group.push(item);
      else groups.set(key, [item]);
    }
  }
  return groups;
}
