// The script's start in a notebook. It connects once; to look for a page again, Python sends another widget.

import { serve } from "./socket.js";

/** @typedef {{port: number, secret: string}} Invitation */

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
    /** @type {WebSocket | undefined} */
    let socket;
    let isClosed = false;
    model.on("msg:custom", async ({ port, secret }) => {
      if (socket) return;
      for (const address of addresses(port)) {
        if (isClosed || (await serve((socket = new WebSocket(address)), secret)) !== "unreachable") return;
      }
    });
    return () => {
      isClosed = true;
      socket?.close();
    };
  },
};
