// Whether a folder from `graphkey compile -o` suits this machine and this runtime. For Linux.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { machine, platform } from "node:os";
import { join } from "node:path";

export const readNote = (folder) => JSON.parse(readFileSync(join(folder, "graphkey.json"), "utf8"));

// Gives the reasons not to load it. Load the original model if there are any.
export function problems(folder, runtime, version) {
  const { requires, files } = readNote(folder);
  const here = { runtime, version, system: platform(), architecture: machine() };
  const found = Object.entries(here)
    .filter(([name, value]) => requires[name] !== value)
    .map(([name, value]) => `it needs the ${name} ${requires[name]}, not ${value}`);

  const flags = readFileSync("/proc/cpuinfo", "utf8").match(/^(?:flags|Features)\s*:(.*)$/m)[1];
  const lacking = (requires.cpu_features ?? []).filter((name) => !flags.split(" ").includes(name));
  if (lacking.length) found.push(`this CPU lacks ${lacking.join(", ")}`);

  for (const [name, { sha256 }] of Object.entries(files)) {
    const digest = createHash("sha256").update(readFileSync(join(folder, name))).digest("hex");
    if (digest !== sha256) found.push(`${name} is damaged`);
  }
  return found;
}
