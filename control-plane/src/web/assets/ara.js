// Updates pages in the background. Every page and form also works without this script.
"use strict";

const REFRESH_INTERVAL_MS = 1500;
const RUN_REFRESH_INTERVAL_MS = 700;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Returns the parsed page at `url`, or null if the request fails.
// On HTTP 401 the page reloads, so that a signed-out user sees the sign-in page instead of stale content.
async function fetchPage(url) {
  const response = await fetch(url).catch(() => null);
  if (response?.status === 401) location.reload();
  const text = response?.ok && (await response.text().catch(() => null));
  document.getElementById("offline-warning").hidden = Boolean(text) || response?.status < 500;
  return text ? new DOMParser().parseFromString(text, "text/html") : null;
}

// Returns the markup of `element` without what differs between two renderings of the same data.
function getSignature(element) {
  const markup = `${element.hasAttribute("data-live")} ${element.innerHTML}`;
  return markup.replace(/<time.*?<\/time>|<input [^>]*name="form_id"[^>]*>|(?<=<details[^>]*) open=""/g, "");
}

// Updates `current` to match `updated`. If only timestamps differ, the elements are kept,
// so that a click, the focus or a text selection is not interrupted.
function updateRegion(current, updated) {
  if (!updated) return;
  if (getSignature(current) !== getSignature(updated)) return replaceRegion(current, updated);
  const times = updated.querySelectorAll("time");
  current.querySelectorAll("time").forEach((time, index) => (time.textContent = times[index].textContent));
}

// Replaces `current` with `updated`, and restores the focus to the same link, or the same button of the same form.
function replaceRegion(current, updated) {
  const getControlKey = (control) => `${control.form?.getAttribute("action")} ${control.outerHTML}`;
  const focusedKey = current.contains(document.activeElement) && getControlKey(document.activeElement);
  updated.classList.add("settling");
  current.replaceWith(updated);
  if (!focusedKey) return;
  const controls = [...updated.querySelectorAll("a, button")];
  controls.find((control) => getControlKey(control) === focusedKey)?.focus({ preventScroll: true });
}

// Polls the page while it has a `data-live` region. A `data-also` region is updated too, but does not cause polling.
async function pollLiveRegions() {
  while (document.querySelector("[data-live]")) {
    await sleep(REFRESH_INTERVAL_MS);
    const page = document.hidden ? null : await fetchPage(location.href);
    for (const region of document.querySelectorAll("[data-live], [data-also]")) {
      updateRegion(region, page?.getElementById(region.id));
    }
  }
}

// Updates the blocks of `eventLog` that differ from those of `updated`, and keeps expanded what the user expanded.
function updateEventLog(eventLog, updated) {
  const [currentBlocks, updatedBlocks] = [[...eventLog.children], [...updated.children]];
  updatedBlocks.forEach((block, index) => {
    const current = currentBlocks[index];
    if (!current) return eventLog.append(block);
    if (getSignature(current) === getSignature(block)) return;
    const details = block.querySelectorAll("details");
    current.querySelectorAll("details").forEach(({ open }, position) => details[position]?.toggleAttribute("open", open));
    current.replaceWith(block);
  });
  currentBlocks.slice(updatedBlocks.length).forEach((block) => block.remove());
}

// Polls a run until a response has no `data-next` URL.
async function pollRunEvents(eventLog) {
  let nextUrl = eventLog.dataset.next;
  while (nextUrl) {
    await sleep(RUN_REFRESH_INTERVAL_MS);
    const page = document.hidden ? null : await fetchPage(nextUrl);
    if (!page) continue;
    const isScrolledToBottom = innerHeight + scrollY >= document.body.scrollHeight - 40;
    const updated = page.getElementById("events");
    nextUrl = updated.dataset.next;
    updateEventLog(eventLog, updated);
    for (const id of ["status", "approval-count"]) updateRegion(document.getElementById(id), page.getElementById(id));
    if (isScrolledToBottom) scrollTo(0, document.body.scrollHeight);
  }
  document.getElementById("run-options")?.removeAttribute("disabled");
}

addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("click", async ({ target }) => {
  const source = document.getElementById(target.dataset?.copy);
  if (!source) return;
  getSelection().selectAllChildren(source);
  await navigator.clipboard?.writeText(source.textContent).then(() => (target.textContent = "Copied"));
});

// A directory's checkbox sets those that it contains. Clearing one of those clears the directory's.
addEventListener("change", ({ target }) => {
  if (!target.name?.startsWith("unsure")) return;
  const contains = (group, member) => group.name === "unsure_prefix" && member.value.startsWith(group.value);
  for (const checkbox of target.form.querySelectorAll("[type=checkbox]")) {
    if (contains(target, checkbox)) checkbox.checked = target.checked;
    else if (contains(checkbox, target) && !target.checked) checkbox.checked = false;
  }
});

// After a form, a reload and the polling request the page itself, not the form's URL.
const canonicalLink = document.querySelector("link[rel=canonical]");
if (canonicalLink) history.replaceState(null, "", canonicalLink.href);
if (performance.getEntriesByType("navigation")[0]?.redirectCount) document.body.classList.add("settling");

// A sign-in link is single-use, so a reload must not request it again.
if (location.pathname.includes("/signin/")) history.replaceState(null, "", document.baseURI);

pollLiveRegions();
document.querySelectorAll("#events").forEach(pollRunEvents);
