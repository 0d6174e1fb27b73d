// The script's start in a notebook. It connects whenever Python looks for a page.

import { serve } from "./socket.js";

/** @typedef {{port: number, secret: string, search: number}} Invitation */

/** Through the Jupyter server, which checks the login; or directly, if that is on this machine. @param {number} port */
function addresses(port) {
  const { baseUrl = "/" } = JSON.parse(document.getElementById("jupyter-config-data")?.textContent ?? "{}");
  const proxied = new URL(`${baseUrl}proxy/${port}/socket`, location.href).href.replace(/^http/, "ws");
  const isLocal = ["localhost", "127.0.0.1"].includes(location.hostname);
  return isLocal ? [proxied, `ws://127.0.0.1:${port}/socket`] : [proxied];
}

export default {
  /** @param {{model: {on(event: string, listener: (invitation: Invitation) => void): void}}} widget */
  initialize({ model }) {
    let answered = 0;
    /** @type {WebSocket | undefined} */
    let socket;
    model.on("msg:custom", async ({ port, secret, search }) => {
      if (search === answered) return;
      answered = search;
      socket?.close(); // Python has given it up, or it would not be looking
      for (const address of addresses(port)) {
        if (search !== answered || (await serve((socket = new WebSocket(address)), secret))) return;
      }
    });
    return () => socket?.close();
  },
};
