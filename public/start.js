import init from "./app.js";

const starting = document.getElementById("starting");
try {
  await init({ module_or_path: "assets/app_bg.wasm" });
  starting.remove();
} catch (error) {
  starting.textContent = "Heddle's app could not be loaded. Reload the page to try again.";
  throw error;
}
