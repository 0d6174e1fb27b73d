// The script's start in the page at `link.url`. The secret comes after the "#", which browsers send to no server.

import { serve } from "./socket.js";

const RETRY_MS = 1000;

/** @param {string} sentence */
function show(sentence) {
  /** @type {HTMLElement} */ (document.getElementById("status")).textContent = sentence;
}

const address = new URL("socket", location.href).href.replace(/^http/, "ws");
addEventListener("hashchange", () => location.reload()); // a corrected address would not load the page by itself
let outcome;
while ((outcome = await serve(new WebSocket(address), location.hash.slice(1), show)) === "ended") {
  show("Connecting again.");
  await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
}
if (outcome === "unreachable") show("Python has closed the link.");
