// A pane that draws one picture at a time, with panning and zooming.

const CAPTION = 18; // the room under a box for its value's name and type, as in layout.py
const READABLE = 0.6; // a picture opens at no smaller a scale, even if it then does not fit
const MARGIN = 24;

function drawBox(box) {
  const { x, y, width, members } = box;
  const height = box.height - (box.type ? CAPTION : 0);
  const isEnd = box.kind === "input" || box.kind === "output";
  const parts = [svg("rect", { width, height, rx: members ? 10 : isEnd ? 13 : 6 })];
  if (members) {
    parts.push(svg("text", { class: "heading", x: 10, y: 16 }, box.title));
  } else {
    parts.push(svg("text", { class: "title", x: width / 2, y: box.detail ? 16 : 17 }, box.title));
    if (box.detail) parts.push(svg("text", { class: "detail", x: width / 2, y: 29 }, box.detail));
  }
  if (box.type) {
    const name = box.name && svg("tspan", {}, `${box.name}: `);
    parts.push(svg("path", { d: `M${width / 2} ${height}v4` }));
    parts.push(svg("text", { class: "caption", x: width / 2, y: height + 14 }, name, box.type));
  }
  const classes = `${members ? "group" : "node"} ${box.kind} ${box.change}`;
  return svg("g", { class: classes, transform: `translate(${x} ${y})` }, parts);
}

function drawLink({ source, target, curve, dashed }) {
  // Graphviz leaves out a curve that it could not route.
  const points = curve.length
    ? [...curve]
    : [source, source, target, target].flatMap((box) => [box.x + box.width / 2, box.y + (box === source) * box.height]);
  const [x, y] = points.slice(-2);
  const back = points.findLastIndex((n, k) => k % 2 === 0 && Math.hypot(x - n, y - points[k + 1]) > 2);
  const angle = back < 0 ? Math.PI / 2 : Math.atan2(y - points[back + 1], x - points[back]);
  const changes = [source.change, target.change];
  const rerouted = source.change === "context" && target.kind === "output" && !source.elsewhere;
  const change = changes.includes("removed") ? "removed" : changes.includes("added") || rerouted ? "added" : "";
  return svg(
    "g",
    { class: `link ${change} ${dashed ? "size" : ""}` },
    svg("path", { d: `M${points.slice(0, 2)}C${points.slice(2)}` }),
    svg("polygon", { points: "0,0 -6,3 -6,-3", transform: `translate(${x} ${y}) rotate(${(angle * 180) / Math.PI})` }),
  );
}

class Canvas {
  // `onpick` is given the box that was clicked, or nothing for the background.
  constructor(title, note, parts, onpick) {
    Object.assign(this, { parts: parts.map(readPicture), onpick, marks: {} });
    this.scene = svg("g", { class: "scene" });
    this.frame = svg("svg", { class: "picture", role: "img", "aria-label": title }, this.scene);
    const options = this.parts.map((_, k) => html("option", {}, `Part ${k + 1} of ${parts.length}`));
    const onchange = () => this.open(this.chooser.selectedIndex);
    this.chooser = html("select", { "aria-label": "Part of the graph", onchange }, options);
    const button = (label, text, onclick) => html("button", { title: label, "aria-label": label, onclick }, text);
    this.element = html(
      "section",
      { class: "canvas" },
      html("h2", {}, title, html("small", {}, note), parts.length > 1 && this.chooser),
      this.frame,
      html(
        "div",
        { class: "zoom" },
        button("Zoom out", "−", () => this.zoom(1 / 1.25)),
        button("Zoom in", "+", () => this.zoom(1.25)),
        button("Fit", "Fit", () => this.fit()),
      ),
    );
    this.listen();
  }

  get boxes() {
    return this.parts.flatMap((part) => part.boxes);
  }

