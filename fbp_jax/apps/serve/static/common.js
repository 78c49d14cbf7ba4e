// What the screens share. Addresses are relative, since the page's own may hold a secret token.

export const byId = (id) => document.getElementById(id);

/** Show a problem at the top of the page. Without one, clear it. */
export function complain(text = "") {
  byId("problem").textContent = text;
}

/** POST a body. Returns the server's JSON, or throws an error with a message for the user. */
export async function post(address, body) {
  let response;
  try {
    response = await fetch(address, { method: "POST", body });
  } catch {
    throw new Error("The server does not answer. Check that fbp serve is running, and try again.");
  }
  if (response.headers.get("Content-Type") !== "application/json") throw new Error(await response.text());
  return response.json();
}
