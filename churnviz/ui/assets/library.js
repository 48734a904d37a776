// Loads the script at `src` once per document. A failed load is retried on the next call.
function loadScript(src) {
  window.scriptPromises ??= {};
  return (window.scriptPromises[src] ??= new Promise((resolve, reject) => {
    const onerror = () => {
      delete window.scriptPromises[src];
      reject(new Error("The server could not be reached. Reload the page."));
    };
    document.head.append(Object.assign(document.createElement("script"), { src, onload: resolve, onerror }));
  }));
}
