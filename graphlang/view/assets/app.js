// Shows the entry that the URL names, and joins the panes to each other and to the keyboard.

const list = new StepList($("#list"));
const listing = new CodePanel($("#listing"), pickLine);
const source = new CodePanel($("#source"), pickLine);
let canvases = [];
let defaults = {}; // what the panels show while nothing is picked
let matches = [];
let matchAt = -1;

const block = (heading, ...content) => html("section", {}, html("h3", {}, heading), content);
const prose = (text) => text.split("`").map((piece, k) => (k % 2 ? html("code", {}, piece) : piece));
const ruleText = (text) =>
  html(
    "div",
    { class: "code rule" },
    text.split("\n").map((line) => codeLine("", line)),
  );
const stageCanvas = (title, stage) => new Canvas(title, sizeOf(stage), stage.parts, pickBox);
const titleOf = (stage) => ({ source: "Source", kernels: "Kernels" })[stage.name] ?? `After ${stage.name}`;

function overview() {
  const [first, last] = [stages[0], stages.at(-1)];
  const rows = stages.map((stage) =>
    html(
      "a",
      { href: `#${stage.name}` },
      html("b", {}, stage.name),
      html("span", {}, stage.steps.length > 0 && count(stage.steps.length, "step")),
      html("span", {}, stage.same ? "no change" : sizeOf(stage)),
    ),
  );
  const warning = html("a", { class: "warning", href: "#unfired-1" }, `${count(unfired.length, "rule")} never fired`);
  const hint = html("p", { class: "hint" }, "Click a node to see its source, or a kernel to see its loops.");
  return {
    canvases: [stageCanvas("Source", first), ...(last === first ? [] : [stageCanvas("Result", last)])],
    about: [block("Stages", html("div", { class: "stages" }, rows), unfired.length > 0 && warning, hint)],
  };
}

