// A card for each process: where it is, what it has cost, and its score by round.

import { lineChart } from "./chart.js";
import { bar, byId, bytes, counted, element, figures, fill, number } from "./page.js";
import { get } from "./session.js";

const ABANDONED = { no_quorum: "too few devices reported", not_finite: "the reports gave no finite model" };
const percent = (share) => `${number(100 * share)}%`;
const METRICS = { mse: { label: "Held-out MSE", format: number }, accuracy: { label: "Accuracy", format: percent } };
const cards = new Map();

function doing(process, records) {
  const { status, phase, stage, open_round: open } = process;
  const round = `Round ${process.finished_rounds + 1}${process.total_rounds ? ` of ${process.total_rounds}` : ""}`;
  if (status === "failed") return `Failed: ${process.failure}`;
  if (status !== "running") return `${status === "finished" ? "Finished" : "Stopped"} after ${counted(process.finished_rounds, "round")}`;
  if (phase === "loading") return "Loading the engine";
  const needed = Math.max(process.quorum, process.finished_rounds ? 0 : process.settings.wait_for_devices);
  const isGuarded = process.settings.guard_differences && process.present >= needed;
  const now = {
    gathering: `waiting for devices, ${process.present} present, ${isGuarded ? "but not in whole cells" : `${needed} needed`}`,
    queued: "waiting for another process's round to end",
    collecting: `${open?.reported} of ${open?.selected} have reported`,
    aggregating: "aggregating",
    pausing: "about to start",
  }[phase];
  const reason = ABANDONED[records.at(-1)?.status];
  return `${round}, ${stage}: ${now}${reason ? `. The last try was abandoned: ${reason}` : ""}`;
}

function facts(process, records) {
  const { label, format } = METRICS[process.metric];
  const isOpenEnded = process.total_rounds === null && process.status === "running" && process.finished_rounds > 0;
  const { selection, participants, deadline_seconds: deadline } = process.settings;
  const policy = `${participants ? `${participants} a round by ${selection}` : "all take part"}, quorum ${process.quorum}`;
  const isMasked = records.findLast((record) => record.score !== null)?.masked;
  const badges = [element("span", "badge", process.service), element("span", `badge ${process.status}`, process.status)];
  return [
    element("header", "", element("h3", "", process.name), ...badges),
    element("p", "muted note", `${counted(process.joined, "device")} joined · ${policy}, deadline ${deadline} s`),
    isOpenEnded ? bar(1, "open-ended") : bar(process.finished_rounds / (process.total_rounds ?? Infinity)),
    element("p", "note doing", doing(process, records)),
    figures([
      [isMasked ? `${label}, masked` : label, process.score === null ? "–" : format(process.score)],
      ["Rules", String(process.rules ?? "–")],
      ["Uplink", bytes(process.bytes_up)],
      ["Downlink", bytes(process.bytes_down)],
      ["In rounds", `${number(process.seconds)} s`],
      ["Abandoned", String(process.abandoned_rounds)],
    ]),
  ];
}

function scores(process, records, width) {
  const points = records.filter((record) => record.score !== null).map((record) => [record.round, record.score]);
  if (!points.length) return element("p", "empty note", "No score yet. One appears once a quorum has tried a model.");
  const { label, format } = METRICS[process.metric];
  const high = process.metric === "accuracy" ? 1 : 1.1 * Math.max(...points.map((point) => point[1])) || 1;
  return lineChart({
    width,
    height: 150,
    title: `${label} by round`,
    x: { low: 0, high: Math.max(process.total_rounds ?? 0, points.at(-1)[0]), label: "Round", leastStep: 1 },
    y: { low: 0, high, label, format },
    lines: [{ name: "score", points }],
  });
}

function newCard() {
  const [text, chart] = [element("div"), element("div", "chart")];
  const root = element("article", "panel card", text, chart);
  byId("processes").append(root);
  return { root, text, chart, records: [] };
}

export async function showProcesses(processes) {
  byId("no-processes").hidden = processes.length > 0;
  for (const process of processes) {
    if (!cards.has(process.id)) cards.set(process.id, newCard());
    const { text, chart, records } = cards.get(process.id);
    if (records.length < process.finished_rounds + process.abandoned_rounds) {
      records.push(...(await get(`processes/${process.id}/rounds?after=${records.length}`)).rounds);
    }
    fill(text, [process, records.length], () => facts(process, records));
  }
  // Only now are the cards as wide as they will stay.
  for (const process of processes) {
    const { chart, records } = cards.get(process.id);
    fill(chart, [records.length, chart.clientWidth], () => [scores(process, records, chart.clientWidth)]);
  }
}
