// A client list. The server sorts and truncates it. Data is written only to textContent.
const ROW_BATCH_SIZE = 16;

export default function ({ data, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".clients");
  const [{ texts: ids }] = data.columns;
  const sendEvent = (event) => setTriggerValue("selection", event);
  // A list that refreshes or grows keeps its scroll position. A new sort starts at the top.
  const isSameSort = root.dataset.sort === data.sort;
  const previousRowCount = isSameSort ? root.querySelector("tbody").rows.length : 0;
  const scrollTop = isSameSort ? root.scrollTop : 0;
  const focusedName = root.querySelector("button:focus")?.name;

  const body = buildElement("tbody");
  const appendRows = (count) => {
    const stop = Math.min(body.rows.length + count, ids.length);
    for (let row = body.rows.length; row < stop; row++) body.append(buildRow(data.columns, row));
  };
  appendRows(Math.max(previousRowCount, ROW_BATCH_SIZE));
  body.onclick = (event) => {
    const opensNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
    if (opensNewTab || !getSelection().isCollapsed) return;
    event.preventDefault();
    sendEvent({ client: ids[event.target.closest("tr").sectionRowIndex] });
  };
  const headers = data.columns.map((column) => buildHeader(column, data.sort, sendEvent));
  const table = buildElement("table", "", buildElement("thead", "", buildElement("tr", "", ...headers)), body);
  table.setAttribute("aria-label", "Clients. Click a row to open the client.");
  root.replaceChildren(table);
  if (data.footer) {
    const button = Object.assign(buildElement("button", "", "Show more"), { name: "footer" });
    button.onclick = () => sendEvent({ more: true });
    root.append(buildElement("footer", "", buildElement("span", "", data.footer), button));
  }

  root.style.setProperty("--scale", data.scale);
  root.onscroll = () => {
    if (root.scrollTop + 2 * root.clientHeight > root.scrollHeight) appendRows(ROW_BATCH_SIZE);
  };
  root.scrollTop = scrollTop;
  if (root.scrollTop) root.onscroll();
  const buttons = [...root.querySelectorAll("button")];
  buttons.find(({ name }) => name === focusedName)?.focus({ preventScroll: true });
  Object.assign(root.dataset, { sort: data.sort, drawn: "" });
}

// Numbers sort in descending order first, and text in ascending order. A third click resets.
function buildHeader({ name, title, help, kind }, sort, sendEvent) {
  const cycle = ["number", "risk"].includes(kind) ? [`-${name}`, name, ""] : [name, `-${name}`, ""];
  const button = Object.assign(buildElement("button", "", title), { name, title: help ?? "" });
  button.onclick = () => sendEvent({ sort: cycle[(cycle.indexOf(sort) + 1) % cycle.length] });
  const cell = buildElement("th", kind, button);
  cell.ariaSort = sort === name ? "ascending" : sort === `-${name}` ? "descending" : null;
  return cell;
}

function buildRow(columns, row) {
  const cells = columns.map(({ kind, texts, values }, index) => {
    const text = texts[row];
    if (index === 0) return buildElement("td", "id", buildLink(text));
    if (text === null) return buildElement("td", kind, "–");
    if (kind === "lines") return buildElement("td", kind, ...text.split("\n").map((line) => buildElement("div", "", line)));
    if (kind !== "risk") return buildElement("td", kind, text);
    const bar = buildElement("i");
    bar.style.setProperty("--fraction", values[row]);
    return buildElement("td", kind, bar, text);
  });
  return buildElement("tr", "", ...cells);
}

// An anchor, so that a client can be opened in a new tab.
function buildLink(client) {
  const parameters = [...new URLSearchParams(location.search)];
  const inherited = parameters.filter(([name]) => name === "run" || name === "risk");
  const href = `client?${new URLSearchParams([...inherited, ["client", client]])}`;
  return Object.assign(buildElement("a", "", client), { href });
}

function buildElement(tag, className = "", ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}
