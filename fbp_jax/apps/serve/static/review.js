// Saves each decision. A button looks pressed only once the server has written the file.

import { byId, complain, post } from "./common.js";

let saving = Promise.resolve(); // Decisions are sent in the order they were made.

async function decide(button) {
  const group = button.parentElement;
  const decision = button.getAttribute("aria-pressed") === "true" ? "" : button.value;
  try {
    await post("review/decide", JSON.stringify({ ...JSON.parse(group.dataset.subject), decision }));
  } catch (error) {
    complain(`The decision was not saved. ${error.message}`);
    return;
  }
  complain();
  for (const each of group.children) each.setAttribute("aria-pressed", each.value === decision);
  byId("status").textContent = `${group.getAttribute("aria-label")}: ${decision ? button.textContent : "withdrawn"}`;
}

for (const button of document.querySelectorAll(".decide button")) {
  button.addEventListener("click", () => {
    saving = saving.then(() => decide(button));
  });
}

for (const photo of document.querySelectorAll(".item img")) {
  photo.decode().catch(() => {
    if (!photo.naturalWidth) photo.replaceWith("The photo is gone, unreadable or changed since training.");
  });
}
