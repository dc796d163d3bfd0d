// The list of passes and steps. Every entry has an id, which is also its address in the URL.

const LONG_RUN = 10; // steps of one rule, which fold into one row
const FOLDED = 60; // steps; a longer pass folds into ranges

const entries = [
  { id: "overview" },
  ...stages.flatMap((stage) => [
    { id: stage.name, stage },
    ...stage.steps.map((step) => ({ id: `step-${step.number}`, step })),
  ]),
  ...unfired.map((rule, k) => ({ id: `unfired-${k + 1}`, unfired: rule })),
];

const sizeOf = (stage) => (stage.kernels === undefined ? count(stage.ops, "op") : count(stage.kernels, "kernel"));

function row({ id, stage, step, unfired }) {
  const link = (kind, ...parts) => html("a", { class: `row ${kind}`, href: `#${id}` }, parts);
  const label = (...parts) => html("span", {}, parts);
  if (stage) return link("stage", label(stage.name), html("small", {}, stage.same ? "no change" : sizeOf(stage)));
  if (unfired) return link("unfired", html("i", {}, "∅"), label(unfired.rule));
  if (!step) return link("overview", label("Overview"));
  return link(
    step.yours ? "step yours" : "step",
    html("i", {}, `${step.number}`),
    label(step.rule, html("em", {}, ` ${step.op}`)),
  );
}

// Consecutive items with the same key.
function runs(items, key) {
  const found = [];
  items.forEach((item, k) =>
    k && key(item, k) === key(items[k - 1], k - 1) ? found.at(-1).push(item) : found.push([item]),
  );
  return found;
}

class StepList {
  constructor(element) {
    this.element = element;
    this.filter("");
  }

  // Keeps the steps that have every word in their rule's name, their pass or their diff.
  filter(query) {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    const has = (...texts) => words.every((word) => texts.some((text) => text.toLowerCase().includes(word)));
    this.entries = entries.filter(({ step, unfired }) =>
      step ? has(step.rule, step.pass, step.op, ...step.diff) : !unfired || has(unfired.rule),
    );
    this.isFiltered = words.length > 0;
    this.rows = new Map();
    this.folds = new Map();
    const sections = runs(this.entries, (entry) => entry.step?.pass ?? (entry.unfired ? "" : `#${entry.id}`));
    this.element.replaceChildren(...sections.flatMap((section) => this.section(section)));
    this.select(this.current);
  }

  section(items) {
    const made = (entry) => this.rows.set(entry, row(entry)).get(entry);
    if (items[0].unfired) return [html("h3", {}, "Rules that never fired"), ...items.map(made)];
    if (!items[0].step) return items.map(made);
    const byRule = runs(items, ({ step }) => step.rule);
    const groups = byRule.length > FOLDED ? runs(items, (_, k) => Math.floor(k / FOLDED)) : byRule;
    return groups.flatMap((group) => {
      if (group.length < LONG_RUN || (this.isFiltered && items.length <= FOLDED)) return group.map(made);
      const [first, last] = [group[0].step, group.at(-1).step];
      const name = group.every(({ step }) => step.rule === first.rule) ? first.rule : `${first.number}–${last.number}`;
      const summary = html("summary", { class: "row" }, html("span", {}, name), html("small", {}, `×${group.length}`));
      const fold = html("details", {}, summary);
      fold.unfold = () => fold.children.length === 1 && fold.append(...group.map(made));
      summary.onclick = () => void fold.unfold();
      for (const entry of group) this.folds.set(entry, fold);
      return fold;
    });
  }

  select(entry) {
    this.rows.get(this.current)?.removeAttribute("aria-current");
    this.current = entry;
    const fold = this.folds.get(entry);
    fold?.unfold();
    if (fold) fold.open = true;
    this.rows.get(entry)?.setAttribute("aria-current", "true");
    this.rows.get(entry)?.scrollIntoView({ block: "nearest" });
  }

  // The next entry in `direction` that the filter keeps. While filtering, stepping leaves the stages out.
  next(direction, stagesOnly) {
    const here = entries.indexOf(this.current);
    const kept = new Set(this.entries);
    const isStage = (entry) => !entry.step && !entry.unfired;
    const ahead = direction > 0 ? entries.slice(here + 1) : entries.slice(0, here).reverse();
    return ahead.find((entry) =>
      stagesOnly ? isStage(entry) : kept.has(entry) && !(this.isFiltered && isStage(entry)),
    );
  }
}
