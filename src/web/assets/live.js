// Asks for the page again and again, and replaces the parts that have changed.

const PAUSE_MS = 2000;
const PATIENCE_MS = 15000;

/** @type {(page: Document) => Element[]} */
const partsOf = (page) => [...page.querySelectorAll("#revision, main > [id]")];

/** Each part as the server last sent it, since a reader may have opened or typed in ours. */
const served = new Map(partsOf(document).map((part) => [part.id, part.outerHTML]));

/** @type {(part: Element) => boolean} */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && selection.containsNode(part, true);
  return isSelected || part.querySelector(":popover-open, input:focus") !== null;
}

/** @type {(page: Document) => boolean} Says whether all of it is now shown. */
function show(page) {
  const parts = partsOf(page);
  if (parts.map((part) => part.id).join() !== [...served.keys()].join()) {
    location.reload();
    return true;
  }
  let isWhole = true;
  for (const part of parts.filter((part) => served.get(part.id) !== part.outerHTML)) {
    const shown = document.getElementById(part.id);
    if (shown === null || isInUse(shown)) {
      isWhole = false;
      continue;
    }
    served.set(part.id, part.outerHTML);
    const open = [...shown.querySelectorAll("details[open]")].map((details) => details.id);
    for (const details of part.querySelectorAll("details")) {
      details.open = open.includes(details.id);
    }
    shown.replaceWith(part);
  }
  return isWhole;
}

/** @type {(tag: string) => Promise<string>} Takes and gives the ETag of what is shown. */
async function refresh(tag) {
  // Not `href`, which may hold a login that `fetch` refuses.
  const answer = await fetch(location.origin + location.pathname + location.search, {
    headers: { "If-None-Match": tag },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const newTag = answer.headers.get("ETag");
  if (answer.status === 304) return tag;
  if (newTag === null) throw new Error(answer.statusText);
  return show(new DOMParser().parseFromString(await answer.text(), "text/html")) ? newTag : "";
}

/** @type {(state: "live" | "offline") => void} */
function tell(state) {
  const sign = document.getElementById("connection");
  if (sign !== null && sign.textContent !== state) {
    sign.textContent = state;
    sign.className = `badge ${state === "live" ? "good" : "bad"}`;
  }
}

/** @type {() => Promise<never>} */
async function follow() {
  let tag = "";
  tell("live");
  for (;;) {
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    if (document.hidden) continue;
    try {
      tag = await refresh(tag);
      tell("live");
    } catch {
      tell("offline");
    }
  }
}

void follow();
