const LEVELS = [["OK", "#009e73"], ["WARN", "#e69f00"], ["ERROR", "#d62728"]];
const PALETTE = ["#0b62a4", "#d55e00", "#009e73", "#a64ca6", "#56b4e9", "#8c6d31", "#e377c2", "#222222"];
const GREY = "#7a8494";
const FONT = { family: "system-ui, sans-serif", size: 12, color: "#1c2330" };
const CONFIG = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]] };
const PANEL_HEIGHT_PX = 58;
const TITLE_HEIGHT_PX = 27;
const TIMELINE_ROW_PX = 17;
const MAX_LABEL_LENGTH = 26;
const AXES = {
  fraction: { range: [0, 1.05], tickvals: [0, 0.5, 1] },
  log: { type: "log", nticks: 4, dtick: 1 },
  from_zero: { rangemode: "tozero", nticks: 4 },
};

const getColor = (index) => (index < 0 ? GREY : PALETTE[index % PALETTE.length]);
// Plotly interprets HTML tags and templates in labels, and the names come from the user's files.
const escapeText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const shortenLabel = (text) => (text.length > MAX_LABEL_LENGTH ? `${text.slice(0, MAX_LABEL_LENGTH - 1)}…` : text);

function makePathTraces(path) {
  const hover = { customdata: path.seconds, hovertemplate: "%{customdata:.2f} s" };
  if (path.color !== null) {
    const line = { color: getColor(path.color), width: 2 };
    return [{ name: escapeText(path.name), x: path.x, y: path.y, mode: "lines", line, showlegend: false, ...hover }];
  }
  return LEVELS.map(([name, color], level) => {
    const select = (values) => values.filter((_, index) => path.level[index] === level);
    const marker = { color, size: 5 + level };
    return { name, x: select(path.x), y: select(path.y), mode: "markers", marker, ...hover, customdata: select(path.seconds) };
  });
}

function drawPaths(element, figure) {
  const traces = figure.paths.flatMap(makePathTraces);
  const computeMaxError = (path) => Math.max(...path.error);
  const [reference] = figure.paths.filter((path) => path.error).sort((a, b) => computeMaxError(a) - computeMaxError(b));
  if (reference) {
    const line = { color: GREY, dash: "dash", width: 1.5 };
    traces.push({ name: "reference", x: reference.reference_x, y: reference.reference_y, mode: "lines", line, hoverinfo: "skip" });
  }
  if (figure.loop_closure) {
    const { x, y, loop_x, loop_y } = figure.loop_closure;
    traces.unshift({ name: "optimised", x, y, mode: "lines", line: { color: getColor(0), width: 1.5 }, hoverinfo: "skip" });
    traces.push({ name: "loop", x: loop_x, y: loop_y, mode: "lines+markers", line: { color: getColor(3) }, marker: { symbol: "diamond-open", size: 9 }, hoverinfo: "skip" });
  }
  const losses = figure.paths.flatMap((path) => path.losses);
  traces.push({
    name: "tracking lost", x: losses.map((loss) => loss[0]), y: losses.map((loss) => loss[1]), customdata: losses,
    mode: "markers", marker: { symbol: "x", size: 13, color: LEVELS[2][1], line: { color: "white", width: 1 } },
    hovertemplate: "no pose for %{customdata[3]} frames after %{customdata[2]:.2f} s<extra></extra>",
  });
  const cursor = { size: 14, color: "#1c2330", symbol: "circle-open", line: { width: 2 } };
  traces.push({ x: [], y: [], mode: "markers", marker: cursor, showlegend: false, hoverinfo: "skip" });
  Plotly.newPlot(element, traces, {
    height: 460, font: FONT, margin: { l: 50, r: 6, t: 28, b: 70 }, showlegend: true,
    legend: { orientation: "h", x: 0, y: -0.13, yanchor: "top" },
    xaxis: { title: { text: `x (${figure.unit})`, standoff: 4 }, zeroline: false },
    yaxis: { title: { text: `y (${figure.unit})` }, zeroline: false, scaleanchor: "x" },
  }, CONFIG);
}

function moveCursor(element, path, seconds) {
  const after = path.seconds.findIndex((value) => value >= seconds);
  const index = after < 0 ? path.seconds.length - 1 : after;
  Plotly.restyle(element, { x: [[path.x[index]]], y: [[path.y[index]]] }, [element.data.length - 1]);
}

