// The overview's three charts. Plotly is loaded after the first paint, so it never delays the verdict.

export const CHARTS = [
  ["lag", "Lag", "records", [["lag", "Lag", "--accent"]]],
  ["rates", "Rates", "a second", [["done", "Done", "--accent"], ["failed", "Failed", "--bad"], ["dead_lettered", "Dead letters", "--warn"]]],
  ["times", "Handler time", "ms", [["mean_ms", "Mean", "--accent"], ["p99_ms", "99% within", "--second"]]],
];
let loading;

export async function drawCharts(series) {
  if (!document.querySelector("[data-chart]")) return;
  await (loading ??= new Promise((onload) => document.head.append(Object.assign(document.createElement("script"), { src: "static/plotly.js", onload }))));
  const style = getComputedStyle(document.body), color = (name) => style.getPropertyValue(name).trim();
  const x = series.at.map((seconds) => new Date(seconds * 1000));
  for (const [id, , , lines] of CHARTS) {
    const node = document.querySelector(`[data-chart=${id}]`);
    if (!node) return;
    const traces = lines.map(([field, name, tone], place) => ({
      x, y: series[field], name, mode: "lines", line: { color: color(tone), width: 2 }, hovertemplate: "%{y:,.4~r}",
      fill: place ? "none" : "tozeroy", fillcolor: `${color(tone)}1a`,
    }));
    const axis = { fixedrange: true, zeroline: false, gridcolor: color("--line"), nticks: 4 };
    window.Plotly.react(node, traces, {
      height: 170, margin: { l: 40, r: 24, t: 6, b: 22 }, showlegend: false, hovermode: "x unified",
      paper_bgcolor: "#0000", plot_bgcolor: "#0000", font: { color: color("--soft"), family: style.fontFamily, size: 11 },
      hoverlabel: { bgcolor: color("--card"), bordercolor: color("--line"), font: { color: color("--text") } },
      xaxis: { ...axis, showgrid: false, type: "date", tickformat: "%H:%M:%S" },
      yaxis: { ...axis, rangemode: "tozero", minallowed: 0, exponentformat: "SI" },
    }, { displayModeBar: false, responsive: true });
  }
}
