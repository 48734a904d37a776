// Renders a Plotly figure in the page's theme, adapted to the available width.
const FONT_SIZE = 12;
const LINE_HEIGHT = 16;
const MAX_LABEL_FRACTION = 0.4; // Of the figure's width, for the y axis labels.

export default async function ({ data, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".figure");
  root.style.minHeight = `${JSON.parse(data.figure).layout.height}px`;
  await loadScript(data.library);
  if (!root.isConnected) return undefined;

  // The observer and the click handler are created once, and call the latest of these functions.
  root.draw = async () => {
    const width = (root.drawnWidth = root.clientWidth);
    if (width) {
      delete root.dataset.drawn;
      const figure = adaptFigure(JSON.parse(data.figure), getComputedStyle(root), width);
      await Plotly.react(root, figure.data, figure.layout, { displayModeBar: false, doubleClick: false });
      arrangeLabels(root);
    }
    root.dataset.drawn = "";
  };
  root.selectPoint = (point) => data.clickable && setTriggerValue("selection", point);
  Object.assign(root, { role: "figure", ariaLabel: data.alt });
  root.classList.toggle("clickable", data.clickable);
  await root.draw();

  if (!root.resizeObserver) {
    root.resizeObserver = new ResizeObserver(() => root.clientWidth !== root.drawnWidth && root.draw());
    root.resizeObserver.observe(root);
    root.on?.("plotly_click", ({ points: [{ x, y, customdata }] }) => root.selectPoint({ x, y, customdata }));
  }
  return () => {
    if (root.isConnected) return; // A later call with newer data uses `root`.
    root.resizeObserver.disconnect();
    Plotly.purge(root);
  };
}

// Mutates and returns `figure`, with the theme of `style` and with labels that fit in `width`.
function adaptFigure(figure, style, width) {
  const { data: traces, layout } = figure;
  const getThemeValue = (name) => style.getPropertyValue(`--st-${name}`).trim();
  const [textColour, mutedColour, family] = ["text-color", "gray-text-color", "font"].map(getThemeValue);
  const context = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), { font: `${FONT_SIZE + 1}px ${family}` });
  const measureText = (html) => context.measureText(html.replaceAll(/<.*?>/g, "").replaceAll(/&.*?;/g, "&")).width;

  // Margins fit the usual labels, because Plotly draws twice when it has to widen one.
  const getMargin = (axis, labelSize) => (axis?.visible === false ? 8 : labelSize + (axis?.title ? 28 : 0));
  const labelWidth = wrapRowLabels(figure, MAX_LABEL_FRACTION * width, measureText);
  const margin = {
    l: getMargin(layout.yaxis, Math.max(36, labelWidth) + 12),
    b: getMargin(layout.xaxis, 30),
    t: layout.showlegend ? 36 : 8,
    r: 20,
    pad: 6,
  };
  // The title is centred on the plot area, and may extend over the right margin.
  const title = layout.xaxis?.title;
  if (title?.text) title.text = wrapText(title.text, width - margin.l + margin.r, measureText).join("<br>");
  if (layout.meta?.map_size) fitMap(figure, width - margin.l - margin.r);
  // Plotly would shrink labels that are wider than their bars until they are illegible.
  const labelledBars = traces.filter((trace) => trace.textposition === "outside" && trace.orientation !== "h");
  const barLabels = labelledBars.flatMap((trace) => trace.text ?? []);
  const barWidth = (0.8 * (width - margin.l - margin.r)) / barLabels.length;
  if (barLabels.some((text) => measureText(`${text}`) > 1.3 * barWidth)) {
    const textposition = barWidth < FONT_SIZE ? "none" : "outside";
    for (const trace of labelledBars) Object.assign(trace, { textposition, textangle: -90, constraintext: "none" });
  }

  const axis = {
    automargin: true,
    fixedrange: true,
    zeroline: false,
    gridcolor: getThemeValue("border-color"),
    title: { font: { size: FONT_SIZE + 1 }, standoff: 12 },
  };
  const defaults = {
    font: { color: mutedColour, family, size: FONT_SIZE },
    margin,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", font: { color: textColour } },
    hoverlabel: {
      bgcolor: getThemeValue("background-color"),
      bordercolor: getThemeValue("border-color"),
      font: { color: textColour, family, size: FONT_SIZE },
    },
    barcornerradius: 3,
    dragmode: false,
    xaxis: { ...axis, showgrid: false },
    yaxis: axis,
  };
  Object.assign(layout, { width, template: { layout: { ...defaults, ...layout.template.layout } } });
  return figure;
}