function makeTimelineTraces(rows) {
  return LEVELS.slice(1).map(([name, color], index) => {
    const points = rows.flatMap((row, y) => row.intervals
      .filter((interval) => interval[2] === index + 1)
      .flatMap(([start, end, , code]) => [start, end, null].map((x) => ({ x, y, text: escapeText(code ?? row.name) }))));
    return {
      name, x: points.map((point) => point.x), y: points.map((point) => point.y), text: points.map((point) => point.text),
      mode: "lines+markers", line: { color, width: 9 }, marker: { symbol: "line-ns", size: 9, line: { color, width: 3 } },
      hovertemplate: "%{text}<extra></extra>",
    };
  });
}

function formatTitle(panel, withLegend) {
  const formatKey = (curve) => `<span style="color:${getColor(curve.color)}">${curve.color < 0 ? "╌" : "━"} ${escapeText(curve.name)}</span>`;
  const keys = withLegend && panel.curves.length > 1 ? panel.curves.map(formatKey) : [];
  return [`<b>${escapeText(panel.title)}</b>`, ...keys].join("    ");
}

function drawSeries(element, figure) {
  const rows = figure.panels.map((panel) => ({
    title: formatTitle(panel, !figure.is_comparison),
    height: PANEL_HEIGHT_PX * (panel.axis === "fraction" ? 1.3 : 1) * (figure.is_comparison ? 1.2 : 1),
    axis: AXES[panel.axis],
    traces: panel.curves.map(({ name, x, y, color }) => ({
      name: escapeText(name), x, y, mode: x.length < 30 && color >= 0 ? "lines+markers" : "lines", marker: { size: 4 },
      line: { color: getColor(color), width: color < 0 ? 1 : 1.5, dash: color < 0 ? "dash" : "solid" }, yhoverformat: ".4~g",
    })),
  }));
  const count = figure.timeline.length;
  if (count) {
    const ticktext = figure.timeline.map((row) => escapeText(shortenLabel(row.name)));
    const axis = { range: [count - 0.4, -0.6], tickvals: [...ticktext.keys()], ticktext, tickfont: { size: 11 }, automargin: true };
    rows.unshift({ title: "<b>Findings</b>", height: TIMELINE_ROW_PX * count, axis, traces: makeTimelineTraces(figure.timeline) });
  }
  const height = rows.reduce((sum, row) => sum + row.height + TITLE_HEIGHT_PX, 0);
  const layout = {
    height: height + 46, font: FONT, margin: { l: 46, r: 6, t: 4, b: 42 }, showlegend: false, annotations: [],
    hovermode: "x", hoversubplots: "axis",
    xaxis: { title: { text: "seconds from the start" }, anchor: "free", position: 0, zeroline: false, showspikes: true, spikemode: "across", spikethickness: 1, spikecolor: GREY },
  };
  let top = 1;
  rows.forEach((row, index) => {
    const suffix = index ? index + 1 : "";
    top -= TITLE_HEIGHT_PX / height;
    layout.annotations.push({ text: row.title, x: 0, y: top, xref: "paper", yref: "paper", xanchor: "left", yanchor: "bottom", showarrow: false });
    const bottom = Math.max(top - row.height / height, 0);
    layout[`yaxis${suffix}`] = { domain: [bottom, top], zeroline: false, fixedrange: true, tickfont: { size: 10 }, ticks: "outside", ticklen: 3, tickcolor: "white", ...row.axis };
    row.traces.forEach((trace) => { trace.yaxis = `y${suffix}`; });
    top = bottom;
  });
  if (!figure.is_comparison) {
    layout.shapes = mergeIntervals(figure.timeline.flatMap((row) => row.intervals)).map(([x0, x1, level]) => ({
      type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, layer: "below", opacity: 0.13,
      fillcolor: LEVELS[level][1], line: { color: LEVELS[level][1], width: 2 },
    }));
  }
  Plotly.newPlot(element, rows.flatMap((row) => row.traces), layout, CONFIG);
}

function mergeIntervals(intervals) {
  const merged = [];
  for (const [start, end, level] of intervals.sort((a, b) => a[2] - b[2] || a[0] - b[0])) {
    const last = merged[merged.length - 1];
    if (last && last[2] === level && start <= last[1]) last[1] = Math.max(last[1], end);
    else merged.push([start, end, level]);
  }
  return merged;
}

document.querySelectorAll(".swatch").forEach((swatch) => { swatch.style.background = getColor(+swatch.dataset.color); });
figures.forEach((figure, number) => {
  const path = document.getElementById(`path${number}`);
  const series = document.getElementById(`series${number}`);
  if (path) drawPaths(path, figure);
  if (!figure.panels.length && !figure.timeline.length) return;
  drawSeries(series, figure);
  if (path) series.on("plotly_hover", (event) => moveCursor(path, figure.paths[0], event.points[0].x));
});
