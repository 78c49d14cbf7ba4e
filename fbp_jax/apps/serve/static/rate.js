// Shows one photo at a time. It moves on only when the server says that the vote is on disk.

import { byId, complain, post } from "./common.js";

const points = [...document.querySelectorAll("#points button")];
const slider = byId("rating");
let rater = sessionStorage.getItem("rater") ?? ""; // kept over a reload, but not for the next person's tab
let turn = null;
let busy = false;

/** Send a step and show the turn that follows. Until its photo is on screen, keys and taps do nothing. */
async function step(action, fields = {}) {
  if (busy) return;
  busy = true;
  try {
    await show(await post(`rate/${action}`, JSON.stringify({ rater, ...fields })));
    complain();
  } catch (error) {
    complain(error.message);
  }
  busy = false;
}

async function show(next) {
  if (next.photo) {
    const photo = Object.assign(new Image(), { id: "photo", alt: "The photo to rate", src: `rate/photos/${next.photo}` });
    await photo.decode().catch(() => {
      throw new Error("The next photo did not load. Reload the page to go on.");
    });
    byId("photo").replaceWith(photo);
  }
  const arriving = !turn?.photo || !next.photo;
  turn = next;
  sessionStorage.setItem("rater", rater);
  byId("welcome").hidden = true;
  byId("booth").hidden = false;
  byId("ballot").hidden = !turn.photo;
  byId("finished").hidden = Boolean(turn.photo);
  byId("undo").setAttribute("aria-disabled", !turn.previous);
  Object.assign(byId("progress"), { max: turn.total || 1, value: turn.done });
  byId("status").textContent = `${rater}: ${turn.done} of ${turn.total} rated`;
  slider?.form.reset(); // so that one vote does not anchor the next
  if (slider) byId("chosen").value = slider.value;
  if (arriving) ((turn.photo && slider) || byId("question")).focus();
}

const vote = (rating) => turn?.photo && step("vote", { photo: turn.photo, rating: Number(rating) });
const undo = () => turn?.previous && step("undo", { photo: turn.previous });

byId("start").addEventListener("submit", (event) => {
  event.preventDefault();
  rater = byId("rater").value.trim();
  step("next");
});
byId("leave").addEventListener("click", () => {
  sessionStorage.removeItem("rater");
  location.reload();
});
byId("undo").addEventListener("click", undo);
for (const button of points) button.addEventListener("click", () => vote(button.value));
slider?.addEventListener("input", () => (byId("chosen").value = slider.value));
slider?.form.addEventListener("submit", (event) => {
  event.preventDefault();
  vote(slider.value);
});

document.addEventListener("keydown", (event) => {
  if (!turn || event.ctrlKey || event.metaKey || event.altKey) return;
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const point = points.find((button) => button.getAttribute("aria-keyshortcuts") === event.key);
  if (move && points.length) {
    const from = points.indexOf(document.activeElement);
    points[from < 0 ? Math.floor(points.length / 2) : from + move]?.focus();
  } else if (event.repeat) {
    if (event.key === "Enter") event.preventDefault(); // A key that is held down votes once.
  } else if (point) {
    vote(point.value);
  } else if (event.key.toLowerCase() === "u") {
    undo();
  }
});

if (rater) step("next");
