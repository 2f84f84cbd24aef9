import { colour, draw, onEveryTheme } from "./charts.js";

const TONES = { spend: "spend", savings: "savings", shadow_savings: "shadow", provider_discount: "discount" };
const LAYERS = { exact: "savings", semantic: "semantic", shadow: "shadow", provider: "discount" };
const FORMATS = { hour: "%H:%M", day: "%-d %b", month: "%b %Y" };

const series = await (await fetch(document.querySelector("[data-series]").dataset.series)).json();
// Steps are already in the chosen time zone, so their offsets are dropped.
const x = series.steps.map((step) => step.slice(0, 16).replace("T", " "));
const xaxis = { type: "date", tickformat: FORMATS[series.grain], hoverformat: FORMATS[series.grain] };

function priceChanges() {
  const line = { color: colour("dim"), width: 1, dash: "dot" };
  return {
    shapes: series.price_changes.map(({ at }) => ({ type: "line", x0: at, x1: at, yref: "paper", y0: 0, y1: 1, line })),
    annotations: series.price_changes.map(({ at, snapshot }, position) => ({
      x: at, yref: "paper", y: 1, yanchor: "bottom", showarrow: false, hovertext: snapshot, text: position ? "•" : "new prices",
    })),
  };
}

function drawFigure(name, element) {
  const points = series.figures[name];
  const tone = colour(TONES[name]);
  const hatched = { color: "rgba(0,0,0,0)", line: { color: tone, width: 1 }, pattern: { shape: "/", fgcolor: tone, size: 5 } };
  const bars = {
    type: "bar", x, y: points.map((point) => point.usd), hovertext: points.map((point) => point.text),
    marker: name === "shadow_savings" ? hatched : { color: tone },
    hovertemplate: "%{x}: %{hovertext}<extra></extra>",
  };
  const most = Math.max(...points.map((point) => Math.abs(point.usd)));
  const yaxis = { tickformat: most >= 0.03 && most < 10 ? "$,.2f" : "$,.3~r" };
  if (!most) {
    const annotations = [{ text: "Nothing to chart", xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false }];
    draw(element, [], { xaxis: { visible: false }, yaxis: { visible: false }, annotations });
    return;
  }
  draw(element, [bars], { xaxis: { ...xaxis, nticks: name === "spend" ? 8 : 4 }, yaxis, bargap: 0.25, ...priceChanges() });
  element.removeAllListeners("plotly_click");
  if (series.grain !== "hour") element.on("plotly_click", ({ points: [{ pointIndex }] }) => narrowTo(series.steps[pointIndex]));
}

function narrowTo(step) {
  const query = new URLSearchParams(location.search);
  const [range, day] = series.grain === "month" ? [step.slice(0, 7)] : ["custom", step.slice(0, 10)];
  query.set("range", range);
  for (const name of ["from", "to"]) day ? query.set(name, day) : query.delete(name);
  location.search = query;
}

function drawRates(element) {
  const lines = Object.entries(LAYERS).map(([layer, tone]) => ({
    name: layer, x, y: series.rates.map((rates) => rates[layer]), mode: "lines+markers", marker: { size: 6 }, cliponaxis: false,
    line: { color: colour(tone), width: 2, dash: layer === "shadow" ? "dot" : "solid" },
  }));
  const range = x.length > 1 ? [x[0], x.at(-1)] : undefined;
  draw(element, lines, { xaxis: { ...xaxis, range }, yaxis: { tickformat: ".0%", hoverformat: ".1%" }, hovermode: "x unified" });
}

onEveryTheme(() => {
  for (const element of document.querySelectorAll("[data-chart]")) {
    if (element.dataset.chart === "rates") drawRates(element);
    else drawFigure(element.dataset.chart, element);
  }
});
