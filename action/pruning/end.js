const { spawnSync } = require("node:child_process");

const SPARE_SECONDS = 5; // for graphkey's own start
const seconds = Math.ceil((Date.now() - Number(process.env.STATE_began)) / 1000) + SPARE_SECONDS;
const command = `${process.env.GRAPHKEY_RUN_COMMAND} cache prune --max-age ${seconds}s`;
if (spawnSync(command, { shell: true, stdio: "inherit" }).status !== 0) {
  console.log("::warning::graphkey could not prune, so its whole cache is saved. Set `command`.");
}
