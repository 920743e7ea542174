const fs = require("node:fs/promises");

async function work(worker) {
  let total = 0;
  for (let turn = 0; turn < 100; turn++) {
    const directory = `app/${worker}-${turn}`;
    await fs.mkdir(directory);
    await fs.writeFile(`${directory}/draft`, directory, { flag: "wx" });
    await fs.rename(`${directory}/draft`, `${directory}/final`);
    total += (await fs.readFile(`${directory}/final`)).length;
    await fs.rm(directory, { recursive: true });
  }
  return total;
}

process.on("SIGUSR2", () => {});
const storm = setInterval(() => process.kill(process.pid, "SIGUSR2"), 1);
Promise.all(Array.from({ length: 16 }, (_, worker) => work(worker))).then((totals) => {
  clearInterval(storm);
  console.log(totals.reduce((sum, total) => sum + total));
});
