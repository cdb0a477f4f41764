// The text of the page, the selection and the controls. Names enter the page only as text nodes.

const { facts, parts } = JSON.parse(byId("data").textContent);
const plan = facts.compiled ?? facts;
const ROWS = 100,
  LISTED = 64,
  NAMED_STEPS = 60;
const LEGEND = {
  product: "product",
  other: "other kernel",
  move: "data movement",
  aicpu: "AI_CPU",
  event: "event",
  control: "control",
  boundary: "input or output",
};

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children.map((child) => (child instanceof Node ? child : visible(child))));
  return made;
}

function link(text, action) {
  const button = Object.assign(element("button", text), {
    className: "link",
    title: visible(text),
  });
  button.addEventListener("click", action);
  return button;
}

function swatch(colour) {
  const mark = element("i");
  mark.style.background = `var(--${colour})`;
  return mark;
}

// Terms and their values, for a <dl>. A term without a value is left out.
function definitions(entries) {
  return entries.flatMap(([term, value]) => {
    const all = [value].flat().filter((line) => line !== undefined && line !== "");
    const lines =
      all.length > LISTED
        ? [...all.slice(0, LISTED), `and ${count(all.length - LISTED)} more`]
        : all;
    return lines.length
      ? [element("dt", term), element("dd", ...lines.map((line) => element("div", line)))]
      : [];
  });
}

function typeColour(type) {
  if (/Conv|MatMul|GEMM|Connection|Attention|Scan/.test(type)) return "product";
  if (/^(Data|NetOutput)$/.test(type)) return "boundary";
  if (/^(Const|Label|StreamActive|Send|Recv)/.test(type)) return "control";
  return /Trans|Cast|Concat|Slice|Gather|Pad|Identity|Broadcast|Reshape/.test(type)
    ? "move"
    : "other";
}

function taskColour(task, op) {
  if (task.kernel === "AI_CPU") return "aicpu";
  if (task.type.startsWith("EVENT_")) return "event";
  return task.kernel
    ? typeColour(op?.type ?? "")
    : task.type.startsWith("MEMCPY")
      ? "move"
      : "control";
}

// Turn the indices of a part into references, once.
function connect(part) {
  const streams = [...new Set(part.tasks.map((task) => task.stream))].sort((a, b) => a - b);
  const laneOf = new Map(streams.map((stream, lane) => [stream, lane]));
  part.lanes = streams.map(() => []);
  part.steps = part.tasks.reduce((most, task) => Math.max(most, task.step + 1), 1);
  part.tasks.forEach((task, index) => {
    const op = part.ops[task.op],
      lane = laneOf.get(task.stream);
    Object.assign(task, { index, lane, colour: taskColour(task, op), reads: [], writes: [] });
    part.lanes[lane].push(task);
    if (op) op.task ??= task;
  });
  for (const [record, wait] of part.links.map((pair) => pair.map((index) => part.tasks[index]))) {
    [record.partner, wait.partner] = [wait, record];
  }
  for (const buffer of part.buffers) {
    part.tasks[buffer.writer]?.writes.push(buffer);
    for (const reader of buffer.readers) part.tasks[reader].reads.push(buffer);
  }
  part.ops.forEach((op, index) => {
    op.index = index;
    op.words = [op.name, op.type, op.task?.kernel, ...op.sources].join("\n").toLowerCase();
  });
}

// The selection

const taskTitle = (task) =>
  view.part.ops[task.op]?.name ||
  (task.colour === "event" ? `${task.type} ${task.event}` : task.type);
const taskLink = (task) => task && link(taskTitle(task), () => selectTask(task, true));
const bufferLink = (buffer) =>
  link(`${buffer.name}, ${bytes(buffer.size)}`, () => selectBuffer(buffer, true));

function describe(title, entries) {
  byId("details").replaceChildren(element("h2", title), element("dl", ...definitions(entries)));
}

