// Chooses the view by the address, and keeps it fresh.

import { Refusal, call, hasToken, setToken } from "./api.js";
import { count, duration, html, show, state, table, time } from "./dom.js";
import { jobView } from "./job.js";

const REFRESH_MILLIS = 1000;
const main = document.querySelector("main");
const problem = document.querySelector("#problem");
let current;

const JOB_COLUMNS = [
  ["Name", (job) => html("a", { href: `#${encodeURIComponent(job.id)}` }, job.name || job.id), "wide"],
  ["State", state],
  ["Submitted (UTC)", (job) => time(job.submitted)],
  ["Time", (job) => duration(job.seconds), "number"],
  ["Input/s", (job) => job.now && count(job.now.input_rate), "number"],
  ["Latency", (job) => job.now && duration(job.now.latency), "number"],
  ["Functions", (job) => job.now?.functions, "number"],
  ["Id", (job) => job.id, "faint"],
];

const WORKER_COLUMNS = [
  ["Address", (worker) => worker.address],
  ["Slots", (worker) => worker.slots, "number"],
  ["Jobs", (worker) => worker.jobs, "number"],
  ["Rented by", (worker) => worker.rented_by],
  ["Leaving", (worker) => worker.leaving && "yes"],
];

function overview(root) {
  const part = (title, content) => html("section", {}, html("h2", {}, title), html("div", { class: "graph" }, content));
  document.title = "Sponge";
  return async () => {
    const [jobs, { own_slots: slots, workers }] = await Promise.all([call("jobs"), call("workers")]);
    show(
      root,
      part("Running jobs", table(JOB_COLUMNS, jobs.filter((job) => !job.ended), "No job is running.")),
      part("Ended jobs", table(JOB_COLUMNS.toSpliced(4, 3), jobs.filter((job) => job.ended), "No job has ended.")),
      part("Workers", table(WORKER_COLUMNS, workers, `None. Jobs run on the service's own ${slots} slots.`)),
    );
  };
}

function askForToken() {
  const field = html("input", { type: "password", id: "token", autocomplete: "current-password", required: "" });
  const submit = (event) => {
    event.preventDefault();
    setToken(field.value);
    open();
  };
  const label = html("label", { for: "token" }, "The service's token");
  const form = html("form", { class: "row", submit }, label, field, html("button", {}, "Sign in"));
  current.replaceChildren(html("section", {}, form, hasToken() && html("p", { class: "error" }, "That token is wrong.")));
  field.focus();
}

// Each view has a root of its own, so that a late answer for an earlier one changes nothing.
async function open() {
  const root = main.cloneNode();
  (current ?? main).replaceWith(root);
  current = root;
  const id = location.hash.slice(1).replace(/[^\w-]/g, "");
  const refresh = id ? jobView(root, id) : overview(root);
  while (root === current) {
    try {
      if (!document.hidden) await refresh();
      show(problem);
    } catch (error) {
      if (root !== current) return;
      if (error.status === 401) return askForToken();
      if (error.status === 404) return root.replaceChildren(html("section", {}, error.message));
      show(problem, error instanceof Refusal ? error.message : `The service does not answer: ${error.message}`);
    }
    await new Promise((resume) => setTimeout(resume, REFRESH_MILLIS));
  }
}

addEventListener("hashchange", open);
open();
