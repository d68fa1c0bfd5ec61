// Keep the page up to date: ask over a socket for its next copy, show it, and ask again.
import { heldIds, show } from "./morph.js";

const SILENCE_MS = 20_000; // The server answers every few seconds, so a socket this quiet is dead.
const ACCESS_IN_DOUBT = 4403;
const app = document.getElementById("app");
const status = document.getElementById("connection");
let socket, watchdog, wish, latest;
let failures = 0, turn = 0;

// Fetch the page at once, such as after something that the reader did.
export async function refresh({ gently = false } = {}) {
  const url = app.dataset.live;
  if (!url || (gently && latest)) return;
  const mine = (latest = {});
  const held = gently ? heldIds().slice(0, 150) : []; // Proxies refuse a long header.
  const headers = { "HX-Request": "true", "X-Refresh": "true", "X-Held": held.join(" ") };
  try {
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(SILENCE_MS) });
    const html = await response.text();
    if (mine !== latest || url !== app.dataset.live) return;
    if (response.headers.has("HX-Refresh")) location.reload();
    else take(response.status, html, gently);
  } catch {
    report(false);
  } finally {
    if (mine === latest) {
      latest = null;
      ask({ afresh: true });
    }
  }
}

export function ask({ afresh = false } = {}) {
  clearTimeout(watchdog);
  if (document.hidden || socket?.readyState !== WebSocket.OPEN) return;
  const [url, held] = [app.dataset.live, heldIds()];
  if (afresh || url !== wish?.url || `${held}` !== `${wish.held}`) wish = { url, held, turn: ++turn };
  socket.send(JSON.stringify(wish));
  watchdog = setTimeout(reconnect, SILENCE_MS);
}

function hear({ data }) {
  const [head, answered, code] = data.match(/^(\d+) (\d+)\n/);
  if (Number(answered) !== turn || latest) return; // What supersedes it is on its way.
  // The reader may have just come to rows that this copy has left out.
  if (heldIds().every((id) => wish.held.includes(id) || data.includes(id))) take(Number(code), data.slice(head.length), true);
  failures = 0;
  ask();
}

function take(code, html, gently) {
  // What the page shows may have gone because the reader asked for that, and is about to be taken elsewhere.
  if (document.querySelector("[data-leaves].htmx-request")) return;
  if (code === 404) location.reload();
  else if (code === 200) show(html, { gently });
  report(code === 200 && socket.readyState === WebSocket.OPEN);
}

function report(isLive) {
  const text = isLive ? "Live" : "Reconnecting…";
  if (status.textContent !== text) status.textContent = text;
  status.className = isLive ? "live" : "lost";
}

function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/live/`);
  socket.onopen = () => ask({ afresh: true });
  socket.onmessage = hear;
  socket.onclose = reconnect; // Whatever the code: a server or a proxy may close it "normally" at any time.
}

function reconnect(event) {
  if (event?.code === ACCESS_IN_DOUBT) failures = 4;
  clearTimeout(watchdog);
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.close();
  report(false);
  // If it is the sign-in that has ended, or a proxy refuses sockets, only a request can tell.
  if (failures && !document.hidden) refresh({ gently: true });
  setTimeout(connect, Math.min(250 * 2 ** failures++, 4000) * (0.5 + Math.random()));
}

if (app.dataset.live) {
  connect();
  document.addEventListener("visibilitychange", () => ask({ afresh: true }));
}