function opEntries(op) {
  if (!op) return [];
  const sources =
    op.sources.length > 1
      ? ["Fused from", op.sources]
      : ["Source", op.sources.filter((name) => name !== op.name)];
  return [["Op type", op.type], sources, ["Inputs", op.inputs], ["Outputs", op.outputs]];
}

function selectTask(task, focus = false) {
  if (!task) return;
  Object.assign(view, { task, buffer: null });
  describe(taskTitle(task), [
    ["Task", `${task.index}, ${task.type}`],
    ["Place", `stream ${task.stream}, step ${count(task.step)}`],
    ["Runs as", task.kernel],
    [task.type === "EVENT_WAIT" ? "Waits for" : "Releases", taskLink(task.partner)],
    ...opEntries(view.part.ops[task.op]),
    ["Reads", task.reads.map(bufferLink)],
    ["Writes", task.writes.map(bufferLink)],
  ]);
  reveal(task.step);
  const frame = byId("lanes-frame"),
    top = task.lane * LANE;
  frame.scrollTop = clamp(frame.scrollTop, top + LANE + 6 - frame.clientHeight, top);
  if (focus) byId("lanes").focus();
}

function selectBuffer(buffer, focus = false) {
  if (!buffer) return;
  Object.assign(view, { task: null, buffer });
  describe(buffer.name, [
    ["Buffer", buffer.role],
    ["Size", `${count(buffer.size)} bytes`],
    ["Offset", count(buffer.offset)],
    ["Alive", `steps ${count(buffer.first)} to ${count(buffer.last)}`],
    ["Written by", taskLink(view.part.tasks[buffer.writer])],
    ["Read by", buffer.readers.map((reader) => taskLink(view.part.tasks[reader]))],
  ]);
  reveal(clamp(view.from, buffer.first, buffer.last));
  if (focus) byId("arena").focus();
}

function selectOp(op, focus) {
  if (op.task) {
    if (view.to - view.from > NAMED_STEPS) show(op.task.step - NAMED_STEPS / 2, NAMED_STEPS);
    selectTask(op.task, focus);
  } else {
    Object.assign(view, { task: null, buffer: null });
    describe(op.name, [...opEntries(op), ["Task", view.part.tasks.length ? "none is needed" : ""]]);
    draw();
  }
}

const nearest = (items, distance) =>
  items.reduce((a, b) => (distance(b) < distance(a) ? b : a), items[0]);
const taskNear = (lane, step) =>
  nearest(view.part.lanes[lane] ?? [], (task) => Math.abs(task.step - step));

// The list of ops, and the search

let listed = [],
  rowCount = ROWS,
  cursor = -1;

function listOps() {
  const row = (op) => {
    const cells = [
      link(op.name || op.type, () => selectOp(op, true)),
      op.type,
      op.task?.kernel ?? "",
      op.task?.stream ?? "",
      op.outputs[0] ?? "",
    ];
    return element("tr", ...cells.map((cell) => element("td", cell)));
  };
  byId("rows").replaceChildren(...listed.slice(0, rowCount).map(row));
  byId("more").hidden = listed.length <= rowCount;
}

function search(text = byId("search").value) {
  const words = text.trim().toLowerCase(),
    { ops, tasks } = view.part;
  const isListed = (op) =>
    words ? op.words.includes(words) : op.type !== "Const" || !tasks.length;
  [byId("search").value, listed, rowCount, cursor] = [text, ops.filter(isListed), ROWS, -1];
  view.matches = words ? new Set(listed.map((op) => op.index)) : null;
  const hint = words
    ? " match; Enter goes to the next"
    : listed.length < ops.length
      ? ", without constants"
      : "";
  byId("matches").textContent = count(listed.length) + hint;
  listOps();
  draw();
}

const dimsText = (dims) =>
  Object.entries(dims ?? {})
    .map(([name, size]) => `${name} = ${size}`)
    .join(", ");

