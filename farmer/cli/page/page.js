// Text from farms enters the page only as text nodes. The page's policy forbids any other way.
"use strict";

const SLOT_STATES = { b: "stepping", i: "idle", s: "starting", r: "recovering", w: "warm", ".": "free" };
const COLOURS = ["#3f7fd0", "#2fa7a0", "#9466c9", "#e08a3c", "#d1609a", "#7c9a3a", "#7a8594"];
const MOST_ERRORS = 20;
const MANY_SLOTS = 256;
const REFRESH_MS = 1000;

const byId = (id) => document.getElementById(id);
const listOf = (value) => (Array.isArray(value) ? value : []);
const colourOf = (index) => COLOURS[index % COLOURS.length];
const count = (number) => Math.round(number ?? 0).toLocaleString("en");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(byId("plot").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function amount(number, units) {
  if (typeof number !== "number") return "–";
  const [name, size] = units.findLast(([, least]) => number >= least) ?? units[0];
  return `${(number / size).toFixed(number < 9.95 * size ? 1 : 0)} ${name}`;
}

const duration = (seconds) =>
  amount(seconds, [["µs", 1e-6], ["ms", 1e-3], ["s", 1], ["min", 60], ["h", 3600], ["d", 86400]]);
const memory = (bytes) => amount(bytes, [["MiB", 2 ** 20], ["GiB", 2 ** 30]]);
const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");

function figures(pairs) {
  return Object.entries(pairs).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value)));
}

function showTotals(totals) {
  byId("totals").replaceChildren(...figures({
    "farms up": `${totals.reachable} of ${totals.farms}`,
    "slots leased": `${count(totals.leased)} of ${count(totals.capacity)}`,
    "waiting": count(totals.waiting),
    "steps per second": count(totals.steps_per_second),
    "restarts": count(totals.counters.restarts),
    "memory": memory(totals.memory),
  }));
}

function slotGrid(slots) {
  const grid = element("div", slots.length > MANY_SLOTS ? "slots many" : "slots");
  [...slots].forEach((letter, slot) => {
    const cell = element("i", SLOT_STATES[letter] ?? "free");
    cell.title = `slot ${slot}: ${cell.className}`;
    grid.append(cell);
  });
  return grid;
}

const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? element("code", "", part) : part));

function farmCard(farm, status) {
  const state = farm.error || farm.state === "draining" ? farm.state : "serving";
  const card = element("article", farm.error ? "card farm down" : "card farm",
    element("div", "", element("h3", "", farm.farm), element("span", state, state)));
  if (!farm.error) {
    card.append(
      slotGrid(String(farm.slots ?? "")),
      element("dl", "", ...figures({
        "steps/s": count(farm.steps_per_second),
        "p50": duration(farm.step_p50),
        "p99": duration(farm.step_p99),
        "memory": memory(farm.memory),
      })),
      element("p", "faint", listOf(farm.envs).map((env) => env?.name).join(", ")));
  }
  const own = (finding) => finding.farm === farm.farm;
  for (const { message, remedy } of status.problems.filter(own))
    card.append(element("p", "problem", message), element("p", "faint", ...withCode(remedy)));
  for (const { message } of status.hints.filter(own)) card.append(element("p", "hint", message));
  return card;
}

// A folder or DNS name of the list that falls short.
const searchCard = ({ farm, message, remedy }) =>
  element("article", "card farm", element("div", "", element("h3", "", farm)),
    element("p", "hint", message), element("p", "faint", remedy));

// The least of 1, 2, 4, 6, 8 or 10 times a power of ten that is not below `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

function showPlot(history, names) {
  const plot = byId("plot");
  const [left, right, top, bottom] = [64, plot.clientWidth - 4, 8, plot.clientHeight - 20];
  const stacked = (rates, layers) =>
    names.slice(0, layers).reduce((sum, name) => sum + (rates[name] ?? 0), 0);
  const highest = roundUp(Math.max(2, ...history.map(([, rates]) => stacked(rates, names.length))));
  const [start, end] = [history[0][0], history.at(-1)[0]];
  const x = (time) => left + ((right - left) * (time - start)) / Math.max(end - start, 1e-3);
  const y = (rate) => bottom - ((bottom - top) * rate) / highest;
  const edge = (layers) => history.map(([time, rates]) => `${x(time)},${y(stacked(rates, layers))}`);

  plot.replaceChildren(
    ...[0, highest / 2, highest].flatMap((rate) => [
      shape("line", { x1: left, x2: right, y1: y(rate), y2: y(rate) }),
      shape("text", { x: left - 8, y: y(rate) + 4, "text-anchor": "end" }, count(rate)),
    ]),
    ...names.map((_, i) =>
      shape("polygon", { points: [...edge(i + 1), ...edge(i).reverse()].join(" "), fill: colourOf(i) })),
    shape("text", { x: left, y: bottom + 16 }, clock(start)),
    shape("text", { x: right, y: bottom + 16, "text-anchor": "end" }, clock(end)));

  byId("plot-legend").replaceChildren(...names.map((name, i) => {
    const swatch = element("i", "");
    swatch.style.background = colourOf(i);
    return element("li", "", swatch, name);
  }));
}

function errorRow(entry) {
  const { name, user, host, pid } = entry.holder ?? {};
  const holder = entry.holder ? `${user}@${host}, pid ${pid}` : "";
  const row = element("details", "",
    element("summary", "",
      element("span", "faint", clock(entry.time)),
      element("span", "problem", entry.kind),
      element("span", "", `${entry.env} on ${entry.farm}`),
      element("span", "faint", name || holder),
      element("span", "", entry.message)),
    element("pre", "", [holder, entry.message, entry.traceback].filter(Boolean).join("\n")));
  row.dataset.key = `${entry.farm} ${entry.time} ${entry.lease}`;
  return row;
}

// Rows that stay are left alone, so they remain open and their text can be selected.
function showErrors(entries) {
  const list = byId("errors");
  const shown = new Map([...list.children].map((row) => [row.dataset.key, row]));
  const rows = entries.slice(-MOST_ERRORS).reverse().map(errorRow)
    .map((row) => shown.get(row.dataset.key) ?? row);
  if (!rows.length) list.replaceChildren(element("p", "faint", "None."));
  else if (rows.some((row, i) => row !== list.children[i])) list.replaceChildren(...rows);
}

function showFailure(message) {
  byId("failure").textContent = message;
  byId("failure").hidden = !message;
  document.body.classList.toggle("stale", Boolean(message));
}

function show({ status, errors, history, failure }) {
  showFailure(failure);
  if (!status) return;
  showTotals(status.totals);
  const gaps = [...status.problems, ...status.hints].filter(({ kind }) => kind === "search");
  byId("farms").replaceChildren(
    ...status.farms.map((farm) => farmCard(farm, status)), ...gaps.map(searchCard));
  showPlot(history, status.farms.map((farm) => farm.farm));
  if (errors) showErrors(errors.entries);
}

async function refresh() {
  try {
    show(await (await fetch("data.json")).json());
  } catch (error) {
    showFailure(`This is out of date. Is farmer dashboard still running? (${error.message})`);
  }
  setTimeout(refresh, REFRESH_MS);
}

byId("slot-legend").append(
  ...Object.values(SLOT_STATES).map((state) => element("li", "", element("i", state), state)));
refresh();
