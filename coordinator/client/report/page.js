"use strict";

// Okabe and Ito's palette, which people with any kind of colour blindness tell apart.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#f0e442"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x", "cross", "star", "triangle-down"];
const GUIDE = "#7b8594";

// Plotly reads some tags in labels.
const plain = (value) =>
  typeof value === "string" ? value.replaceAll("&", "&amp;").replaceAll("<", "&lt;") : value;

function wrapped(label, width) {
  const lines = [""];
  for (const word of String(label).split(" ")) {
    if (lines.at(-1) && lines.at(-1).length + word.length > width) lines.push("");
    lines[lines.length - 1] += (lines.at(-1) ? " " : "") + word;
  }
  return lines.map(plain).join("<br>");
}

function errorBars(series, values, colour) {
  return {
    visible: series.low.some((low) => low !== null),
    array: values.map((value, i) => (series.high[i] ?? value) - value),
    arrayminus: values.map((value, i) => value - (series.low[i] ?? value)),
    color: colour,
    thickness: 1.3,
  };
}

function trace(chart, series, index, labelWidth) {
  const colour = series.guide ? GUIDE : COLOURS[index % COLOURS.length];
  const name = wrapped(series.name, 2 * labelWidth);
  if (chart.kind === "heat") {
    return {
      type: "heatmap", x: series.x.map(String), y: series.y.map(String), z: series.z,
      colorscale: "Viridis", xgap: 2, ygap: 2, texttemplate: "%{z:.3~s}", hoverongaps: false,
      colorbar: { title: { text: chart.zTitle, side: "right" }, thickness: 12 },
    };
  }
  if (chart.kind === "fleet") {
    const range = chart.zTitle.startsWith("%") ? { zmin: 70, zmax: 110 } : {};
    return {
      type: "heatmap", x: series.x.map((label) => wrapped(label, 36)), y: series.y.map(plain), z: series.z, ...range,
      colorscale: "Cividis", xgap: 1, ygap: 1, hoverongaps: false, texttemplate: range.zmin ? "%{z}" : "",
      colorbar: { title: { text: plain(chart.zTitle), side: "right" }, thickness: 12, lenmode: "pixels", len: 170, y: 1, yanchor: "top" },
    };
  }
  if (chart.kind === "lines") {
    const marked = series.loose || (!series.guide && series.x.length <= 20);
    return {
      type: "scatter", name, x: series.x, y: series.y,
      mode: series.loose ? "markers" : marked ? "lines+markers" : "lines",
      line: { color: colour, dash: series.guide ? "dash" : "solid", width: series.guide ? 1.5 : 2 },
      marker: { symbol: SYMBOLS[index % SYMBOLS.length], size: series.loose ? 11 : 7 },
      error_y: errorBars(series, series.y, colour),
    };
  }
  return {
    type: "bar", orientation: "h", name, x: series.x, marker: { color: colour },
    y: series.y.map((label) => wrapped(label, labelWidth)),
    error_x: errorBars(series, series.x, "#1c2430"),
  };
}

function axis(title, log, values) {
  const distinct = [...new Set(values)];
  const ticks = log && distinct.length <= 10 ? { tickvals: distinct, ticktext: distinct.map(String) } : {};
  return {
    title: { text: plain(title), standoff: 8, font: { size: 13 } }, type: log ? "log" : "-", automargin: true,
    minorloglabels: "complete", exponentformat: "SI", nticks: 7,
    gridcolor: "#e8ecf0", zerolinecolor: "#b8c0ca", ...(distinct.every(Number.isInteger) ? ticks : {}),
  };
}

// Two runs can give an interval a hundred times as long as any value, which would flatten all else.
// Null if the intervals fit.
function rangeOfValues(chart) {
  const ROOM = 1.6;
  const all = (pick) => chart.series.flatMap(pick).filter((value) => typeof value === "number");
  const values = all((series) => (chart.kind === "bars" ? series.x : series.y));
  const [least, most] = [Math.min(...values) / ROOM, Math.max(...values) * ROOM];
  const tooHigh = all((series) => series.high).some((high) => high > most);
  if (!chart.logY) return tooHigh ? [0, most] : null;
  return tooHigh || all((series) => series.low).some((low) => low < least) ? [least, most].map(Math.log10) : null;
}

function layout(chart, labelWidth) {
  const result = {
    font: { family: "Helvetica, Arial, sans-serif", size: 13, color: "#1c2430" },
    margin: { t: 12, r: 16, b: 44, l: 56 },
    height: 300,
    xaxis: axis(chart.xTitle, chart.logX, chart.series.flatMap((series) => series.x)),
    yaxis: axis(chart.yTitle, chart.logY, [0.5]),
    showlegend: chart.series.length > 1,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal", font: { size: 12 } },
    barmode: "stack",
  };
  if (chart.kind === "heat") {
    result.xaxis.type = result.yaxis.type = "category";
    result.xaxis.showgrid = result.yaxis.showgrid = false;
  } else if (chart.kind === "fleet") {
    Object.assign(result.xaxis, { type: "category", showgrid: false, categoryorder: "category ascending", nticks: 0, tickangle: -90 });
    Object.assign(result.yaxis, { type: "category", showgrid: false, autorange: "reversed", tickmode: "linear", dtick: 1 });
    result.height = Math.max(400, 280 + 17 * new Set(chart.series[0].y).size);
  } else if (chart.kind === "lines") {
    if (!chart.logY) result.yaxis.rangemode = "tozero";
    if (chart.xTitle.endsWith("(s)")) result.xaxis.rangemode = "tozero";
    if (result.showlegend) result.height += 14 * chart.series.length;
  } else {
    const labels = chart.series[0].y.map((label) => wrapped(label, labelWidth).split("<br>").length);
    result.height = (result.showlegend ? 130 : 90) + labels.length * Math.max(34, 8 + 17 * Math.max(...labels));
    Object.assign(result.yaxis, { type: "category", autorange: "reversed", ticklabelstandoff: 6, tickmode: "linear", dtick: 1 });
  }
  const range = rangeOfValues(chart);
  if (range) Object.assign(chart.kind === "bars" ? result.xaxis : result.yaxis, { range, autorange: false });
  if (chart.kind === "bars") {
    result.shapes = [{ type: "line", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1, line: { color: GUIDE, dash: "dash", width: 1 } }];
  }
  return result;
}

async function draw(chart, number) {
  const element = document.getElementById(`chart-${number}`);
  const labelWidth = Math.max(14, Math.min(34, element.clientWidth / 20));
  const traces = chart.series.map((series, index) => trace(chart, series, index, labelWidth));
  await Plotly.newPlot(element, traces, layout(chart, labelWidth), { responsive: true, displayModeBar: false });
  if (rangeOfValues(chart)) element.parentElement.querySelector("p span").append(" Intervals that leave the chart are cut off.");
  for (const button of element.parentElement.querySelectorAll("button")) {
    const format = button.textContent;
    const filename = chart.title.replace(/\W+/g, "-");
    button.onclick = () => Plotly.downloadImage(element, { format, filename, scale: format === "png" ? 3 : 1 });
  }
}

(async () => {
  const charts = JSON.parse(document.getElementById("charts").textContent);
  for (const [number, chart] of charts.entries()) {
    await draw(chart, number);
    // Lets the reader scroll while the rest is drawn.
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = charts.length;
})();
