// Draws a job's stages from left to right.

import { count, duration, html, svg, visible, watermark } from "./dom.js";

const MOST_STAGES = 300;
const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [204, 98, 244, 120, 12];
const NAME_LETTERS = 24;

function edgesOf(stages) {
  const writers = new Map();
  return stages.map((stage) => {
    const main = (writers.get(stage.input) ?? []).map((from) => ({ from, style: "edge" }));
    stage.outputs.forEach((output) => writers.set(output, [...(writers.get(output) ?? []), stage.index]));
    return [...main, ...stage.sides.map((from) => ({ from, style: "edge side" }))];
  });
}

// A stage goes in the column after the last one that it reads from, and in the first free row from theirs on.
// An edge keeps the cells that it crosses free.
function layOut(edges) {
  const [cells, taken] = [[], new Set()];
  for (const into of edges) {
    const sources = into.map(({ from }) => cells[from]);
    const column = Math.max(-1, ...sources.map((cell) => cell.column)) + 1;
    let row = sources.length ? Math.min(...sources.map((cell) => cell.row)) : 0;
    while (taken.has(`${column},${row}`)) row++;
    taken.add(`${column},${row}`);
    const tracks = sources.map((source) => {
      const between = Array.from({ length: column - source.column - 1 }, (_, step) => source.column + step + 1);
      let track = source.row;
      while (between.some((each) => taken.has(`${each},${track}`))) track++;
      between.forEach((each) => taken.add(`${each},${track}`));
      return track;
    });
    cells.push({ column, row, tracks, x: MARGIN + column * ACROSS, y: MARGIN + row * DOWN });
  }
  return cells;
}

function edge(from, to, track, style) {
  const [gap, middle] = [ACROSS - WIDTH, (row) => MARGIN + row * DOWN + HEIGHT / 2];
  const bend = (x, start, end) => `C${x + gap / 2},${middle(start)} ${x + gap / 2},${middle(end)} ${x + gap},${middle(end)}`;
  const isLong = to.column > from.column + 1;
  const detour = isLong ? `${bend(from.x + WIDTH, from.row, track)}H${to.x - gap}` : "";
  const path = `M${from.x + WIDTH},${middle(from.row)}${detour}${bend(to.x - gap, isLong ? track : from.row, to.row)}`;
  return svg("path", { class: style, d: `${path}m-6,-4l6,4l-6,4` });
}

// The start of a name says which of the user's transforms it is in.
function shorten(name) {
  const letters = [...visible(name)];
  return letters.length > NAME_LETTERS ? `${letters.slice(0, NAME_LETTERS - 1).join("")}…` : letters.join("");
}

function node(stage, { x, y }, isStuck) {
  const marks = ["router", "transient", "merge"].filter((mark) => stage[mark]);
  const style = ["node", ...marks, stage.finished && "finished", isStuck && "stuck"].filter(Boolean).join(" ");
  const box = { width: WIDTH, height: HEIGHT, rx: 7 };
  const line = (row, attributes, text) => svg("text", { x: 12, y: 18 + 16 * row, ...attributes }, text);
  const isFused = stage.fused_into !== null && !stage.finished && stage.rate === 0 && stage.backlog === 0;
  const load = stage.finished
    ? [`elements ${count(stage.elements)}`, `busy ${duration(stage.busy_seconds)}`]
    : isFused
      ? [`runs inside stage ${stage.fused_into}`, "until a burst parts them"]
      : [`${count(stage.rate)}/s, backlog ${count(stage.backlog)}`, `busy ${Math.round(100 * stage.busy)} % of a slot`];
  const about = [stage.name, stage.router && `Its router hands ${stage.router} to functions.`, ...stage.transforms];
  return svg(
    "g",
    { class: style, transform: `translate(${x},${y})` },
    svg("title", {}, [...new Set(about.filter(Boolean))].join("\n")),
    stage.transient && svg("rect", { class: "clone", x: 5, y: 5, ...box }),
    svg("rect", { class: "box", ...box }),
    stage.router && svg("path", { class: "router", d: `M-7,${HEIGHT / 2}l7,-7l7,7l-7,7z` }),
    line(0, { class: "name" }, shorten(stage.name)),
    line(1, { class: "faint" }, [`${stage.index} ${stage.kind} `, svg("tspan", { class: "marks" }, marks.join(", "))]),
    load.map((text, at) => line(2 + at, {}, text)),
    line(4, { class: "faint" }, stage.finished ? "done" : `watermark ${watermark(stage)}`),
    svg("rect", { class: "load", x: 12, y: HEIGHT - 9, height: 3, width: (WIDTH - 24) * Math.min(stage.busy, 1) }),
  );
}

// Once a stream runs, the stages that have started it only take up room.
function withoutStart(stages) {
  const isStreaming = stages.some((stage) => !stage.bounded && !stage.finished);
  const kept = stages.filter((stage) => !(isStreaming && stage.bounded && stage.finished && stage.kind !== "side input"));
  const position = new Map(kept.map((stage, at) => [stage.index, at]));
  return [kept, edgesOf(kept).map((into) => into.map((it) => ({ ...it, from: position.get(it.from) })))];
}

export function graph(all, stuck) {
  if (!all.length) return html("p", { class: "faint" }, "The job had ended before the service started.");
  if (all.length > MOST_STAGES) return html("p", { class: "faint" }, `${all.length} stages are too many to draw.`);
  const [stages, edges] = withoutStart(all);
  const cells = layOut(edges);
  const width = 2 * MARGIN + WIDTH + ACROSS * Math.max(...cells.map((cell) => cell.column));
  const height = 2 * MARGIN + HEIGHT + DOWN * Math.max(...cells.flatMap((cell) => [cell.row, ...cell.tracks]));
  const picture = svg(
    "svg",
    { width, height, role: "img", "aria-label": "The job's stages, which the table below lists too" },
    edges.map((into, to) => into.map(({ from, style }, at) => edge(cells[from], cells[to], cells[to].tracks[at], style))),
    stages.map((stage, at) => node(stage, cells[at], stage.index === stuck)),
  );
  const legend = "A diamond is a router, a dashed shadow its transient in functions, and a thick frame a merge.";
  return [html("div", { class: "graph" }, picture), stages.some((it) => it.router) && html("p", { class: "faint" }, legend)];
}
