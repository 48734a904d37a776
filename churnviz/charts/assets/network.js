// Renders the output of `build_drawing` in charts/network.py, on a page and in the offline file.
// Data is written only to the canvas or to textContent, never to innerHTML.
const FONT_SIZE = 12;
const FONT_FAMILY = "system-ui, sans-serif";

function drawNetwork(root, drawing, onSelect) {
  const view = (root.view ??= createView(root));
  // A change of date keeps the subject, and must not move the camera.
  const isSameSubject = view.drawing !== undefined && view.drawing.subject === drawing.subject;
  Object.assign(view, { drawing, onSelect });
  renderGraph(view, isSameSubject);
  view.legend.replaceChildren(...drawing.legend.map(createLegendEntry));
  view.canvas.setAttribute("aria-label", drawing.description ?? "Network");
  return view;
}

function createView(root) {
  const [canvas, toolbar, legend] = ["canvas", "toolbar", "legend"].map((name) => createElement("div", name));
  canvas.setAttribute("role", "img");
  root.append(canvas, toolbar, legend);
  const arrow = { scaleFactor: 0.45 };
  const network = new vis.Network(canvas, {}, {
    physics: false,
    layout: { improvedLayout: false },
    // The wheel scrolls the page, so the toolbar zooms.
    interaction: { hover: true, tooltipDelay: 100, zoomView: false, selectable: true },
    nodes: { scaling: { label: { drawThreshold: 8 } } },
    edges: { smooth: false, arrowStrikethrough: false, arrows: { to: arrow, from: arrow } },
  });
  const view = { canvas, legend, network, hasUserMovedCamera: false };
  network.on("click", ({ nodes }) => {
    const node = view.nodes.get(nodes[0]);
    if (node?.client != null && !node.centre) view.onSelect?.(node.client);
  });
  network.on("dragEnd", () => (view.hasUserMovedCamera = true));
  // Deferred, because vis-network restores its previous camera after it emits "resize".
  network.on("resize", () => queueMicrotask(() => view.hasUserMovedCamera || renderGraph(view, false)));
  network.on("hoverNode", ({ node }) => {
    const isClickable = view.onSelect && view.nodes.get(node).client != null;
    canvas.style.cursor = isClickable ? "pointer" : "";
  });
  network.on("blurNode", () => (canvas.style.cursor = ""));

  const zoomBy = (factor) => {
    view.hasUserMovedCamera = true;
    network.moveTo({ scale: network.getScale() * factor });
  };
  for (const [text, ariaLabel, onclick] of [
    ["+", "Zoom in", () => zoomBy(1.4)],
    ["−", "Zoom out", () => zoomBy(1 / 1.4)],
    ["Fit", "Fit to the window", () => renderGraph(view, false)],
  ]) {
    toolbar.append(Object.assign(createElement("button", "", text), { ariaLabel, onclick }));
  }
  return view;
}

// With `preferCamera`, the camera stays where it is if the user moved it or it shows every node.
function renderGraph(view, preferCamera) {
  const { canvas, drawing, network } = view;
  // Positions are computed for a landscape canvas, and transposed for a portrait one.
  const isPortrait = canvas.clientWidth < canvas.clientHeight;
  const nodes = drawing.nodes.map((node) => (isPortrait ? { ...node, x: node.y, y: node.x } : node));
  const fittedCamera = computeFittedCamera(canvas, nodes);
  const camera = { position: network.getViewPosition(), scale: network.getScale() };
  const keepsCamera =
    preferCamera && (view.hasUserMovedCamera || nodes.every((node) => isInViewport(canvas, camera, node)));
  view.hasUserMovedCamera &&= keepsCamera;

  const style = getComputedStyle(canvas);
  const labelledNodes = selectLabelledNodes(nodes, fittedCamera, canvas.clientWidth);
  view.nodes = new Map(
    nodes.map((node) => [node.id, applyNodeStyle(node, style, fittedCamera.scale, labelledNodes.has(node))]),
  );
  // Edges fade as the graph is scaled down, or they would hide the nodes.
  const opacityFactor = Math.min(1, fittedCamera.scale / 0.55);
  const edges = drawing.edges.map(({ color: { color, opacity }, ...edge }) => ({
    ...edge,
    color: { color, hover: color, highlight: color, opacity: opacity * opacityFactor },
  }));
  network.setData({ nodes: [...view.nodes.values()], edges });
  network.moveTo(keepsCamera ? camera : fittedCamera);
}

