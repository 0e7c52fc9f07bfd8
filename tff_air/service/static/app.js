// Signs in, and asks the service for its state once a second.

import { byId, counted, element, fill } from "./page.js";
import { showProcesses } from "./processes.js";
import { showReplay } from "./replay.js";
import { showRules } from "./rules.js";
import { get, isSignedIn, Refusal, signIn, signOut } from "./session.js";

const REFRESH_MILLISECONDS = 1000;

function complain(message) {
  byId("problem").hidden = !message;
  byId("problem").textContent = message;
}

function showPage() {
  for (const id of ["main", "summary", "sign-out"]) byId(id).hidden = !isSignedIn();
  byId("sign-in").hidden = isSignedIn();
  if (!isSignedIn()) showReplay(null);
}

function chosenProcess(processes) {
  const [select, learners] = [byId("chosen"), processes.filter((each) => each.service === "rules")];
  const chosen = learners.find((each) => each.id === Number(select.value)) ?? learners[0];
  const option = (each) => new Option(each.name, each.id, false, each === chosen);
  fill(select, learners.map((each) => each.id), () => learners.map(option));
  byId("chooser").hidden = learners.length < 2;
  return chosen;
}

async function refresh() {
  const { processes, services, limits, devices, replay } = await get("overview");
  byId("summary").textContent = [
    counted(processes.length, "process", "processes"),
    `${counted(devices, "device")} enrolled`,
    `minimum cohort ${limits.min_cohort}`,
  ].join(" · ");
  const entry = ({ name, summary }) => [element("dt", "", name), element("dd", "", summary)];
  fill(byId("catalogue"), services, () => services.flatMap(entry));
  await showProcesses(processes);
  const chosen = chosenProcess(processes);
  showReplay(replay, chosen);
  await showRules(chosen);
}

async function keepRefreshing() {
  try {
    showPage();
    if (isSignedIn()) {
      await refresh();
      complain("");
    }
  } catch (error) {
    complain(explain(error));
  }
  setTimeout(keepRefreshing, REFRESH_MILLISECONDS);
}

function explain(error) {
  return error instanceof Refusal ? error.message : "The server does not answer, so this may be out of date. Trying again…";
}

async function enter(token) {
  try {
    await signIn(token);
    complain("");
  } catch (error) {
    complain(explain(error));
  }
  showPage();
}

async function followLink() {
  const link = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  if (link) await enter(link);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  enter(byId("token").value.trim());
  byId("token").value = "";
});
byId("sign-out").addEventListener("click", async () => {
  try {
    await signOut();
    complain("");
  } catch {
    complain("You are still signed in: the server did not confirm the sign-out. Try again.");
  }
  showPage();
});
addEventListener("hashchange", followLink);
await followLink();
keepRefreshing();