function openPart(part) {
  if (!part.lanes) connect(part);
  Object.assign(view, { part, from: 0, to: part.steps, task: null, buffer: null });
  byId("charts").hidden = byId("zoom").hidden = !part.tasks.length;
  const dims = dimsText(part.dims);
  byId("arena-note").textContent = visible(
    `${count(part.buffers.length)} buffers in ${bytes(part.memory)}${dims && ` at ${dims}`}`,
  );
  describe("Nothing is selected", [
    ["Choose", part.tasks.length ? "a task, a buffer or an op" : "an op"],
  ]);
  search();
}

// Keys and pointers

function taskForKey(key) {
  const { task } = view,
    { lanes } = view.part;
  const lane = lanes[task?.lane ?? 0],
    place = lane.indexOf(task);
  const beside = (offset) => (task ? taskNear(task.lane + offset, task.step) : lane[0]) ?? task;
  const along = (offset) => lane[task ? clamp(place + offset, 0, lane.length - 1) : 0];
  return {
    ArrowLeft: () => along(-1),
    ArrowRight: () => along(1),
    ArrowUp: () => beside(-1),
    ArrowDown: () => beside(1),
    PageUp: () => along(-50),
    PageDown: () => along(50),
    Home: () => lane[0],
    End: () => lane.at(-1),
    e: () => task?.partner,
    E: () => task?.partner,
  }[key]?.();
}

function bufferForKey(key) {
  const { buffers } = view.part,
    buffer = view.buffer ?? view.task?.writes[0] ?? buffers[0];
  const along = (offset) =>
    buffers[clamp(buffers.indexOf(buffer) + (view.buffer ? offset : 0), 0, buffers.length - 1)];
  const beside = (sign) => {
    const alive = buffers.filter(
      (other) => other.first <= buffer.last && buffer.first <= other.last,
    );
    const gap = (other) => sign * (other.offset - buffer.offset);
    return (
      nearest(
        alive.filter((other) => gap(other) > 0),
        gap,
      ) ?? buffer
    );
  };
  return {
    ArrowLeft: () => along(-1),
    ArrowRight: () => along(1),
    ArrowUp: () => beside(1),
    ArrowDown: () => beside(-1),
    PageUp: () => along(-50),
    PageDown: () => along(50),
    Home: () => buffers[0],
    End: () => buffers.at(-1),
  }[key]?.();
}

function bufferAt(event) {
  const step = stepAt(event),
    slack = (2 * (view.to - view.from)) / event.target.clientWidth;
  const alive = view.part.buffers.filter(
    (buffer) => buffer.first - slack <= step && step < buffer.last + 1 + slack,
  );
  return nearest(alive.reverse(), (buffer) => {
    const { y, height } = bufferBlock(buffer);
    return Math.max(y - event.offsetY, event.offsetY - y - height, 0);
  });
}

function control(canvas, forKey, at, select, title) {
  let drag = null;
  canvas.addEventListener("keydown", (event) => {
    const chosen = event.ctrlKey || event.metaKey || event.altKey ? null : forKey(event.key);
    if (chosen) event.preventDefault();
    select(chosen);
  });
  canvas.addEventListener("pointerdown", (event) => {
    drag = { x: event.offsetX, step: stepAt(event), moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) {
      const under = at(event);
      canvas.title = under ? visible(title(under)) : "";
    } else if ((drag.moved ||= Math.abs(event.offsetX - drag.x) > 3)) {
      show(view.from + drag.step - stepAt(event), view.to - view.from);
    }
  });
  canvas.addEventListener("pointerup", (event) => drag && !drag.moved && select(at(event)));
  canvas.addEventListener("lostpointercapture", () => (drag = null));
  canvas.addEventListener(
    "wheel",
    (event) => {
      const span = view.to - view.from;
      if (event.ctrlKey || event.metaKey)
        zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), stepAt(event));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
        show(view.from + (event.deltaX * span) / canvas.clientWidth, span);
      else return;
      event.preventDefault();
    },
    { passive: false },
  );
}

