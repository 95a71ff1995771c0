// Draws the profile from the JSON that page.rs writes. Text enters the page only as text.
"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const size = data.ranks.length;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => values.reduce((found, value) => Math.max(found, value), 0);

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; unit++) value /= base;
  return `${value >= 1000 ? Math.round(value) : +value.toPrecision(3)} ${units[unit]}`.trim();
}
const time = (ns) => (ns ? scaled(ns, 1000, ["ns", "µs", "ms", "s"]) : "0");
const bytes = (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const brief = (count) => scaled(count, 1000, ["", "k", "M", "G", "T"]);
const number = (count) => count.toLocaleString("en");
const share = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

function element(tag, children = [], className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function fill(table, titles, rows) {
  const row = (tag, cells) => element("tr", cells.map((cell) => element(tag, [cell])));
  const body = rows.map((cells) => row("td", cells));
  table.replaceChildren(element("thead", [row("th", titles)]), element("tbody", body));
  return body;
}

// A split is a time in these parts.
const PARTS = ["working", "waiting", "outside"];
const WORDS = ["transfer and other work in calls", "waiting in calls", "outside calls"];
const split = (spent, waited, span = 0) => [spent - waited, waited, Math.max(0, span - spent)];

function bar(parts, whole) {
  const pieces = parts.map((part, at) => {
    const piece = element("span", [], PARTS[at]);
    piece.style.width = `${whole ? (100 * part) / whole : 0}%`;
    return piece;
  });
  return element("div", pieces, "bar");
}

// Clears a canvas. `tip` gives the words for a point on it.
function sheet(id, width, height, tip) {
  const canvas = $(id), pen = canvas.getContext("2d");
  Object.assign(canvas, { hidden: false, width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
  canvas.onmouseleave = () => ($("tip").hidden = true);
  canvas.onmousemove = (event) => {
    const text = tip(event.offsetX, event.offsetY), box = $("tip");
    Object.assign(box, { hidden: !text, textContent: text ?? "" });
    box.style.left = `${Math.min(event.clientX + 14, innerWidth - box.offsetWidth - 20)}px`;
    box.style.top = `${Math.min(event.clientY + 14, innerHeight - box.offsetHeight - 4)}px`;
  };
  const snap = (at) => Math.round(at * devicePixelRatio) / devicePixelRatio;
  const faint = colour("faint");
  return {
    box(paint, x, y, w, h) {
      pen.fillStyle = paint;
      pen.fillRect(snap(x), snap(y), Math.max(snap(x + w) - snap(x), w > 0), snap(y + h) - snap(y));
    },
    text(words, x, y, textAlign) {
      Object.assign(pen, { fillStyle: faint, textAlign }).fillText(words, x, y);
    },
  };
}

// The smallest of 1, 2, 5, 10, 20 and so on that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

// Draws a stack of parts for each column.
function columns(id, stacks, { label, unit, tip, room }) {
  const [left, top, height, width] = [62, 10, 190, $("whole").clientWidth];
  const each = Math.min(110, (width - left - 24) / stacks.length), gap = each > 6 ? each / 8 : 0;
  const pen = sheet(id, width, top + height + 24, (x) => {
    const at = Math.floor((x - left) / each);
    return stacks[at] && tip(at);
  });
  const highest = Math.max(1, most(stacks.map(sum))), paints = PARTS.map(colour);
  for (let tick = 0; tick <= highest; tick += roundStep(highest / 5)) {
    const y = top + height * (1 - tick / highest);
    pen.box(colour("line"), left, y, each * stacks.length, 1);
    pen.text(unit(tick), left - 8, y, "right");
  }
  // Where columns share a pixel, the one with the most time in calls is drawn last.
  const order = [...stacks.keys()].sort((a, b) => sum(stacks[a].slice(0, 2)) - sum(stacks[b].slice(0, 2)));
  for (const at of order) {
    let y = top + height;
    stacks[at].forEach((part, kind) => {
      const tall = Math.max((height * part) / highest, part > 0 && kind === 0);
      pen.box(paints[kind], left + at * each + gap, (y -= tall), each - 2 * gap, tall);
    });
  }
  for (let at = 0; at < stacks.length; at += roundStep(room / each)) {
    pen.text(label(at), left + (at + 0.5) * each, top + height + 14, "center");
  }
}

const calls = data.calls.map(({ name, sizes, ranks }) => {
  const rows = ranks.map(([rank, count, spent, waited, longest, moved]) => ({ rank, count, spent, waited, longest, moved }));
  return { name, sizes, rows, spent: sum(rows.map((row) => row.spent)) };
});
calls.sort((a, b) => b.spent - a.spent);
const chosen = () => calls.filter((call) => ["", call.name].includes($("call").value));

// Each rank's time in some calls, and with `whole` outside them.
function splits(some, whole) {
  const [spent, waited] = [Array(size).fill(0), Array(size).fill(0)];
  for (const row of some.flatMap((call) => call.rows)) {
    spent[row.rank] += row.spent;
    waited[row.rank] += row.waited;
  }
  return data.spans.map((span, rank) => split(spent[rank], waited[rank], whole ? span : 0));
}

function drawSummary() {
  const { command, host, failure } = data.about, all = splits(calls, true);
  const parts = PARTS.map((_, at) => sum(all.map((parts) => parts[at])));
  document.title = `${command} - rmpi profile`;
  $("command").textContent = command;
  $("facts").textContent = `${number(size)} rank${size === 1 ? "" : "s"} on ${host}, for ${time(most(data.spans))}`;
  Object.assign($("failure"), { hidden: !failure, textContent: failure ?? "" });
  $("whole").append(bar(parts, sum(parts)));
  const entry = (part, at) =>
    element("span", [element("i", [], PARTS[at]), element("b", [share(part, sum(parts))]), " ", element("small", [WORDS[at]])]);
  $("legend").append(...parts.map(entry));
}

function drawRanks() {
  const stacks = splits(chosen(), !$("call").value), label = (rank) => data.ranks[rank];
  const tip = (rank) => [`rank ${label(rank)}`, ...stacks[rank].flatMap((part, at) => (part ? `${time(part)} ${WORDS[at]}` : []))].join("\n");
  if (size > 16) return columns("ranks", stacks, { label, unit: time, tip, room: 44 });
  const [left, each, width] = [70, 26, $("whole").clientWidth], longest = Math.max(1, most(stacks.map(sum)));
  const pen = sheet("ranks", width, each * size, (_, y) => y < each * size && tip(Math.max(0, Math.floor(y / each))));
  stacks.forEach((parts, rank) => {
    let x = left;
    parts.forEach((part, at) => {
      const long = ((width - left - 130) * part) / longest;
      pen.box(colour(PARTS[at]), x, rank * each + 3, long, each - 6);
      x += long;
    });
    pen.text(`rank ${label(rank)}`, 0, (rank + 0.5) * each, "left");
    pen.text(`${time(parts[0] + parts[1])} in ${$("call").value ? "it" : "calls"}`, x + 8, (rank + 0.5) * each, "left");
  });
}

function drawCalls() {
  const rank = $("rank").value, span = rank ? data.spans[rank] : sum(data.spans);
  const shown = calls.flatMap(({ name, rows }) => {
    const own = rows.filter((row) => !rank || row.rank === +rank), total = (field) => sum(own.map((row) => row[field]));
    return own.length ? { name, own, total } : [];
  });
  shown.sort((a, b) => b.total("spent") - a.total("spent"));
  const cells = ({ name, own, total }) => {
    const [spent, waited] = [total("spent"), total("waited")];
    const worst = own.reduce((a, b) => (b.spent > a.spent ? b : a));
    const spread = rank ? [] : [time(spent / size), `${time(worst.spent)} (${data.ranks[worst.rank]})`];
    return [
      name, bar(split(spent, waited), shown[0].total("spent")), time(spent), share(spent, span), share(waited, spent),
      ...spread, number(total("count")), time(most(own.map((row) => row.longest))), total("moved") ? bytes(total("moved")) : "",
    ];
  };
  const spread = rank ? [] : ["mean rank", "most (rank)"];
  const titles = ["call", "", "time", "of the run", "waiting", ...spread, "calls", "longest", "data"];
  fill($("calls"), titles, shown.map(cells)).forEach((row, at) => {
    const isChosen = row.classList.toggle("chosen", shown[at].name === $("call").value);
    row.onclick = () => {
      $("call").value = isChosen ? "" : shown[at].name;
      draw();
    };
  });
}

function drawSizes() {
  const counts = [];
  for (const call of chosen()) call.sizes.forEach((count, at) => (counts[at] = (counts[at] ?? 0) + count));
  const [first, last] = [counts.findIndex(Boolean), counts.findLastIndex(Boolean)];
  const least = (at) => (first + at ? 2 ** (first + at - 1) : 0);
  $("sizes-title").textContent = `Sizes in ${$("call").value || "all calls"}`;
  $("sizes-note").textContent = first < 0
    ? "No data is counted here. A message counts at its sender."
    : "A column counts the transfers from its size to just under twice that. A message counts at its sender, and a collective's block at each rank.";
  if (($("sizes").hidden = first < 0)) return;
  const tip = (at) => `${number(counts[first + at])} from ${number(least(at))} to ${number(Math.max(0, 2 * least(at) - 1))} bytes`;
  const stacks = counts.slice(first, last + 1).map((count) => [count]);
  columns("sizes", stacks, { label: (at) => bytes(least(at)), unit: brief, tip, room: 56 });
}

// From yellow through green to dark blue.
const heat = (level) => `hsl(${58 + 170 * level} ${70 - 10 * level}% ${68 - 46 * level}%)`;

function drawMap() {
  const traffic = data.traffic[$("kind").selectedIndex], measure = +$("measure").value, { bin } = data;
  $("map-note").textContent = (traffic ? "" : "No rank sent to another. ") + (bin > 1 && traffic ? `A row or column sums ${bin} ranks. ` : "") +
    "Collectives other than all-to-all are not shown: they have no pairs.";
  for (const id of ["map", "kind", "measure"]) $(id).hidden = !traffic;
  if (!traffic) return;
  const side = Math.ceil(size / bin), [left, top] = [52, 42];
  const each = Math.max(1, Math.min(72, Math.floor(Math.min(560, $("whole").clientWidth - 160) / side))), full = each * side;
  const cells = new Map(traffic.cells.map(([[from, to], sums]) => [from * side + to, sums]));
  const name = (at) => (bin > 1 ? `ranks ${data.ranks[at * bin]} to ${data.ranks[Math.min(size, (at + 1) * bin) - 1]}` : `rank ${data.ranks[at]}`);
  const pen = sheet("map", left + full + 100, top + Math.max(full, 120) + 8, (x, y) => {
    const [from, to] = [y - top, x - left].map((at) => Math.floor(at / each));
    const [count, moved] = cells.get(from * side + to) ?? [0, 0];
    return Math.min(from, to) >= 0 && Math.max(from, to) < side && `from ${name(from)}\nto ${name(to)}\ndata: ${bytes(moved)}\ntransfers: ${number(count)}`;
  });
  const values = [...cells.values()].map((sums) => Math.max(1, sums[measure]));
  const high = most(values), low = values.reduce((a, b) => Math.min(a, b), high / 2);
  const gap = +(each > 8);
  pen.box(colour("tint"), left, top, full, full);
  for (const [[from, to], sums] of traffic.cells) {
    const level = Math.log(Math.max(1, sums[measure]) / low) / Math.log(high / low);
    pen.box(heat(level), left + to * each, top + from * each, each - gap, each - gap);
  }
  for (let rank = 0; rank < size; rank += roundStep((36 * bin) / each)) {
    const at = ((rank + 0.5) / bin) * each;
    pen.text(data.ranks[rank], left + at, top - 10, "center");
    pen.text(data.ranks[rank], left - 8, top + at, "right");
  }
  pen.text("to", left + full / 2, 10, "center");
  pen.text("from", left - 8, top - 22, "right");
  for (let y = 0; y < 120; y++) pen.box(heat(1 - y / 119), left + full + 18, top + y, 12, 1);
  [high, Math.sqrt(high * low), low].forEach((value, at) => pen.text([brief, bytes][measure](Math.round(value)), left + full + 36, top + 5 + 55 * at, "left"));
  const row = ([[from, to], [count, moved]]) => [data.ranks[from], data.ranks[to], bytes(moved), number(count)];
  fill($("pairs"), ["from", "to", "data", "transfers"], traffic.busiest[measure].map(row));
}

function draw() {
  [drawRanks, drawCalls, drawSizes, drawMap].forEach((part) => part());
}

$("call").append(new Option("all calls", ""), ...calls.map((call) => new Option(call.name)));
$("rank").append(new Option("all ranks", ""), ...data.ranks.map((label, rank) => new Option(`rank ${label}`, rank)));
const volume = (traffic) => sum(traffic.cells.map(([, [, moved]]) => moved));
data.traffic.sort((a, b) => volume(b) - volume(a));
$("kind").append(...data.traffic.map((traffic) => new Option(`${traffic.kind} (${bytes(volume(traffic))})`)));
onchange = onresize = draw;
drawSummary();
draw();
