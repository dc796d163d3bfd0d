// Reads what page.py wrote, and makes elements. Text enters the page only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const string = (index) => data.strings[index];
const $ = (selector) => document.querySelector(selector);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS($(".brand svg").namespaceURI, tag), attributes, children);

const documents = data.documents.map(([name, ...lines]) => ({ name: string(name), lines: lines.map(string) }));

// A place is a piece of a document. Lines and columns count from 0.
const readSpan = (span) =>
  span && { document: documents[span[0]], first: span[1], from: span[2], last: span[3], to: span[4] };
const readExcerpt = (lines) => lines && { document: documents[lines[0]], first: lines[1], last: lines[2] - 1 };
const covers = (place, document, line) => place?.document === document && place.first <= line && line <= place.last;

function readPicture(picture) {
  if (picture.read) return picture.read;
  const layout = data.layouts[picture.layout];
  const boxes = picture.boxes.map((row, k) => {
    const [kind, change, title, detail, name, type] = row.slice(0, 6).map(string);
    const [x, y, width, height] = layout.frames[k];
    const places = { span: readSpan(row[7]), excerpt: readExcerpt(row[8]), elsewhere: row[9] };
    return { kind, change, title, detail, name, type, x, y, width, height, group: row[6], ...places };
  });
  for (const box of boxes) {
    box.group = boxes[box.group];
    for (let group = box.group; group; group = group.group) (group.members ??= []).push(box);
  }
  const links = layout.links.map(([source, target, ...curve]) => ({
    source: boxes[source],
    target: boxes[target],
    curve,
  }));
  for (const k of picture.dashed) links[k].dashed = true;
  return (picture.read = { width: layout.size[0], height: layout.size[1], boxes, links });
}

// A pass that changed nothing has the pictures of the stage before it.
const stages = [];
for (const stage of data.stages) stages.push({ ...(stage.same && stages.at(-1)), ...stage, steps: [] });

const steps = data.steps.map((step, k) => {
  const names = { rule: string(step.rule), text: string(step.text), op: string(step.op) };
  const read = { ...step, ...names, number: k + 1, span: readSpan(step.span), diff: step.diff.map(string) };
  stages.find((stage) => stage.name === step.pass).steps.push(read);
  return read;
});

const unfired = data.unfired.map((rule) => ({ ...rule, span: readSpan(rule.span) }));
