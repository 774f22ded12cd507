const { writeFileSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const JOBS = Number(process.env.BENCH_JOBS);
const WARM_UP = Math.floor(JOBS / 10);
const WAIT = Number(process.env.BENCH_WAIT ?? 0) * 1000;
const { hostname: host, port } = new URL(process.env.BENCH_URL);
const connection = { host, port: Number(port) };

function report(jobs, started) {
  writeFileSync(process.env.BENCH_RESULT, `${(jobs * 1000) / (performance.now() - started)}\n`);
}

async function fill(size) {
  const queue = new Queue("bench", { connection, defaultJobOptions: { removeOnComplete: true } });
  let started;
  for (let first = 0; first < JOBS; first += size) {
    if (first === WARM_UP) started = performance.now();
    const data = (_, n) => ({ name: "noop", data: [first + n, "a short string", true] });
    const jobs = Array.from({ length: Math.min(size, JOBS - first) }, data);
    await (size > 1 ? queue.addBulk(jobs) : queue.add("noop", jobs[0].data));
  }
  report(JOBS - WARM_UP, started);
  await queue.close();
}

function work() {
  let done = 0;
  let started;
  async function noop() {
    if (WAIT) await sleep(WAIT);
    done += 1;
    if (done === WARM_UP) started = performance.now();
    if (done === JOBS) report(JOBS - WARM_UP, started);
  }
  new Worker("bench", noop, { connection, concurrency: 100 });
}

({ single: () => fill(1), bulk: () => fill(1000), work })[process.argv[2]]();
