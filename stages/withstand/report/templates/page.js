"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("explorer-data").textContent);
const [model, radius, wanted] = ["model", "radius", "verdict"].map(byId);
const PAGE = 12;
let limit = PAGE;

// Children are appended as nodes or plain text, so a class name is never read as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function picture(src, alt, caption, className = "") {
  return element("figure", { className }, element("img", { src, alt }), element("figcaption", {}, caption));
}

function verdictOf(example) {
  const initial = example.outcomes[model.value].verdicts[radius.selectedIndex];
  return data.verdicts.find((verdict) => verdict[0] === initial);
}

function card(example) {
  const { prediction, provedBy, attack } = example.outcomes[model.value];
  const verdict = verdictOf(example);
  const pictures = [picture(example.image, "Original", `predicts ${data.classes[prediction]}`)];
  if (attack) {
    const faded = verdict === "broken" ? "" : "beyond";
    pictures.push(
      picture(attack.perturbation, "Perturbation", `size ${attack.radius}`, faded),
      picture(attack.image, "Attacked", `predicts ${data.classes[attack.prediction]}`, faded),
    );
  }
  const beyond = attack ? "The nearest attack found needs a larger radius." : "No attack was found.";
  const reason = {
    misclassified: "Wrong without any attack.",
    broken: `Found by ${attack?.foundBy}.`,
    proved: `Proved by ${provedBy}. ${beyond}`,
    undecided: `No proof. ${beyond}`,
  }[verdict];
  return element("article", { className: "card" },
    element("header", {},
      element("span", {}, `${data.noun} ${example.index}, class ${data.classes[example.label]}`),
      element("strong", {}, element("i", { className: verdict }), verdict)),
    element("div", {}, ...pictures),
    element("p", {}, reason));
}

function draw() {
  const counts = data.counts[model.value][radius.selectedIndex];
  const seed = data.seeds[model.value];
  const matching = data.examples.filter((example) => !wanted.value || verdictOf(example) === wanted.value);
  const shown = matching.slice(0, limit);
  const tally = data.verdicts.map((verdict, place) => `${counts[place]} ${verdict}`).join(", ");
  const examples = matching.length ? `Showing ${shown.length} of ${matching.length} examples.` : "No example matches.";
  byId("tally").textContent =
    `${model.value}${seed === null ? "" : `, seed ${seed},`} at ε = ${radius.value}: ${tally}.` +
    (data.examples.length ? ` ${examples}` : "");
  byId("cards").replaceChildren(...shown.map(card));
  byId("more").hidden = shown.length === matching.length;
}

for (const control of [model, radius, wanted]) {
  control.addEventListener("change", () => { limit = PAGE; draw(); });
}
byId("more").addEventListener("click", () => { limit += 2 * PAGE; draw(); });
draw();

for (const button of document.querySelectorAll(".exports button")) {
  button.addEventListener("click", async () => {
    const text = button.previousElementSibling;
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: copy it with the keyboard";
    }
  });
}