  open(k) {
    this.picture = this.parts[(this.chooser.selectedIndex = k)];
    this.drawn = new Map([
      ...this.picture.links.map((link) => [link, drawLink(link)]),
      ...this.picture.boxes.map((box) => [box, drawBox(box)]), // groups come before what they hold
    ]);
    for (const [item, element] of this.drawn) element.item = item;
    this.scene.replaceChildren(...this.drawn.values());
    for (const [name, boxes] of Object.entries(this.marks)) this.mark(name, boxes);
    this.fit(false);
  }

  // Gives the class `name` to these boxes and their links, and to no others.
  mark(name, boxes) {
    const marked = (this.marks[name] = new Set(boxes));
    for (const [item, element] of this.drawn) {
      element.classList.toggle(name, marked.has(item) || marked.has(item.source) || marked.has(item.target));
    }
  }

  reveal(box) {
    if (!this.drawn.has(box)) this.open(this.parts.findIndex((part) => part.boxes.includes(box)));
    const { width, height } = this.frame.getBoundingClientRect();
    const [x, y] = [(box.x + box.width / 2) * this.scale, (box.y + Math.min(box.height, 60) / 2) * this.scale];
    const shift = (offset, at, room) => (offset + at < 40 || offset + at > room - 40 ? room / 2 - at : offset);
    this.place(shift(this.x, x, width), shift(this.y, y, height), this.scale);
  }

  place(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  fit(isWhole = true) {
    const { width, height } = this.frame.getBoundingClientRect();
    const { picture } = this;
    const across = (width - 2 * MARGIN) / picture.width;
    const whole = Math.max(0.01, Math.min(1.25, across, (height - 2 * MARGIN) / picture.height));
    const scale = isWhole || whole >= READABLE ? whole : Math.max(READABLE, Math.min(0.9, across));
    // What is too large starts at the top, and is centred on the boxes that are then in view.
    const seen = picture.boxes.filter((box) => !box.members && box.y * scale < height);
    const middle = seen.map((box) => box.x + box.width / 2).sort((a, b) => a - b)[seen.length >> 1];
    const x = width / 2 - (picture.width * scale <= width ? picture.width / 2 : middle) * scale;
    this.place(x, Math.max(MARGIN, (height - picture.height * scale) / 2), scale);
  }

  zoom(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const scale = Math.min(4, Math.max(0.01, this.scale * factor));
    this.place(x - ((x - this.x) * scale) / this.scale, y - ((y - this.y) * scale) / this.scale, scale);
  }

  click(box) {
    if (!box?.elsewhere) return this.onpick(box);
    const original = this.parts[box.elsewhere[0]].boxes[box.elsewhere[1]];
    this.reveal(original);
    this.onpick(original);
  }

  listen() {
    const { frame } = this;
    let drag;
    frame.onpointerdown = (event) => {
      if (event.button) return;
      const box = event.target.closest(".node, .group")?.item;
      drag = { box, start: event, x: this.x - event.x, y: this.y - event.y, moved: false };
      frame.setPointerCapture(event.pointerId);
    };
    frame.onpointermove = (event) => {
      if (!drag) return;
      drag.moved ||= Math.hypot(event.x - drag.start.x, event.y - drag.start.y) > 3;
      if (drag.moved) this.place(drag.x + event.x, drag.y + event.y, this.scale);
    };
    frame.onpointerup = () => drag && !drag.moved && this.click(drag.box);
    frame.onlostpointercapture = () => (drag = null);
    const onwheel = (event) => {
      event.preventDefault();
      const unit = event.deltaMode ? 16 : 1;
      const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
      if (!event.ctrlKey && !event.metaKey) return this.place(this.x - dx, this.y - dy, this.scale);
      const { left, top } = frame.getBoundingClientRect();
      this.zoom(Math.exp(-Math.max(-25, Math.min(25, dy)) / 100), event.x - left, event.y - top);
    };
    frame.addEventListener("wheel", onwheel, { passive: false });
  }
}