// Returns the nodes whose labels fit in `width` without overlap, preferring the centre, then exits.
function selectLabelledNodes(nodes, { position, scale }, width) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  context.font = `${FONT_SIZE}px ${FONT_FAMILY}`;
  const getPriority = (node) => 2 * node.centre + (node.shape === "diamond");
  const candidates = nodes.filter((node) => !node.isLabelHidden).sort((a, b) => getPriority(b) - getPriority(a));
  const boxes = new Map();
  for (const node of candidates) {
    const lines = node.label.split("\n");
    const halfWidth = Math.max(...lines.map((line) => context.measureText(line).width)) * (node.centre ? 0.65 : 0.52);
    const [x, top] = [(node.x - position.x) * scale, (node.y + node.size) * scale];
    const box = { left: x - halfWidth, right: x + halfWidth, top, bottom: top + 1.25 * FONT_SIZE * lines.length };
    const isOverlapping = (other) =>
      box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom;
    const isInside = node.centre || Math.abs(x) + halfWidth < width / 2;
    if (isInside && ![...boxes.values()].some(isOverlapping)) boxes.set(node, box);
  }
  return new Set(boxes.keys());
}

// Font sizes are divided by `scale`, so that they are constant on the screen. A node that is not
// `isLabelled` gets a size below `drawThreshold`: its label appears on zooming in.
function applyNodeStyle(node, style, scale, isLabelled) {
  const colours = { background: node.color, border: node.centre ? style.color : "#8492a699" };
  const activeColours = { ...colours, border: style.color };
  return {
    ...node,
    size: node.centre ? Math.max(node.size, 18) : node.size,
    borderWidth: node.centre ? 4 : 1,
    color: { ...colours, hover: activeColours, highlight: activeColours },
    font: {
      color: style.color,
      face: FONT_FAMILY,
      size: (FONT_SIZE / scale) * (!isLabelled ? 0.5 : node.centre ? 1.2 : 0.95),
      strokeColor: style.getPropertyValue("--background-colour").trim(),
      strokeWidth: isLabelled ? 3 / scale : 0,
    },
  };
}

function computeFittedCamera(canvas, nodes) {
  const [xs, ys] = [nodes.map((node) => node.x), nodes.map((node) => node.y)];
  const getSpan = (values) => Math.max(...values) - Math.min(...values) + 48;
  const getMidpoint = (values) => (Math.max(...values) + Math.min(...values)) / 2;
  // The margins, in pixels, hold the outermost labels and the toolbar.
  const scale = Math.min(1.2, (canvas.clientWidth - 64) / getSpan(xs), (canvas.clientHeight - 56) / getSpan(ys));
  return { position: { x: getMidpoint(xs), y: getMidpoint(ys) }, scale: scale > 0 ? scale : 1 };
}

function isInViewport(canvas, { position, scale }, node) {
  return (
    2 * scale * (Math.abs(node.x - position.x) + 20) < canvas.clientWidth &&
    2 * scale * (Math.abs(node.y - position.y) + 20) < canvas.clientHeight
  );
}

function createLegendEntry({ symbol, colour, text }) {
  const swatch = createElement("i", symbol);
  swatch.style.setProperty("--colour", colour);
  const entry = createElement("span", "entry");
  entry.append(swatch, text);
  return entry;
}

function createElement(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}