// Wraps the y axis labels at `maxWidth`, makes the rows tall enough, and returns the labels' width.
function wrapRowLabels({ data: traces, layout }, maxWidth, measureText) {
  const isCategory = (y) => typeof y === "string";
  const values = layout.yaxis?.tickvals ?? [...new Set(traces.flatMap(({ y }) => y).filter(isCategory))];
  const labels = (layout.yaxis?.ticktext ?? values).map((label) => wrapText(label, maxWidth, measureText));
  const lineCount = Math.max(...labels.map((lines) => lines.length));
  if (lineCount > 1) {
    layout.yaxis = { ...layout.yaxis, tickvals: values, ticktext: labels.map((lines) => lines.join("<br>")) };
    layout.height = Math.max(layout.height, labels.length * (lineCount * LINE_HEIGHT + 4) + 100);
  }
  return Math.max(0, ...labels.flat().map(measureText));
}

function wrapText(text, maxWidth, measureText) {
  const lines = [];
  for (const word of `${text}`.split(/ |<br>/)) {
    const extendedLine = `${lines.at(-1)} ${word}`;
    if (lines.length && measureText(extendedLine) <= maxWidth) lines[lines.length - 1] = extendedLine;
    else lines.push(word);
  }
  return lines;
}

// `layout.meta.map_size` is the plot area, in pixels, at which a map's markers do not overlap. In a
// smaller area they are scaled down, after transposing the map if that leaves them larger.
function fitMap({ data: traces, layout }, availableWidth) {
  let [mapWidth, mapHeight] = layout.meta.map_size;
  const isTransposed = availableWidth < mapHeight && mapHeight < mapWidth;
  if (isTransposed) {
    [mapWidth, mapHeight, layout.xaxis, layout.yaxis] = [mapHeight, mapWidth, layout.yaxis, layout.xaxis];
    for (const trace of traces) [trace.x, trace.y] = [trace.y, trace.x];
  }
  const scale = Math.min(1, (availableWidth - (isTransposed ? 0 : 80)) / mapWidth); // 80 for the colour bar.
  if (isTransposed) layout.height = scale * mapHeight + 70;
  for (const { marker } of traces.filter((trace) => trace.marker)) {
    marker.sizeref = 1 / scale;
    if (isTransposed) Object.assign(marker.colorbar, { orientation: "h", y: 0, yanchor: "top" });
  }
}

// Shifts data labels and annotations into the figure, and hides any that overlaps an earlier one.
function arrangeLabels(root) {
  const labels = [...root.querySelectorAll(".annotation-text, .textpoint text, .bartext")];
  for (const label of labels) label.style.visibility = label.parentElement.style.translate = "";
  const bounds = root.getBoundingClientRect();
  const boxes = labels.map((label) => label.getBoundingClientRect());
  const visibleBoxes = [];
  for (const [index, box] of boxes.entries()) {
    if (!box.width) continue;
    const shift = Math.max(0, bounds.left - box.left) - Math.max(0, box.right - bounds.right);
    box.x += shift;
    // A text's box includes about 2 pixels of leading on each side.
    const isOverlapping = (other) =>
      box.left < other.right && other.left < box.right && box.top + 4 < other.bottom && other.top + 4 < box.bottom;
    if (visibleBoxes.some(isOverlapping)) labels[index].style.visibility = "hidden";
    else visibleBoxes.push(box);
    if (shift) labels[index].parentElement.style.translate = `${shift}px`;
  }
}
