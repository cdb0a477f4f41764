// The three canvases. They share one horizontal axis, and draw only what is in view.
"use strict";

const GUTTER = 72,
  LANE = 30,
  AXIS = 20,
  ARENA_HEIGHT = 320,
  FEWEST_STEPS = 4;

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function bytes(size) {
  const power = clamp(Math.floor(Math.log2(size || 1) / 10), 0, 4);
  const scaled = size / 1024 ** power;
  return `${power ? +scaled.toPrecision(4) : size} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// Control and direction characters are shown as escapes, so that a name cannot pose as another.
function visible(text) {
  return String(text).replace(
    /[\p{C}\u2028\u2029]/gu,
    (c) => `\\u{${c.codePointAt(0).toString(16)}}`,
  );
}

// The end of a path says more than its start, and a few letters of either say nothing.
function shortened(text, letters) {
  if (text.length <= letters) return text;
  if (text.includes("/")) return letters < 8 ? "" : `\u2026${text.slice(1 - letters)}`;
  return letters < 5 ? "" : `${text.slice(0, letters - 1)}\u2026`;
}

// What is shown: a part of the model, the steps from `from` to `to`, and the selection.
const view = { part: null, from: 0, to: 1, task: null, buffer: null, matches: null };

class Chart {
  constructor(id, height) {
    this.canvas = byId(id);
    this.canvas.style.height = `${height}px`;
    this.width = this.canvas.clientWidth;
    this.height = height;
    const density = Math.min(devicePixelRatio, 32000 / height);
    this.canvas.width = this.width * density;
    this.canvas.height = height * density;
    this.pen = this.canvas.getContext("2d");
    this.pen.scale(density, density);
    this.pen.font = "11px system-ui, sans-serif";
    this.pen.textBaseline = "middle";
    this.style = getComputedStyle(this.canvas);
    this.colours = new Map();
  }

  colour(name) {
    if (!this.colours.has(name)) this.colours.set(name, this.style.getPropertyValue(`--${name}`));
    return this.colours.get(name);
  }

  x(step) {
    return GUTTER + ((step - view.from) / (view.to - view.from)) * (this.width - GUTTER);
  }

  fill(colour, x, y, width, height) {
    this.pen.fillStyle = this.colour(colour);
    this.pen.fillRect(x, y, width, height);
  }

  text(colour, text, x, y, align = "left") {
    this.pen.fillStyle = this.colour(colour);
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }

  // The steps from `first` to `last`, with as much of a label as fits.
  block({ first, last, y, height, colour, label, dimmed }) {
    const left = Math.max(this.x(first), GUTTER),
      room = Math.min(this.x(last + 1), this.width) - left;
    if (room <= 0) return;
    this.pen.globalAlpha = dimmed ? 0.2 : 1;
    this.fill(
      colour,
      left,
      y,
      room > 4 ? room - 1 : Math.max(room, 1),
      height > 4 ? height - 1 : Math.max(height, 1),
    );
    if (room > 4) this.fill("card", left - 1, y, 1, height); // parts it from a block that it covers
    const letters = Math.floor((room - 6) / 6.6);
    if (letters > 2 && height > 13)
      this.text("label", shortened(visible(label), letters), left + 4, y + height / 2);
    this.pen.globalAlpha = 1;
  }

  outline({ first, last, y, height }, thickness) {
    const left = Math.max(this.x(first), GUTTER),
      right = this.x(last + 1);
    if (right < GUTTER) return;
    this.pen.strokeStyle = this.colour("ink");
    this.pen.lineWidth = thickness;
    this.pen.strokeRect(left, y, Math.max(right - left - 1, 1), Math.max(height - 1, 1));
  }
}

const isDimmed = (task) => view.matches !== null && !view.matches.has(task?.op);

function taskBlock(task) {
  const op = view.part.ops[task.op];
  const label =
    task.colour === "event"
      ? `${task.type.slice(6).toLowerCase()} ${task.event}`
      : (op?.type.replace(/^Fused/, "") ?? task.type);
  const place = { first: task.step, last: task.step, y: task.lane * LANE + 4, height: LANE - 7 };
  return { ...place, colour: task.colour, label, dimmed: isDimmed(task) };
}

function bufferBlock(buffer) {
  const scale = (ARENA_HEIGHT - AXIS - 8) / view.part.memory,
    writer = view.part.tasks[buffer.writer];
  const colour = { tensor: writer?.colour, workspace: "control" }[buffer.role] ?? "boundary";
  const y = ARENA_HEIGHT - AXIS - (buffer.offset + buffer.size) * scale;
  const { first, last, name } = buffer;
  return {
    first,
    last,
    y,
    height: buffer.size * scale,
    colour,
    label: name.replace(/_output_0$/, ""), // the end is what shows, and PyTorch ends all names so
    dimmed: isDimmed(writer),
  };
}

function drawOverview() {
  const chart = new Chart("overview", 16),
    { tasks, steps, lanes } = view.part;
  const unit = (chart.width - GUTTER) / steps,
    height = 12 / lanes.length;
  chart.text("muted", "all", 0, 8);
  for (const task of tasks) {
    if (!isDimmed(task))
      chart.fill(
        task.colour,
        GUTTER + task.step * unit,
        2 + task.lane * height,
        Math.max(unit, 1),
        height,
      );
  }
  chart.pen.strokeStyle = chart.colour("ink");
  chart.pen.strokeRect(
    GUTTER + view.from * unit + 0.5,
    0.5,
    Math.max((view.to - view.from) * unit - 1, 2),
    15,
  );
}

function drawLanes() {
  const { tasks, lanes, links } = view.part,
    chart = new Chart("lanes", lanes.length * LANE);
  lanes.forEach((lane, index) => {
    if (index % 2 === 0) chart.fill("band", 0, index * LANE, chart.width, LANE);
    chart.text("muted", `stream ${lane[0].stream}`, 2, (index + 0.5) * LANE);
  });
  for (const task of tasks) {
    if (task.step + 1 > view.from && task.step < view.to) chart.block(taskBlock(task));
  }
  const { pen } = chart,
    roomy = chart.x(1) - chart.x(0) > 6;
  pen.save();
  pen.beginPath();
  pen.rect(GUTTER, 0, chart.width, chart.height);
  pen.clip();
  for (const [record, wait] of links.map((link) => link.map((index) => tasks[index]))) {
    if (wait.step + 1 < view.from || record.step > view.to) continue;
    const chosen = view.task === record || view.task === wait;
    const side = Math.sign(wait.lane - record.lane) * (LANE / 2 - 4);
    const [x0, y0] = [chart.x(record.step + 0.5), (record.lane + 0.5) * LANE + side];
    const [x1, y1] = [chart.x(wait.step + 0.5), (wait.lane + 0.5) * LANE - side];
    pen.strokeStyle = pen.fillStyle = chart.colour(chosen ? "accent" : "ink");
    pen.globalAlpha = chosen ? 1 : roomy ? 0.55 : 0.12;
    pen.lineWidth = chosen ? 2 : 1;
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.bezierCurveTo(x0, (y0 + y1) / 2, x1, (y0 + y1) / 2, x1, y1);
    pen.stroke();
    pen.beginPath();
    if (roomy) pen.arc(x1, y1, 2.5, 0, 2 * Math.PI);
    pen.fill();
  }
  pen.restore();
  if (view.task) chart.outline(taskBlock(view.task), 2);
}

function drawArena() {
  const chart = new Chart("arena", ARENA_HEIGHT),
    { buffers, memory } = view.part;
  const floor = ARENA_HEIGHT - AXIS,
    grid = 2 ** Math.ceil(Math.log2(Math.max(memory / 7, 1)));
  for (let offset = 0; offset <= memory; offset += grid) {
    const y = floor - (offset / (memory || 1)) * (floor - 8);
    chart.fill("line", GUTTER, y, chart.width, 1);
    chart.text("muted", bytes(offset), GUTTER - 8, y, "right");
  }
  const rough = Math.max(((view.to - view.from) * 70) / chart.width, 1),
    decade = 10 ** Math.floor(Math.log10(rough));
  const tick = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
  for (let step = Math.ceil(view.from / tick) * tick; step + 0.5 < view.to; step += tick) {
    chart.text("muted", count(step), chart.x(step + 0.5), floor + 12, "center");
  }
  const shown = buffers.filter((buffer) => buffer.last + 1 > view.from && buffer.first < view.to);
  for (const buffer of shown) chart.block(bufferBlock(buffer));
  if (view.task) {
    chart.pen.globalAlpha = 0.1;
    const left = Math.max(chart.x(view.task.step), GUTTER),
      width = chart.x(view.task.step + 1) - left;
    if (width > 0) chart.fill("ink", left, 0, Math.max(width, 2), floor);
    chart.pen.globalAlpha = 1;
    for (const buffer of [...view.task.reads, ...view.task.writes])
      chart.outline(bufferBlock(buffer), 1);
  }
  if (view.buffer) chart.outline(bufferBlock(view.buffer), 2);
}

let drawPending = false;

function draw() {
  if (drawPending) return;
  drawPending = true;
  requestAnimationFrame(() => {
    drawPending = false;
    if (view.part.tasks.length) [drawOverview, drawLanes, drawArena].forEach((paint) => paint());
  });
}

function show(from, span) {
  const steps = view.part.steps,
    shown = clamp(span, Math.min(FEWEST_STEPS, steps), steps);
  view.from = clamp(from, 0, steps - shown);
  view.to = view.from + shown;
  draw();
}

function zoom(factor, step = view.task?.step ?? view.buffer?.first) {
  const span = view.to - view.from,
    next = Math.max(span * factor, FEWEST_STEPS);
  const centre = step >= view.from && step < view.to ? step : view.from + span / 2;
  show(centre - ((centre - view.from) * next) / span, next);
}

function reveal(step) {
  const span = view.to - view.from;
  show(step < view.from || step + 1 > view.to ? step - span / 2 : view.from, span);
}

// Where a pointer is, as a share of the plot's width and as a step.
const shareAt = (event) => (event.offsetX - GUTTER) / (event.target.clientWidth - GUTTER);
const stepAt = (event) => view.from + shareAt(event) * (view.to - view.from);