function listen() {
  const taskAt = (event) => taskNear(Math.floor(event.offsetY / LANE), stepAt(event) - 0.5);
  control(byId("lanes"), taskForKey, taskAt, selectTask, taskTitle);
  control(byId("arena"), bufferForKey, bufferAt, selectBuffer, (buffer) => buffer.name);
  for (const type of ["pointerdown", "pointermove"]) {
    byId("overview").addEventListener(type, (event) => {
      const span = view.to - view.from;
      if (event.buttons) show(shareAt(event) * view.part.steps - span / 2, span);
    });
  }
  const zoomIn = () => zoom(0.5),
    zoomOut = () => zoom(2),
    fit = () => show(0, Infinity);
  for (const [id, action] of [
    ["zoom-in", zoomIn],
    ["zoom-out", zoomOut],
    ["zoom-fit", fit],
  ]) {
    byId(id).addEventListener("click", action);
  }
  document.addEventListener("keydown", (event) => {
    const action = {
      "+": zoomIn,
      "=": zoomIn,
      "-": zoomOut,
      0: fit,
      "/": () => byId("search").select(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
    event.preventDefault();
    action();
  });
  byId("search").addEventListener("input", () => search());
  byId("search").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !listed.length) return;
    cursor = event.shiftKey
      ? (cursor > 0 ? cursor : listed.length) - 1
      : (cursor + 1) % listed.length;
    selectOp(listed[cursor], false);
  });
  byId("more").addEventListener("click", () => {
    const first = rowCount;
    rowCount *= 4;
    listOps();
    byId("rows").children[first].querySelector("button").focus();
  });
  byId("part").addEventListener("change", (event) => openPart(parts[event.target.selectedIndex]));
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}

// What never changes

function summarise() {
  document.title = byId("title").textContent = visible(facts.file);
  const origin = [
    facts.kind,
    facts.name,
    facts.soc_version,
    facts.atc_version && `atc ${facts.atc_version}`,
  ];
  byId("subtitle").textContent = visible(origin.filter(Boolean).join(" \u00b7 "));
  byId("problem").hidden = !facts.compile_error;
  byId("problem").textContent =
    `It does not compile:\n${(facts.compile_error ?? "").split("\n").map(visible).join("\n")}`;

  const figures = [[facts.compiled ? "Source nodes" : "Nodes", count(facts.nodes)]];
  if (plan.tasks) {
    const tasks = Object.values(plan.tasks).reduce((a, b) => a + b, 0);
    const counts = {
      Tasks: tasks,
      "Fused ops": plan.fused.length,
      "On AI_CPU": plan.ai_cpu.length,
      Streams: plan.streams,
      Events: plan.events,
    };
    figures.push(...Object.entries(counts).map(([term, number]) => [term, count(number)]));
    figures.push(["Arena", bytes(plan.memory_size)], ["Weights", bytes(plan.weight_size)]);
  }
  byId("figures").append(...figures.map((entry) => element("div", ...definitions([entry]))));

  const port = (entry) => {
    const { name, kind, format } = entry;
    const { dtype, shape } = entry.item ?? entry;
    return `${name}\u2003${kind ? `${kind} of ` : ""}${dtype}[${(shape ?? ["..."]).map((dim) => dim ?? "?").join(", ")}] ${format === "ND" ? "" : format}`;
  };
  byId("ports").append(
    ...definitions([
      ["In", facts.inputs.map(port)],
      ["Out", facts.outputs.map(port)],
    ]),
  );

  const types = Object.entries(plan.op_types).sort((a, b) => b[1] - a[1]);
  for (const [type, number] of types) {
    const bar = swatch(typeColour(type));
    bar.style.width = `${(100 * number) / types[0][1]}%`;
    byId("types").append(
      element(
        "div",
        link(type, () => view.part && search(type)),
        bar,
        element("span", count(number)),
      ),
    );
  }
  byId("legend").append(
    ...Object.entries(LEGEND).map(([colour, text]) => element("span", swatch(colour), text)),
  );
  for (const part of parts) byId("part").append(element("option", part.title));
  byId("part").hidden = parts.length < 2;
}

summarise();
if (parts.length) {
  openPart(parts[0]);
  listen();
} else {
  byId("columns").style.display = "block";
  document.querySelector("main").hidden = byId("details").hidden = true;
}
