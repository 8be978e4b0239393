require("node:fs").appendFileSync(process.env.GITHUB_STATE, `began=${Date.now()}\n`);
