// Comforts only: every page and form works without this file.
"use strict";

const REFRESH_MS = 5000;
const PREVIEW_AFTER_MS = 400;
const one = (selector) => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const idOf = (node) => node.getAttribute("id"); // A form's `id` property is its fields of that name.
const parsed = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

// The session. A form is sent only while there is one, and the page says so when it falls behind.

let trouble = "";
let sending = false; // Meanwhile nothing on the page is replaced, so what is sent is what was seen.
let cleared = null; // The form that may go.

function showTrouble(cause) {
  trouble = cause;
  document.body.classList.toggle("behind", Boolean(cause));
  for (const notice of all("#trouble > *")) notice.hidden = notice.dataset.about !== cause;
}

// Resolves to the trouble, if there is any. A host answers a stranger with a redirect to its own sign-in.
async function checkSession() {
  try {
    const response = await fetch(document.body.dataset.session, { redirect: "manual" });
    if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return "signed-out";
    if (!response.ok) return "unreachable";
    const page = await parsed(response);
    const token = page.querySelector("main input[type=hidden]");
    if (!token) return "signed-out";
    // A new session may be another user's, and have another token.
    for (const field of all(`input[name=${token.name}]`)) field.value = token.value;
    one(".user").replaceWith(page.querySelector(".user"));
    return "";
  } catch {
    return "unreachable";
  }
}

// Resolves to null, having said why, unless the answer is a page with an element of that id.
async function fetchPage(address, id, options) {
  const page = await fetch(address, { redirect: "manual", ...options }).then(parsed).catch(() => null);
  const isGood = Boolean(page?.getElementById(id));
  showTrouble(isGood ? "" : (await checkSession()) || "stale");
  return isGood ? page : null;
}

function showBusy(button) {
  if (!button?.dataset.busy) return;
  const label = button.textContent;
  Object.assign(button, { disabled: true, textContent: button.dataset.busy });
  addEventListener("pageshow", () => Object.assign(button, { disabled: false, textContent: label }), { once: true });
}

async function sendIfSignedIn(form, submitter) {
  sending = true;
  showTrouble(await checkSession());
  if (!trouble) {
    cleared = form;
    form.requestSubmit(submitter);
    cleared = null;
    showBusy(submitter);
  }
  sending = false;
}

function holdBack(event) {
  const { target: form, submitter } = event;
  if (form.method !== "post" || !form.closest("main") || form === cleared) return;
  event.preventDefault();
  if (!sending) sendIfSignedIn(form, submitter);
}

async function catchUp() {
  if (!["signed-out", "unreachable"].includes(trouble)) return;
  showTrouble(await checkSession());
  if (!trouble && one("[data-previews]")) previewSoon(one("[data-previews]"));
}

if (document.body.dataset.session) document.addEventListener("submit", holdBack);
addEventListener("focus", catchUp);

// Back and Reload then fetch the page, where they would have offered to send its form again.
if ("address" in document.body.dataset) history.replaceState(null, "", document.body.dataset.address || location.href);

// Ticks

const ticks = () => all("#list input[name=id]");
const takesAll = () => Boolean(one("#list input[name=all]")?.checked);
const isSelecting = () => takesAll() || ticks().some((tick) => tick.checked);

function showTicks() {
  const page = one("#tick-page");
  if (!page) return;
  const count = ticks().filter((tick) => tick.checked).length;
  page.hidden = false;
  page.checked = count === ticks().length;
  page.indeterminate = count > 0 && !page.checked;
  for (const button of all("[data-needs-ticks]")) button.disabled = !isSelecting();
  const chosen = takesAll() ? "All that match, on every page." : `${count} ticked.`;
  one("#ticked").textContent = isSelecting() ? chosen : "Tick executions to act on them.";
}

document.addEventListener("change", ({ target }) => {
  if (!target.closest("#list")) return;
  if (target.id === "tick-page" || target.name === "all") for (const tick of ticks()) tick.checked = target.checked;
  if (!target.checked) one("#list input[name=all]").checked = false;
  showTicks();
  showLive();
});

// Regions marked data-live refresh themselves, and with them those marked data-refreshed.
// Nothing moves while it is ticked, typed in or its text is selected.

let paused = false;
const regions = () => all("[data-live], [data-refreshed]");
const served = new Map(regions().map((region) => [idOf(region), region.outerHTML]));

