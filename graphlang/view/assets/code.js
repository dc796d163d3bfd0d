// Text with colours: a document with marked places, a diff, or a rule.

const TOKENS = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>"(?:[^"\\]|\\.)*"?)/,
    /(?<keyword>\b(?:graph|rule|return|for|in|while|if|else|and|or|not|assert|parallel|kernel|where(?!\())\b|=>)/,
    /(?<dtype>\b(?:bool|bf16|[iufc](?:8|16|32|64|128))\b)/,
    /(?<number>\b(?:\d[\d.]*(?:e[-+]?\d+)?|True|False|None|inf|nan)\b)/,
    /(?<call>\b[A-Za-z_]\w*(?=\())/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

// `ranges` are the pieces to mark, as pairs of offsets.
function colour(text, ranges = []) {
  const tokens = [...text.matchAll(TOKENS)].map((match) => ({
    from: match.index,
    to: match.index + match[0].length,
    kind: Object.keys(match.groups).find((name) => match.groups[name]),
  }));
  const edges = new Set([0, text.length, ...tokens.flatMap(({ from, to }) => [from, to]), ...ranges.flat()]);
  const cuts = [...edges].sort((a, b) => a - b);
  return cuts.slice(1).map((end, k) => {
    const kind = tokens.find(({ from, to }) => from < end && end <= to)?.kind;
    const marked = ranges.some(([from, to]) => from < end && end <= to);
    const piece = text.slice(cuts[k], end);
    return kind || marked ? html(marked ? "mark" : "span", { class: kind ?? "" }, piece) : piece;
  });
}

// A line that wraps goes on under its own indentation.
function codeLine(gutter, text, classes = "") {
  const code = html("code", { style: `--indent: ${Math.min(24, text.search(/\S|$/)) + 2}ch` }, colour(text));
  return html("div", { class: `line ${classes}`, "data-gutter": gutter }, code);
}

class CodePanel {
  static REACH = 300; // lines on each side of the place in view; a model's listing has tens of thousands

  // `online` is given the document and the line that was clicked.
  constructor(element, online) {
    Object.assign(this, { element, heading: html("h2"), body: html("div", { class: "code" }), marked: [] });
    element.append(this.heading, this.body);
    this.body.onclick = ({ target }) => {
      const line = target.closest(".line");
      if (line && getSelection().isCollapsed) online(this.document, line.dataset.gutter - 1);
    };
  }

  // Shows the document of the first place, or else `fallback`. Without either, the panel is hidden.
  show(places, fallback) {
    const document = places[0]?.document ?? fallback;
    this.element.hidden = !document;
    if (!document) return;
    this.places = places.filter((place) => place.document === document);
    const first = this.places.reduce((least, place) => Math.min(least, place.first), places[0]?.first);
    if (document !== this.document || first < this.start || first >= this.stop) this.fill(document, first || 0);
    this.markLines();
    if (places.length) this.scrollTo(first, this.places.find((place) => place.first === first).last);
  }

  fill(document, around) {
    const { name, lines } = (this.document = document);
    this.start = Math.max(0, around - CodePanel.REACH);
    this.stop = Math.min(lines.length, around + CodePanel.REACH);
    this.rows = lines.slice(this.start, this.stop).map((text, k) => codeLine(this.start + k + 1, text));
    this.marked = [];
    const more = (number, line) => {
      const onclick = () => (this.fill(document, line), this.markLines(), this.scrollTo(line, line));
      return number > 0 ? [html("button", { class: "more", onclick }, count(number, "more line"))] : [];
    };
    this.heading.textContent = name;
    this.body.replaceChildren(
      ...more(this.start, this.start),
      ...this.rows,
      ...more(lines.length - this.stop, this.stop),
    );
    this.body.scrollTop = 0;
  }

  markLines() {
    const lines = new Map(this.marked.map((line) => [line, null]));
    for (const { first, last, from, to } of this.places) {
      for (let line = Math.max(first, this.start); line <= Math.min(last, this.stop - 1); line++) {
        const text = this.document.lines[line];
        const offset = (column) => [...text].slice(0, column).join("").length; // Python counts code points
        const exact = from !== undefined && first === last;
        lines.set(line, [...(lines.get(line) ?? []), ...(exact ? [[offset(from), offset(to)]] : [])]);
      }
    }
    for (const [line, ranges] of lines) {
      const row = this.rows[line - this.start];
      row.classList.toggle("current", ranges !== null);
      row.firstChild.replaceChildren(...colour(this.document.lines[line], ranges ?? []));
    }
    this.marked = [...lines.keys()].filter((line) => lines.get(line));
  }

  scrollTo(first, last) {
    const { body } = this;
    const [top, end] = [first, Math.min(last, this.stop - 1)].map((line) => this.rows[line - this.start]);
    const height = end.offsetTop + end.offsetHeight - top.offsetTop;
    if (top.offsetTop < body.scrollTop || top.offsetTop + height > body.scrollTop + body.clientHeight) {
      body.scrollTop = top.offsetTop - Math.max(8, (body.clientHeight - height) / 2);
    }
  }
}
