import { badge, button, make, muted } from "./dom.js";
/** @import { Link } from "./link.js" */
/** @import { Remedy } from "./types.js" */

const ABOUT = "A click calls repair. It uses this rule and the exact ones wherever they help, and checks the result.";

/**
 * @param {Link} link
 * @param {Remedy[]} remedies
 * @param {boolean} [areProven] Whether a repair has seen them help.
 */
export function remedyList(link, remedies, areProven = false) {
  if (!remedies.length) return make("div", {}, muted("No rule is left to try for it."));
  const rows = remedies.map((remedy, index) => {
    const apply = button(`Apply ${remedy.rule}`, () => link.add("repairs", [remedy.rule]));
    apply.classList.toggle("main", index === 0 && !areProven);
    const kind = Object.assign(badge(remedy), { title: remedy.meaning });
    return make("div", { className: "remedy" }, apply, " ", kind, " ", remedy.sentence);
  });
  return make("div", {}, ...rows, !areProven && muted(ABOUT));
}
