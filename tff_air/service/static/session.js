// Calls the service with a session that can only look. The operator's own token is never stored.

const KEY = "tff_air session";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(method, path, token) {
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(`api/v1/${path}`, { method, headers, signal: AbortSignal.timeout(20000) });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.message);
  return answer;
}

export const isSignedIn = () => localStorage.getItem(KEY) !== null;

// A later sign-in may have replaced `token` while a request with it was in flight.
function removeToken(token) {
  if (localStorage.getItem(KEY) === token) localStorage.removeItem(KEY);
}

export async function get(path) {
  const token = localStorage.getItem(KEY);
  try {
    return await call("GET", path, token);
  } catch (error) {
    if (error.status === 401) removeToken(token);
    throw error;
  }
}

// Keeps the token until the server has revoked it, so that a failed sign-out can be repeated.
export async function signOut() {
  const token = localStorage.getItem(KEY);
  if (token === null) return;
  try {
    await call("DELETE", "sessions", token);
  } catch (error) {
    if (error.status !== 401) throw error;
  }
  removeToken(token);
}

export async function signIn(token) {
  if (!/^[\w-]+$/.test(token)) throw new Refusal(401, "That is not a token.");
  const session = await call("POST", "sessions", token);
  await signOut();
  localStorage.setItem(KEY, session.token);
}
