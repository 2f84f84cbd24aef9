// Runs before the page is drawn, so that a chosen theme never flashes.
const root = document.documentElement;
root.classList.add("scripted");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

async function load(fragment, address) {
  const response = await fetch(address);
  if (response.ok && !response.redirected) fragment.innerHTML = await response.text();
  else fragment.textContent = "This could not be loaded. Reload the page to try again.";
  fragment.ariaBusy = "false";
}

addEventListener("DOMContentLoaded", () => {
  for (const fragment of document.querySelectorAll("[data-fragment]")) load(fragment, fragment.dataset.fragment);
  document.querySelector(".top [aria-current]")?.scrollIntoView({ inline: "center", block: "nearest" });
});

addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(target)) menu.open = false;
  if (target.matches("[data-theme-switch]")) {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
    dispatchEvent(new Event("themechange"));
  } else if (target.matches("[data-copy]")) {
    // Plain HTTP has no clipboard, so the lines are also selected.
    getSelection().selectAllChildren(target.nextElementSibling);
    navigator.clipboard?.writeText(target.nextElementSibling.textContent).then(() => (target.textContent = "Copied"));
  } else if (target.matches("[data-print]")) {
    print();
  } else if (target.matches("[data-load]")) {
    load(target.closest(".fragment"), target.dataset.load);
  }
});

addEventListener("keydown", ({ key }) => {
  if (key === "Escape") for (const menu of document.querySelectorAll(".menu[open]")) menu.open = false;
});

// Arrow keys change a closed list at every press, so from the keyboard it applies on Enter or on leaving it.
let isTyping = false;
addEventListener("keydown", () => (isTyping = true), true);
addEventListener("pointerdown", () => (isTyping = false), true);

addEventListener("change", ({ target }) => {
  const { form } = target;
  const dates = form?.querySelector("[data-custom-dates]");
  if (dates && target.name === "range") dates.hidden = target.value !== "custom";
  if (!form?.matches("[data-auto-submit]")) return;
  if (isTyping || target.value === "custom") form.querySelector(":scope > button").style.display = "inline-block";
  else form.requestSubmit();
});

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) event.preventDefault();
});

addEventListener("formdata", ({ target, formData }) => {
  if (target.querySelector("[data-custom-dates][hidden]")) for (const name of ["from", "to"]) formData.delete(name);
}, true);
