// Mounts the network view of charts/assets/network.js in a page.
export default async function ({ data, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".network");
  await loadScript(data.library);
  if (!root.isConnected) return undefined;

  const view = drawNetwork(root, data, (client) => setTriggerValue("selection", client));
  root.dataset.drawn = "";
  // If `root` is still connected, a later call with newer data uses the view.
  return () => root.isConnected || view.network.destroy();
}
