// What all charts share: the page's colours, and drawing again when the theme changes.

export function colour(name) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

export function draw(element, traces, { xaxis, yaxis, ...more } = {}) {
  const axis = { fixedrange: true, automargin: true, ticklabelstandoff: 5, gridcolor: colour("line"), zerolinecolor: colour("edge") };
  const layout = {
    margin: { t: 16, r: 4, b: 4, l: 4 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: colour("dim") },
    hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("edge"), font: { color: colour("ink") } },
    showlegend: false,
    xaxis: { ...axis, showgrid: false, nticks: 6, tickangle: 0, ...xaxis },
    yaxis: { ...axis, nticks: 4, rangemode: "tozero", ...yaxis },
    ...more,
  };
  return Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
}

export function onEveryTheme(render) {
  addEventListener("themechange", render);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
  render();
}