function stepView(step) {
  const bindings = step.bindings.map(([name, value]) =>
    html("div", {}, html("dt", {}, string(name)), html("dd", {}, colour(string(value)))),
  );
  const diff = step.diff.map((text) => codeLine(text[0], text.slice(2), { "-": "removed", "+": "added" }[text[0]]));
  const text = /^\s*rule \w+\(/m.test(step.text) ? ruleText(step.text) : html("p", {}, prose(step.text));
  const canvas = new Canvas(`Step ${step.number}`, `of ${steps.length.toLocaleString("en")}`, [step.picture], pickBox);
  const key = ["removed", "added"].map((change) => html("span", { class: change }, change));
  canvas.element.firstChild.append(html("span", { class: "key" }, key));
  return {
    canvases: [canvas],
    span: step.span,
    about: [
      html(
        "section",
        {},
        html(
          "h2",
          { id: "rule" },
          step.rule,
          html("small", {}, `${step.yours ? "your rule · " : ""}pass ${step.pass}`),
        ),
        step.text && text,
      ),
      bindings.length > 0 && block(step.pattern ? "Bindings" : "Operands", html("dl", { id: "bindings" }, bindings)),
      html("section", { id: "diff" }, html("h3", {}, "Diff"), html("div", { class: "code" }, diff)),
    ],
  };
}

function viewOf({ stage, step, unfired }) {
  if (step) return stepView(step);
  if (stage) return { canvases: [stageCanvas(titleOf(stage), stage)], listing: documents[stage.listing] };
  if (!unfired) return overview();
  const heading = html("h2", { id: "rule" }, unfired.rule, html("small", {}, "never fired"));
  const about = [
    html("section", {}, heading, ruleText(unfired.text)),
    block("Why not", html("p", { class: "why" }, prose(unfired.why))),
  ];
  return { canvases: [stageCanvas("Source", stages[0])], span: unfired.span, about };
}

function show() {
  const entry = entries.find(({ id }) => `#${id}` === location.hash) ?? entries[0];
  if (entry === list.current) return;
  list.select(entry);
  ({ canvases } = defaults = viewOf(entry));
  $("main").replaceChildren(...canvases.map((canvas) => canvas.element));
  $("#about").replaceChildren(...(defaults.about ?? []).filter(Boolean));
  $("#about").scrollTop = 0;
  for (const canvas of canvases) canvas.open(0);
  pickBox();
  search(false);
}

function go(entry) {
  if (!entry) return;
  location.replace(`#${entry.id}`);
  show();
}

// Selects `boxes`, and shows where they are in the listing and in the source.
function pick(boxes, excerpts, spans) {
  for (const canvas of canvases) canvas.mark("selected", boxes);
  $("#about").hidden = !defaults.about || (list.current === entries[0] && excerpts.length > 0);
  listing.show(excerpts, defaults.listing);
  source.show(spans, documents[data.source]);
}

// What the same source became is selected in the other pane.
function pickBox(box) {
  if (!box) {
    const spans = [defaults.span].filter(Boolean);
    return pick(list.current.unfired ? revealSpans(canvases[0], spans) : [], [], spans);
  }
  const spans = (box.span ? [box] : (box.members ?? [])).flatMap(({ span, elsewhere }) => (!elsewhere && span) || []);
  const twins = canvases.flatMap((canvas) => (canvas.drawn.has(box) ? [] : revealSpans(canvas, spans)));
  pick([box, ...twins], [box.excerpt].filter(Boolean), spans);
}

function revealSpans(canvas, spans) {
  const same = (a, b) => ["first", "from", "last", "to", "document"].every((part) => a?.[part] === b[part]);
  const found = canvas.boxes.filter(
    (box) => !box.members && !box.elsewhere && box.kind !== "output" && spans.some((span) => same(box.span, span)),
  );
  if (found.length) canvas.reveal(found.find((box) => canvas.drawn.has(box)) ?? found[0]);
  return found;
}

function pickLine(document, line) {
  const on = (box) => (covers(box.span, document, line) || covers(box.excerpt, document, line)) && !box.elsewhere;
  const boxes = canvases.flatMap((canvas) => {
    const all = canvas.boxes.filter(on);
    const ops = all.filter((box) => !box.members && box.kind !== "value");
    const found = ops.length ? ops : all;
    if (found.length) canvas.reveal(found[0]);
    return found;
  });
  const here = { document, first: line, last: line };
  if (document === source.document)
    pick(boxes, defaults.listing ? boxes.flatMap((box) => box.excerpt ?? []) : [], [here]);
  else if (boxes.length === 1) pickBox(boxes[0]);
  else
    pick(
      boxes,
      [here],
      boxes.flatMap((box) => box.span ?? []),
    );
}

function search(jump = true) {
  const query = $("#search").value.trim().toLowerCase();
  // A box may show only the end of a long name, and the listing has all of it.
  const listed = ({ name, excerpt }) =>
    name.includes("…") && excerpt ? excerpt.document.lines[excerpt.first].split(":")[0] : name;
  const has = (box) =>
    !box.elsewhere && `${box.title} ${listed(box)}: ${box.type}\n${box.detail}`.toLowerCase().includes(query);
  matches = canvases.flatMap((canvas) => {
    const found = query ? canvas.boxes.filter(has) : [];
    canvas.mark("match", found);
    canvas.element.classList.toggle("searching", query !== "");
    return found.map((box) => ({ canvas, box }));
  });
  matchAt = -1;
  $("#matches").value = query && matches.length;
  if (jump) nextMatch(1);
}

function nextMatch(direction) {
  if (!matches.length) return;
  matchAt = ((direction < 0 ? Math.max(matchAt, 0) : matchAt) + direction + matches.length) % matches.length;
  const { canvas, box } = matches[matchAt];
  $("#matches").value = `${matchAt + 1} of ${matches.length}`;
  canvas.reveal(box);
  pickBox(box);
}

const everyCanvas = (action) => () => canvases.forEach(action);
const KEYS = {
  ArrowDown: () => go(list.next(1)),
  ArrowUp: () => go(list.next(-1)),
  ArrowRight: () => go(list.next(1, true)),
  ArrowLeft: () => go(list.next(-1, true)),
  "/": () => $("#search").select(),
  f: () => $("#filter").select(),
  "+": everyCanvas((canvas) => canvas.zoom(1.25)),
  "=": everyCanvas((canvas) => canvas.zoom(1.25)),
  "-": everyCanvas((canvas) => canvas.zoom(1 / 1.25)),
  0: everyCanvas((canvas) => canvas.fit()),
  Escape: () => pickBox(),
};

onkeydown = (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("select")) return;
  if (target.matches("input")) {
    if (key === "Enter") return target.id === "search" ? nextMatch(event.shiftKey ? -1 : 1) : KEYS.ArrowDown();
    if (key === "Escape" && !target.value) return target.blur();
    if (key !== "ArrowDown" && key !== "ArrowUp") return;
  }
  if (!Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  KEYS[key]();
};

$("#search").oninput = () => search();
$("#filter").oninput = ({ target }) => list.filter(target.value);
$("#theme").onclick = () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
};
$("#divider").onpointerdown = ({ target, pointerId }) => {
  target.setPointerCapture(pointerId);
  target.onpointermove = ({ x }) => document.body.style.setProperty("--aside", `${innerWidth - x}px`);
  target.onlostpointercapture = () => (target.onpointermove = null);
};
$("#signature").append(...colour(data.signature.replace(/^graph /, "")));
$("#signature").title = data.signature;
onresize = everyCanvas((canvas) => canvas.fit(false));
onhashchange = show;
show();
