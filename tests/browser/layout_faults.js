// Returns a description of each overlapping or clipped text in `root`, in HTML and in SVG.
// Text on a canvas has no DOM node, and is not checked.
(root) => {
  const TOLERANCE = 1.5; // Pixels.
  const LEADING = 0.18; // The fraction of a line's box, at the top and the bottom, without glyphs.

  const toCorners = ({ x, y, width, height }) => {
    const [top, bottom] = [y + LEADING * height, y + (1 - LEADING) * height];
    return [[x, top], [x + width, top], [x + width, bottom], [x, bottom]].map((xy) => new DOMPoint(...xy));
  };
  const getBounds = (points) => new DOMQuad(...points).getBounds();
  const toScreen = (element, box) => toCorners(box).map((point) => point.matrixTransform(element.getScreenCTM()));

  // One quadrilateral for each line, since SVG text may be rotated.
  function getLines(node) {
    const parent = node.parentElement;
    if (parent instanceof SVGElement) return [toScreen(parent, parent.getBBox())];
    const range = new Range();
    range.selectNodeContents(node);
    return [...range.getClientRects()].filter(({ width }) => width > TOLERANCE).map(toCorners);
  }

  // Returns the part of `line` that is scrolled into view (null if none), and whether it is clipped.
  function clipLine(line, element) {
    let { left, right, top, bottom } = getBounds(line);
    let [isClipped, isSticky, scrollsY] = [false, false, false];
    for (let ancestor = element; ancestor !== root.parentElement; ancestor = ancestor.parentElement) {
      const style = getComputedStyle(ancestor);
      if (style.display === "contents") continue;
      isSticky ||= style.position === "sticky";
      let box = ancestor.getBoundingClientRect();
      if (style.overflowX === "hidden" && Math.min(box.width, box.height) <= 1) return {}; // For screen readers.
      const clipId = style.clipPath.match(/#([^")]+)/)?.[1];
      const clipBox = clipId && document.getElementById(clipId)?.querySelector("rect")?.getBBox();
      if (clipBox) box = getBounds(Object.values(DOMQuad.fromRect(clipBox).toJSON()).map(
        (point) => DOMPoint.fromPoint(point).matrixTransform(ancestor.getScreenCTM())));
      const hasBorder = parseFloat(style.borderRightWidth) > 0 && parseFloat(style.borderBottomWidth) > 0;
      const isBound = (overflow) => clipBox || hasBorder || overflow !== "visible";
      // The page itself must not scroll sideways.
      if (ancestor !== root && /auto|scroll/.test(style.overflowX)) {
        [left, right] = [Math.max(left, box.left), Math.min(right, box.right)];
      }
      if (/auto|scroll/.test(style.overflowY)) {
        if (ancestor !== root) [top, bottom] = [Math.max(top, box.top), Math.min(bottom, box.bottom)];
        scrollsY = true;
      }
      if (left >= right || top >= bottom) return { isClipped };
      isClipped ||= isBound(style.overflowX) && Math.max(box.left - left, right - box.right) > TOLERANCE;
      isClipped ||= !scrollsY && isBound(style.overflowY) && Math.max(box.top - top, bottom - box.bottom) > TOLERANCE;
    }
    const corners = [{ x: left, y: top }, { x: right, y: top }, { x: right, y: bottom }, { x: left, y: bottom }];
    return { isClipped, isSticky, corners: element instanceof SVGElement ? line : corners };
  }

  // The separating axis test for two rectangles.
  const doOverlap = (first, second) => [first, second].every((corners) => [1, 3].every((index) => {
    const angle = Math.atan2(corners[index].y - corners[0].y, corners[index].x - corners[0].x);
    const [a, b] = [first, second].map((points) => points.map(({ x, y }) => x * Math.cos(angle) + y * Math.sin(angle)));
    return Math.min(Math.max(...a), Math.max(...b)) - Math.max(Math.min(...a), Math.min(...b)) > TOLERANCE;
  }));

  const faults = new Set();
  const visibleLines = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const element = node.parentElement;
    const text = node.data.replaceAll(/[\u200b\u2060]/g, "").trim().slice(0, 60);
    if (!text || !element.checkVisibility({ opacityProperty: true, visibilityProperty: true })) continue;
    if (element instanceof SVGElement && !element.closest("text")) continue;
    const figure = element.closest("[role=figure]")?.ariaLabel;
    const context = figure ? ` in the figure "${figure}"` : "";
    for (const line of getLines(node)) {
      const { corners, isClipped, isSticky } = clipLine(line, element);
      if (isClipped) faults.add(`"${text}" is clipped${context}`);
      if (!corners) continue;
      for (const other of visibleLines) {
        const isSameLabel = other.node === node || other.label?.contains(node);
        // Rows scroll beneath a sticky header or footer by design.
        if (!isSameLabel && other.isSticky === isSticky && doOverlap(corners, other.corners)) faults.add(`"${text}" overlaps "${other.text}"${context}`);
      }
      visibleLines.push({ node, text, corners, isSticky, label: element.closest("text") });
    }
  }
  return [...faults];
}