function showLive() {
  const button = one("#live");
  if (!button) return;
  const still = paused || isSelecting();
  button.hidden = !one("[data-live]");
  button.textContent = paused ? "Paused" : still ? "Paused while you tick" : "Live";
  button.title = paused ? "Refresh by itself again" : "Stop refreshing";
  button.classList.toggle("succeeded", !still);
}

function replace(region, fresh) {
  const html = fresh.outerHTML;
  const selection = getSelection();
  if (html === served.get(idOf(region)) || (!selection.isCollapsed && selection.containsNode(region, true))) return;
  if (all("textarea", region).some((field) => field.value || field === document.activeElement)) return;
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const identity = (node) => [node.tagName, idOf(node.closest("[id]")), node.name, node.getAttribute("href"), node.name && node.value].join();
  const twin = focused && all(focused.tagName, fresh).find((node) => identity(node) === identity(focused));
  if (focused && !twin && idOf(region) === "list") return;
  const open = new Map(all("details[id]", region).map((details) => [details.id, details.open]));
  for (const details of all("details[id]", fresh)) details.open = open.get(details.id) ?? details.open;
  served.set(idOf(region), html);
  region.replaceWith(fresh);
  twin?.focus({ preventScroll: true });
}

async function refresh() {
  const live = one("[data-live]");
  if (live && !paused && !document.hidden && !isSelecting()) {
    const page = await fetchPage(location.href, idOf(live));
    for (const region of page && !sending && !isSelecting() ? regions() : []) {
      const fresh = page.getElementById(idOf(region));
      if (fresh) replace(region, fresh);
    }
    showTicks();
    showLive();
  } else await catchUp();
  setTimeout(refresh, REFRESH_MS);
}

one("#live")?.addEventListener("click", () => {
  paused = !paused;
  showLive();
});

// A form marked data-previews previews itself as it is edited. Its regions marked data-previewed are replaced.

function showSections() {
  for (const section of all("[data-section]"))
    for (const part of all(`[data-part-of="${section.name}"]`)) part.hidden = !section.checked;
  const action = one("input[name=action]:checked")?.value;
  for (const part of all("[data-only-for]")) part.hidden = part.dataset.onlyFor !== action;
}

async function preview(form, isLatest) {
  const fields = new FormData(form);
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  const page = await fetchPage(form.getAttribute("action"), "preview", { method: "POST", body });
  if (!page || !isLatest() || sending) return;
  for (const region of all("[data-previewed]", form)) region.replaceWith(page.getElementById(idOf(region)) ?? region);
  for (const field of all(".field > [name]", form)) field.ariaInvalid = field.nextElementSibling.textContent ? "true" : null;
  for (const file of all("[data-fills]", form).filter((each) => each.value)) {
    document.getElementById(file.dataset.fills).value = page.getElementById(file.dataset.fills).value;
    if (!file.ariaInvalid) file.value = "";
  }
}

let previewTimer;
function previewSoon(form) {
  clearTimeout(previewTimer);
  const mine = (previewTimer = setTimeout(() => preview(form, () => mine === previewTimer), PREVIEW_AFTER_MS));
}

one("[data-previews]")?.addEventListener("input", ({ currentTarget: form, target }) => {
  if (target.name === "note" && !target.ariaInvalid) return;
  showSections();
  previewSoon(form);
});

// Keys: / searches, j and k move through a list, x ticks.

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) return;
  const rows = all("[data-row]");
  const row = event.target.closest("tr");
  const at = rows.findIndex((link) => row?.contains(link));
  const act = {
    "/": () => one("input[type=search]")?.focus(),
    j: () => rows[at + 1]?.focus(),
    k: () => rows[at - 1]?.focus(),
    x: () => row?.querySelector("input[name=id]")?.click(),
  }[event.key];
  if (act) event.preventDefault();
  act?.();
});

// Small things

for (const form of all("form[role=search]"))
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });

for (const button of navigator.clipboard ? all("[data-copy]") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}

one("#theme").hidden = false;
one("#theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
  localStorage.setItem("rerun-ledger-theme", root.theme);
});

addEventListener("pageshow", () => {
  showTicks();
  showLive();
  showSections();
});
if (!("export" in document.body.dataset)) setTimeout(refresh, REFRESH_MS);
